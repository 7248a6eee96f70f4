//! The record of one turn: the questions for each context, and the Learner's attempts at them. All ranks hold it whole.

use crate::{
    attempts::Attempts,
    config::Stretch,
    group::{Group, mean},
    reward::{KindCounts, repetition},
};
use serde::{Deserialize, Serialize};
use stretch_domains::Rejection;
use stretch_model::Trace;

#[derive(Serialize, Deserialize)]
pub struct Asked {
    pub kind: String,
    /// As the Learner reads it.
    pub text: String,
}

/// What came of one proposal.
#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub trace: Trace,
    pub text: String,
    pub question: Result<Asked, Rejection>,
    pub audit: Option<bool>,
    /// The first proposal that equals this one. Only that has attempts.
    pub original: usize,
    pub attempts: Option<Attempts>,
    /// Once the turn is rewarded.
    pub reward: Option<f64>,
}

/// What came of one context.
#[derive(Serialize, Deserialize)]
pub struct Round {
    pub rank: usize,
    /// Its place in the epoch.
    pub context: usize,
    pub prompt: Vec<u32>,
    pub proposals: Vec<Outcome>,
    /// It got no valid question, and was posed as it is.
    pub is_bare: bool,
}

pub struct Turn {
    pub rounds: Vec<Round>,
    /// Over the valid questions that were written, the mean share of the others that are worded alike.
    pub repetition: Option<f64>,
}

impl Round {
    pub fn attempts_at(&self, index: usize) -> Option<&Attempts> {
        self.proposals[self.proposals[index].original].attempts.as_ref()
    }

    /// The attempts at a proposal if it is valid, by the domain's rules and by what the attempts showed.
    pub fn outcome(&self, index: usize) -> Result<&Group, Rejection> {
        self.proposals[index].question.as_ref().map_err(Clone::clone)?;
        let attempts = self.attempts_at(index).ok_or_else(|| Rejection::Unscored("it was not tried".into()))?;
        attempts.ambiguity.clone().map_or(Ok(&attempts.group), |why| Err(Rejection::Invalid(why)))
    }
}

impl Turn {
    /// Every proposal, as its round and its index there.
    pub fn proposals(&self) -> impl Iterator<Item = (&Round, usize)> {
        self.rounds.iter().flat_map(|round| (0..round.proposals.len()).map(move |index| (round, index)))
    }

    /// The kind of each proposal that the domain accepts.
    pub fn kinds(&self) -> impl Iterator<Item = &str> {
        self.proposals().flat_map(|(round, index)| &round.proposals[index].question).map(|asked| asked.kind.as_str())
    }

    pub fn reward_questions(&mut self, settings: &Stretch, counts: &KindCounts) {
        let is_written =
            |round: &Round, index: usize| round.outcome(index).is_ok() && !round.proposals[index].text.is_empty();
        let written = self.proposals().filter(|(round, index)| is_written(round, *index));
        let shares =
            repetition(&written.map(|(round, index)| round.proposals[index].text.as_str()).collect::<Vec<_>>());
        self.repetition = mean(shares.iter().copied());
        let mut shares = shares.into_iter();
        let mut reward = |round: &Round, index: usize| match round.outcome(index) {
            Ok(attempts) => {
                let share = if is_written(round, index) { shares.next()? } else { 0.0 };
                let count = counts.of(&round.proposals[index].question.as_ref().ok()?.kind);
                settings.question_reward(attempts.solved_and_tried(), count, share)
            }
            Err(Rejection::Invalid(_)) => Some(settings.invalid_reward),
            Err(Rejection::Unscored(_)) => None,
        };
        for round in &mut self.rounds {
            (0..round.proposals.len()).for_each(|index| round.proposals[index].reward = reward(round, index));
        }
    }

    pub fn question_groups(&self) -> Vec<Group> {
        let group = |round: &Round| Group {
            rank: round.rank,
            prompt: round.prompt.clone(),
            traces: round.proposals.iter().map(|proposal| proposal.trace.clone()).collect(),
            rewards: round.proposals.iter().map(|proposal| proposal.reward).collect(),
        };
        self.rounds.iter().map(group).collect()
    }

    pub fn answer_groups(&self) -> impl Iterator<Item = &Group> {
        let attempts = self.proposals().flat_map(|(round, index)| &round.proposals[index].attempts);
        attempts.filter(|attempts| attempts.ambiguity.is_none()).map(|attempts| &attempts.group)
    }
}
