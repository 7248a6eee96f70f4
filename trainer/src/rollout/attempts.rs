//! A local policy's attempts. Their messages are joined as ids, and never encoded again.

use super::{
    episodes::{Attempt, Environment, OtherSide},
    group::{Group, Successes},
    local_chat::turns,
    sampling::{Draws, EncodedQuestion, Rollout},
};
use crate::{config::Stretch, support::keys::Key};
use anyhow::Result;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};
use stretch_domains::{Chat, Domain, Episode, Grade, Message, Rejection, StepsDone};
use stretch_model::{Policy, Request, Retain, Trace};

/// At one question.
#[derive(Serialize, Deserialize)]
pub struct Attempts {
    pub group: Group,
    pub successes: Successes,
    pub texts: Vec<String>,
    pub grades: Vec<Grade>,
    /// Why they show the question to be ambiguous, if they do. Then nothing trains on them.
    pub ambiguity: Option<String>,
}

impl Attempts {
    /// What they show of their question.
    pub fn outcome(&self) -> Result<Successes, Rejection> {
        match &self.ambiguity {
            Some(why) => Err(Rejection::Invalid(why.clone())),
            None => Ok(self.successes),
        }
    }
}

fn key_of_next_message<Truth>(attempt: &Attempt<Truth>) -> u64 {
    match attempt.episode.dialogue.len() {
        0 => attempt.key.0,
        messages => attempt.key.at(messages).0,
    }
}

/// Attempts at one question that have gone alike so far, and so share their next prompt.
struct Alike {
    /// Their places among all attempts.
    places: Vec<usize>,
    /// What that prompt adds to their trace.
    told: Vec<u32>,
}

fn answer_reward(settings: &Stretch, grade: &Grade) -> Option<f64> {
    Some(match grade.score? {
        score if score != 0.0 => score,
        _ if grade.malformed => settings.malformed_reward,
        _ => settings.wrong_reward,
    })
}

impl<D: Domain> Rollout<'_, D> {
    /// `draws.count` attempts at each question, or fewer where `stretch.flat_after` gives up on one.
    pub fn attempt(
        &self,
        learner: &Policy,
        questions: &[(&EncodedQuestion<D>, Key)],
        draws: Draws,
    ) -> Result<Vec<Attempts>> {
        let flat_after = self.config.stretch.flat_after;
        let played = if 0 < flat_after && flat_after < draws.count {
            self.play_unless_flat(learner, questions, flat_after, draws)?
        } else {
            self.play(learner, questions, 0..draws.count, draws)?
        };
        Ok(questions.iter().zip(played).map(|((asked, _), attempts)| self.reward(asked, &attempts)).collect())
    }

    /// The `first` attempts at every question, and the rest only where those differ.
    fn play_unless_flat<'q>(
        &self,
        learner: &Policy,
        questions: &[(&'q EncodedQuestion<D>, Key)],
        first: usize,
        draws: Draws,
    ) -> Result<Vec<Vec<Attempt<'q, D::Truth>>>> {
        // Only the last sampling's activations can be kept.
        let mut played = self.play(learner, questions, 0..first, Draws { retain: Retain::Nothing, ..draws })?;
        let mut mixed_questions = Vec::new();
        let mut mixed_attempts = Vec::new();
        for (&(asked, key), attempts) in questions.iter().zip(&mut played) {
            if self.reward(asked, attempts).group.is_mixed() {
                mixed_questions.push((asked, key));
                mixed_attempts.push(attempts);
            }
        }
        let rest = self.play(learner, &mixed_questions, first..draws.count, draws)?;
        for (attempts, more) in mixed_attempts.into_iter().zip(rest) {
            attempts.extend(more);
        }
        Ok(played)
    }

    /// The attempts with these indices at each question, played to their end.
    pub fn play<'q>(
        &self,
        learner: &Policy,
        questions: &[(&'q EncodedQuestion<D>, Key)],
        indices: Range<usize>,
        draws: Draws,
    ) -> Result<Vec<Vec<Attempt<'q, D::Truth>>>> {
        let mut all = Vec::new();
        for &(asked, key) in questions {
            for index in indices.clone() {
                all.push(Attempt::new(&asked.question, key.at(index)));
            }
        }
        // The sampler's activations cover one message, so a dialogue's update cannot use them.
        let retain = if self.domain.max_turns() > 1 { Retain::Cache } else { draws.retain };
        let draws = Draws { count: indices.len(), retain, ..draws };
        let backbone = learner.with_adapter(None)?;
        let backbone = self.local_chat(&backbone).for_seller(self.config);
        let other_side = match &self.endpoints.seller {
            Some(seller) => OtherSide::Endpoint(seller),
            None => OtherSide::Backbone(&backbone),
        };
        let environment = Environment {
            domain: self.domain,
            other_side: Some(other_side),
            judge: self.endpoints.judge.as_ref().map(|judge| judge as &dyn Chat),
            steps: StepsDone { done: draws.steps_done, all: self.config.steps },
            meter: &self.meter,
        };
        let prompts: Vec<&[u32]> = questions.iter().map(|(asked, _)| &asked.prompt[..]).collect();
        environment.play(&mut all, |all| self.speak(learner, &prompts, all, draws))?;
        let mut all = all.into_iter();
        Ok(questions.iter().map(|_| all.by_ref().take(draws.count).collect()).collect())
    }

    /// The next message of each attempt that awaits one, and the domain's response to it. `prompts` are by question.
    fn speak(&self, learner: &Policy, prompts: &[&[u32]], all: &mut [Attempt<D::Truth>], draws: Draws) -> Result<()> {
        let mut alikes = Vec::new();
        let mut requests = Vec::new();
        for (so_far, alike) in self.by_dialogue(prompts, all, draws.count)? {
            let keys = alike.places.iter().map(|place| key_of_next_message(&all[*place])).collect();
            requests.push(Request { prompt: prompts[alike.places[0] / draws.count].to_vec(), so_far, keys });
            alikes.push(alike);
        }
        let respond = |request: usize, messages| self.respond(&all[alikes[request].places[0]], messages);
        let responses = self.sample(learner, &requests, draws, respond)?;
        for (alike, responses) in alikes.iter().zip(responses) {
            for (place, (message, episode)) in alike.places.iter().zip(responses) {
                all[*place].trace.extend(&alike.told, message);
                all[*place].episode = episode;
            }
        }
        Ok(())
    }

    /// The attempts that await the Learner, by question and dialogue so far. One that has grown too long is given up.
    fn by_dialogue(
        &self,
        prompts: &[&[u32]],
        all: &mut [Attempt<D::Truth>],
        per_question: usize,
    ) -> Result<Vec<(Vec<u32>, Alike)>> {
        let mut alikes = BTreeMap::new();
        for (place, attempt) in all.iter_mut().enumerate() {
            if !attempt.episode.awaits_learner() {
                continue;
            }
            let told = match attempt.episode.news() {
                [] => Vec::new(),
                news => self.tokenizer.between_turns(attempt.trace.ids.last(), &turns(news))?,
            };
            let so_far = [&attempt.trace.ids[..], &told].concat();
            let question = place / per_question;
            if prompts[question].len() + so_far.len() > self.config.sampling.max_prompt_tokens {
                attempt.episode.give_up("the dialogue is longer than sampling.max_prompt_tokens");
                continue;
            }
            let alike = alikes.entry((question, so_far)).or_insert(Alike { places: Vec::new(), told });
            alike.places.push(place);
        }
        Ok(alikes.into_iter().map(|((_, so_far), alike)| (so_far, alike)).collect())
    }

    /// The episode that each message makes of `before`. Equal messages are graded once.
    fn respond(&self, before: &Attempt<D::Truth>, messages: Vec<(Trace, String)>) -> Result<Vec<(Trace, Episode)>> {
        let episode_after = |text: &String| {
            let mut episode = before.episode.clone();
            episode.add(self.domain, before.question, Message::new("assistant", text))?;
            Ok((text.clone(), episode))
        };
        let distinct: BTreeSet<&String> = messages.iter().map(|(_, text)| text).collect();
        let episodes: BTreeMap<String, Episode> = distinct.into_par_iter().map(episode_after).collect::<Result<_>>()?;
        Ok(messages.into_iter().map(|(trace, text)| (trace, episodes[&text].clone())).collect())
    }

    fn reward(&self, asked: &EncodedQuestion<D>, attempts: &[Attempt<D::Truth>]) -> Attempts {
        let mut grades: Vec<Grade> = attempts.iter().map(|attempt| attempt.episode.clone().into_grade()).collect();
        self.domain.vote(&asked.question, &mut grades);
        let group = Group {
            rank: self.ranks.rank,
            prompt: asked.prompt.clone(),
            traces: attempts.iter().map(|attempt| attempt.trace.clone()).collect(),
            rewards: grades.iter().map(|grade| answer_reward(&self.config.stretch, grade)).collect(),
        };
        Attempts {
            successes: group.successes(self.config.reward.success),
            group,
            texts: attempts.iter().map(|attempt| attempt.episode.text()).collect(),
            ambiguity: self.domain.ambiguity(&asked.question, &grades),
            grades,
        }
    }
}
