//! What is evaluated: where the replies come from.

use crate::{
    config::{Config, Device},
    ranks::Ranks,
    rollout::{
        Rollout,
        endpoints::Endpoints,
        episodes::{Attempt, Partners, begin},
        heldout,
        meter::Meter,
    },
    support::{
        keys::{Key, Phase},
        stop::Stop,
    },
};
use anyhow::Result;
use stretch_domains::{
    Chat, Grade, Message, Prompt, Question, Reply, StepsDone,
    endpoint::{Endpoint, Usage},
};
use stretch_model::{ChatTokenizer, Policy};

const NO_PROMPT: &str = "learner_prompt() failed";
const TOO_LONG: &str = "the prompt is too long for the model, or for sampling.max_prompt_tokens";

pub struct Subject<'a> {
    pub source: Source<'a>,
    /// Which of a record's samples is being drawn, from 0.
    pub sample: usize,
}

pub enum Source<'a> {
    /// By row.
    Responses(Vec<Option<String>>),
    Endpoint(Box<Endpoint>),
    Local(Box<Local<'a>>),
}

pub struct Local<'a> {
    pub policy: Policy,
    pub tokenizer: &'a ChatTokenizer,
    /// Its limits fit the model's positions.
    pub config: Config,
    /// Of the model's run, for a reward that changes with them.
    pub steps_done: usize,
}

/// `draw` counts a row's uses of randomness.
pub(super) fn key(config: &Config, row: usize, draw: usize) -> u64 {
    Key::new(config.seed, Phase::Evaluation, row).at(draw).0
}

/// Rows that are played together.
pub(super) struct Batch<'a> {
    pub rows: &'a [usize],
    pub max_turns: usize,
    pub endpoints: &'a Endpoints,
    pub config: &'a Config,
}

/// An episode that has ended.
pub struct Played {
    pub dialogue: Vec<Message>,
    pub grade: Grade,
    is_complete: bool,
}

impl Played {
    fn new(attempt: Attempt) -> Self {
        let dialogue = attempt.episode.dialogue.clone();
        Self { dialogue, grade: attempt.episode.into_grade(), is_complete: attempt.trace.stopped }
    }

    fn unscored(why: &str) -> Self {
        Self { dialogue: Vec::new(), grade: Grade::new(None, why), is_complete: false }
    }

    /// The only message of a one-shot answer.
    pub fn reply(&self) -> Option<Reply> {
        Some(Reply { text: self.dialogue.first()?.content.clone(), complete: self.is_complete })
    }
}

impl Local<'_> {
    /// With the keys of a run's held-out problems, so that those get the run's own score.
    fn play(&self, batch: &Batch, questions: Vec<Question>, sample: usize) -> Result<Vec<Played>> {
        let ranks = Ranks::alone();
        // An evaluation stops between its batches.
        let never = Stop::default();
        let rollout = Rollout::new(batch.max_turns, self.tokenizer, &self.config, &ranks, batch.endpoints, &never);
        let mut played = Vec::new();
        let mut fitting = Vec::new();
        for (place, question) in questions.into_iter().enumerate() {
            played.push(Played::unscored(if question.prompt.is_empty() { NO_PROMPT } else { TOO_LONG }));
            fitting.extend(rollout.encode_question(question)?.map(|encoded| (place, encoded)));
        }
        let key_at = |place: usize| heldout::key(&self.config, batch.rows[place]);
        let keyed: Vec<_> = fitting.iter().map(|(place, encoded)| (encoded, key_at(*place))).collect();
        let draws = heldout::one_draw(&rollout, self.steps_done);
        let attempts = rollout.play(&self.policy, &[keyed], sample..sample + 1, draws)?;
        for ((place, _), mut attempt) in fitting.iter().zip(attempts.into_iter().flatten()) {
            attempt.trace.stopped |= self.tokenizer.yields_to_user(&attempt.trace.ids)?;
            played[*place] = Played::new(attempt);
        }
        Ok(played)
    }
}

impl Subject<'_> {
    /// An episode at each question, played to its grade. Each question is that of one of the batch's rows.
    pub(super) fn play(&self, batch: &Batch, questions: Vec<Question>) -> Result<Vec<Played>> {
        match &self.source {
            Source::Local(local) => local.play(batch, questions, self.sample),
            Source::Endpoint(endpoint) => {
                self.play_as_text(batch, &questions, "the endpoint gave no reply", |_, chats| endpoint.replies(chats))
            }
            Source::Responses(all) => self.play_as_text(batch, &questions, "its response is null", |rows, _| {
                Ok(rows.iter().map(|row| all[*row].clone().map(|text| Reply { text, complete: true })).collect())
            }),
        }
    }

    /// `ask` gives the replies to some rows' chats. `no_reply` says why one may be missing.
    fn play_as_text(
        &self,
        batch: &Batch,
        questions: &[Question],
        no_reply: &str,
        ask: impl Fn(&[usize], &[(Prompt, u64)]) -> Result<Vec<Option<Reply>>>,
    ) -> Result<Vec<Played>> {
        let Batch { rows, max_turns, endpoints, config } = *batch;
        let mut attempts: Vec<_> =
            rows.iter().zip(questions).map(|(row, asked)| Attempt::new(asked, Key(*row as u64))).collect();
        for attempt in attempts.iter_mut().filter(|attempt| attempt.question.prompt.is_empty()) {
            attempt.episode.give_up(NO_PROMPT);
        }
        begin(&mut attempts)?;
        // A reward that goes by a run's progress is asked as at the end of one.
        let steps = StepsDone { done: config.steps.max(1), all: config.steps.max(1) };
        let partners = Partners { endpoints, backbone: None, max_turns, steps, meter: &Meter::default() };
        partners.play(&mut attempts, |attempts, responder| {
            let places: Vec<usize> =
                (0..attempts.len()).filter(|place| attempts[*place].episode.awaits_learner()).collect();
            let chat = |&place: &usize| {
                let attempt @ Attempt { episode, .. } = &attempts[place];
                let key = Key(key(config, rows[place], episode.dialogue.len()));
                (
                    attempt.prompt().followed_by(&episode.dialogue),
                    if self.sample == 0 { key.0 } else { key.at(self.sample).0 },
                )
            };
            let their_rows: Vec<usize> = places.iter().map(|place| rows[*place]).collect();
            let replies = ask(&their_rows, &Vec::from_iter(places.iter().map(chat)))?;
            for (place, reply) in places.into_iter().zip(replies) {
                let attempt = &mut attempts[place];
                match reply {
                    Some(Reply { text, complete }) => {
                        attempt.trace.stopped = complete;
                        attempt.say(place, text, !complete, responder)?;
                    }
                    None => attempt.episode.give_up(no_reply),
                }
            }
            Ok(())
        })?;
        Ok(attempts.into_iter().map(Played::new).collect())
    }

    pub(super) fn records_at_once(&self) -> usize {
        match &self.source {
            Source::Local(local) => local.config.device.replies_at_once(),
            _ => Device::Cpu.replies_at_once(),
        }
    }

    pub(super) fn usage(&self) -> Option<Usage> {
        match &self.source {
            Source::Endpoint(endpoint) => Some(endpoint.usage()),
            _ => None,
        }
    }
}
