//! One rank's part of a turn: the Learner tries its questions, and the record of that is made.

use super::{
    proposals::{EncodedContext, Proposal},
    turn::{QuestionGroup, QuestionRecord, Turn},
};
use crate::{
    rollout::{EncodedQuestion, Rollout, attempts::Attempts},
    support::keys::Key,
    train::transcript::Role,
};
use anyhow::Result;

/// This rank's contexts in a turn, each with its proposals.
pub struct Questions<'a> {
    pub contexts: Vec<&'a EncodedContext>,
    pub proposals: Vec<Vec<Proposal>>,
}

impl Questions<'_> {
    /// The distinct valid ones, each with the key of its attempts.
    pub fn to_attempt(&self, key: Key) -> Vec<(&EncodedQuestion, Key)> {
        let mut questions = Vec::new();
        for (context, proposals) in self.contexts.iter().zip(&self.proposals) {
            for (index, proposal) in proposals.iter().enumerate() {
                if let Ok(question) = &proposal.question
                    && earlier_copy(proposals, index).is_none()
                {
                    questions.push((question, key.at(context.index).at(index)));
                }
            }
        }
        questions
    }

    /// The turn of all ranks, given the attempts at each of `to_attempt`.
    pub fn turn(&self, rollout: &Rollout, whose: Role, attempts: Vec<Attempts>) -> Result<Turn> {
        let teaches = whose == Role::Learner || rollout.config.stretch.train_on_probes;
        let mut attempts = attempts.into_iter();
        let mut groups = Vec::new();
        for (context, proposals) in self.contexts.iter().zip(&self.proposals) {
            let mut questions = records(proposals, &mut attempts);
            if teaches && rollout.config.curriculum.solutions > 0.0 {
                add_solutions(rollout, proposals, &mut questions)?;
            }
            groups.push(QuestionGroup {
                rank: rollout.ranks.rank,
                context: context.index,
                prompt: context.prompt.clone(),
                ask: context.ask.clone(),
                questions,
            });
        }
        Ok(Turn::new(rollout.ranks.concatenate(groups)?))
    }
}

/// The first valid proposal before `index` that is the same text and the same question.
fn earlier_copy(proposals: &[Proposal], index: usize) -> Option<usize> {
    let text = &proposals[index].text;
    let prompt = &proposals[index].question.as_ref().ok()?.prompt;
    let is_copy =
        |other: &Proposal| other.text == *text && other.question.as_ref().is_ok_and(|other| other.prompt == *prompt);
    proposals[..index].iter().position(is_copy)
}

/// Takes the next of `attempts` for each distinct valid proposal.
fn records(proposals: &[Proposal], attempts: &mut impl Iterator<Item = Attempts>) -> Vec<QuestionRecord> {
    let mut records: Vec<QuestionRecord> = Vec::new();
    for (index, proposal) in proposals.iter().enumerate() {
        let mut own_attempts = None;
        let outcome = match (&proposal.question, earlier_copy(proposals, index)) {
            (Err(rejection), _) => Err(rejection.clone()),
            (Ok(_), Some(copy)) => records[copy].outcome.clone(),
            (Ok(_), None) => own_attempts.insert(attempts.next().expect("each was attempted")).outcome(),
        };
        let question = proposal.question.as_ref().ok().map(|encoded| &encoded.question);
        records.push(QuestionRecord {
            trace: proposal.trace.clone(),
            text: proposal.text.clone(),
            kind: question.map(|question| question.kind.clone()),
            wording: question.map(|question| question.text().into()),
            audit: proposal.audit,
            is_bare: proposal.is_bare,
            mended: proposal.mended.clone(),
            outcome,
            attempts: own_attempts,
            solution: None,
            reward: None,
        });
    }
    records
}

/// To each question at which every attempt failed.
fn add_solutions(rollout: &Rollout, proposals: &[Proposal], records: &mut [QuestionRecord]) -> Result<()> {
    for (proposal, record) in proposals.iter().zip(records) {
        if let Ok(asked) = &proposal.question
            && record.own_success_rate() == Some(0.0)
        {
            record.solution = rollout.meter.grading.time(|| rollout.checked_solution(asked))?;
        }
    }
    Ok(())
}
