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
use stretch_domains::{Answer, Context, Reader};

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
                    questions.push((question, key.at(context.lineage.index).at(index)));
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
            rollout.meter.grading.time(|| add_own_rewards(&*context.context, proposals, &mut questions))?;
            if teaches && rollout.config.curriculum.solutions > 0.0 {
                add_solutions(rollout, proposals, &mut questions)?;
            }
            groups.push(QuestionGroup {
                rank: rollout.ranks.rank,
                lineage: context.lineage.clone(),
                is_unaided: context.reader == Reader::Unaided,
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
        let copy = earlier_copy(proposals, index);
        let outcome = match (&proposal.question, copy) {
            (Err(rejection), _) => Err(rejection.clone()),
            (Ok(_), Some(copy)) => records[copy].outcome.clone(),
            (Ok(_), None) => own_attempts.insert(attempts.next().expect("each was attempted")).outcome(),
        };
        let of_copy = copy.and_then(|copy| records[copy].solution_length);
        let solution_length = own_attempts.as_ref().map_or(of_copy, Attempts::solution_length);
        let question = proposal.question.as_ref().ok().map(|encoded| &encoded.question);
        records.push(QuestionRecord {
            trace: proposal.trace.clone(),
            text: proposal.text.clone(),
            kind: question.map(|question| question.kind.clone()),
            wording: question.map(|question| question.text().into()),
            record: question.map(|question| question.record.clone()).unwrap_or_default(),
            audit: proposal.audit,
            is_bare: proposal.is_bare,
            mended: proposal.mended.clone(),
            outcome,
            solution_length,
            attempts: own_attempts,
            solution: None,
            own_reward: None,
            reward: None,
        });
    }
    records
}

/// To each question that has a p.
fn add_own_rewards(context: &dyn Context, proposals: &[Proposal], records: &mut [QuestionRecord]) -> Result<()> {
    for (index, proposal) in proposals.iter().enumerate() {
        let record = &records[index];
        records[index].own_reward = match (&proposal.question, &record.attempts, record.success_rate()) {
            (Ok(asked), Some(attempts), Some(p)) => {
                let answers = attempts.texts.iter().zip(&attempts.verdicts);
                let answers: Vec<_> = answers.map(|(text, &solved)| Answer { text, solved }).collect();
                context.own_reward(&asked.question, p, &answers)?
            }
            _ => earlier_copy(proposals, index).and_then(|copy| records[copy].own_reward.clone()),
        };
    }
    Ok(())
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
