//! The Learner's attempts. All advance together, a message at a time, and are joined as ids: never encoded again.

use crate::{
    group::Group,
    keys::Key,
    rollout::{Draws, Posed, Rollout},
};
use anyhow::Result;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};
use stretch_domains::{Domain, Episode, Grade, Message, consult, settle};
use stretch_model::{Policy, Request, Trace};

/// At one question.
#[derive(Serialize, Deserialize)]
pub struct Attempts {
    pub group: Group,
    pub texts: Vec<String>,
    pub grades: Vec<Grade>,
    /// Why they show the question to be ambiguous, if they do. Then nothing trains on them.
    pub ambiguity: Option<String>,
}

struct Attempt<'q, D: Domain> {
    posed: &'q Posed<D>,
    key: Key,
    trace: Trace,
    episode: Episode,
}

/// Attempts at one question that have gone alike so far, and so share their next prompt.
struct Alike {
    attempts: Vec<usize>,
    /// What that prompt adds to their trace.
    told: Vec<u32>,
}

impl<D: Domain> Rollout<'_, D> {
    pub fn attempt(&self, learner: &Policy, questions: &[(&Posed<D>, Key)], draws: Draws) -> Result<Vec<Attempts>> {
        let first = Some(self.config.stretch.flat_after).filter(|first| (1..draws.count).contains(first));
        let Some(first) = first else {
            let all = self.play(learner, questions, 0..draws.count, draws)?;
            return Ok(questions.iter().zip(all).map(|((posed, _), attempts)| self.gather(posed, &attempts)).collect());
        };
        // Only the last sampling's activations can be kept.
        let mut all = self.play(learner, questions, 0..first, Draws { trained_next: false, ..draws })?;
        let is_mixed = |place: &usize| self.gather(questions[*place].0, &all[*place]).group.is_mixed();
        let mixed: Vec<usize> = (0..questions.len()).filter(is_mixed).collect();
        let open: Vec<_> = mixed.iter().map(|place| questions[*place]).collect();
        for (place, more) in mixed.into_iter().zip(self.play(learner, &open, first..draws.count, draws)?) {
            all[place].extend(more);
        }
        Ok(questions.iter().zip(all).map(|((posed, _), attempts)| self.gather(posed, &attempts)).collect())
    }

    /// The attempts with these indices at each question, played to their end.
    fn play<'q>(
        &self,
        learner: &Policy,
        questions: &[(&'q Posed<D>, Key)],
        indices: Range<usize>,
        draws: Draws,
    ) -> Result<Vec<Vec<Attempt<'q, D>>>> {
        let mut all: Vec<Attempt<D>> = Vec::new();
        for &(posed, key) in questions {
            let fresh =
                |index| Attempt { posed, key: key.at(index), trace: Trace::default(), episode: Episode::default() };
            all.extend(indices.clone().map(fresh));
        }
        // The sampler's activations cover one message, so a dialogue's update cannot use them.
        let draws =
            Draws { count: indices.len(), trained_next: draws.trained_next && self.domain.max_turns() == 1, ..draws };
        let backbone = learner.with_adapter(None)?;
        for _ in 0..self.domain.max_turns() {
            self.speak(learner, &mut all, draws)?;
            let episodes = all.iter_mut().map(|attempt| (&attempt.posed.question, &mut attempt.episode));
            match &self.endpoints.seller {
                Some(seller) => self.meter.grading.time(|| consult(self.domain, episodes, seller)),
                None => consult(self.domain, episodes, &self.local_chat(&backbone).for_seller(self.config)),
            }?;
        }
        if let Some(judge) = &self.endpoints.judge {
            self.meter
                .grading
                .time(|| settle(all.iter_mut().filter_map(|attempt| attempt.episode.grade_mut()), judge))?;
        }
        let mut all = all.into_iter();
        Ok(questions.iter().map(|_| all.by_ref().take(draws.count).collect()).collect())
    }

    fn next_prompts(&self, all: &mut [Attempt<D>], per_question: usize) -> Result<(Vec<Alike>, Vec<Request>)> {
        let mut by_prompt: BTreeMap<(usize, Vec<u32>), Alike> = BTreeMap::new();
        for (index, attempt) in all.iter_mut().enumerate().filter(|(_, attempt)| attempt.episode.awaits_learner()) {
            let heard = attempt.episode.dialogue.last();
            let told = heard.map(|heard| self.tokenizer.between_turns(attempt.trace.ids.last(), &heard.content));
            let told = told.transpose()?.unwrap_or_default();
            let prompt = [&attempt.posed.prompt[..], &attempt.trace.ids, &told].concat();
            if prompt.len() > self.config.sampling.max_prompt_tokens {
                attempt.episode.give_up("the dialogue is longer than sampling.max_prompt_tokens");
            } else {
                by_prompt
                    .entry((index / per_question, prompt))
                    .or_insert(Alike { attempts: vec![], told })
                    .attempts
                    .push(index);
            }
        }
        let key = |index: &usize| match all[*index].episode.dialogue.len() {
            0 => all[*index].key.0,
            messages => all[*index].key.at(messages).0,
        };
        let with_request = |((_, prompt), alike): (_, Alike)| {
            let request = Request { prompt, keys: alike.attempts.iter().map(key).collect() };
            (alike, request)
        };
        Ok(by_prompt.into_iter().map(with_request).unzip())
    }

    /// The next message of each attempt that awaits one, and the domain's response to it.
    fn speak(&self, learner: &Policy, all: &mut [Attempt<D>], draws: Draws) -> Result<()> {
        let (groups, requests) = self.next_prompts(all, draws.count)?;
        let respond = |place: usize, written: Vec<(Trace, String)>| {
            let before = &all[groups[place].attempts[0]];
            let after = |text: &String| {
                let mut episode = before.episode.clone();
                episode.add(self.domain, &before.posed.question, Message::new("assistant", text))?;
                Ok((text.clone(), episode))
            };
            let distinct: BTreeSet<&String> = written.iter().map(|(_, text)| text).collect();
            let episodes: BTreeMap<_, _> = distinct.into_par_iter().map(after).collect::<Result<_>>()?;
            Ok(written.into_iter().map(|(trace, text)| (trace, episodes[&text].clone())).collect::<Vec<_>>())
        };
        let outcomes = self.sample(learner, &requests, draws, respond)?;
        for (alike, outcomes) in groups.iter().zip(outcomes) {
            for (index, (turn, episode)) in alike.attempts.iter().zip(outcomes) {
                all[*index].trace.extend(&alike.told, turn);
                all[*index].episode = episode;
            }
        }
        Ok(())
    }

    fn gather(&self, posed: &Posed<D>, attempts: &[Attempt<D>]) -> Attempts {
        let parts =
            |Attempt { trace, episode, .. }: &Attempt<D>| (trace.clone(), episode.text(), episode.clone().into_grade());
        let (traces, texts, mut grades): (Vec<_>, Vec<_>, Vec<_>) = attempts.iter().map(parts).collect();
        self.domain.vote(&posed.question, &mut grades);
        let rewards = grades.iter().map(|grade| self.config.stretch.answer_reward(grade)).collect();
        let group = Group { rank: self.ranks.rank, prompt: posed.prompt.clone(), traces, rewards };
        Attempts { ambiguity: self.domain.ambiguity(&posed.question, &grades), group, texts, grades }
    }
}
