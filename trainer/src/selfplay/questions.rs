//! One rank's part of a turn: it draws questions for its share of the contexts, and tries them.

use super::turn::{QuestionGroup, QuestionRecord, Turn};
use crate::{
    rollout::{
        Draws, Rollout,
        attempts::Attempts,
        proposals::{Author, EncodedContext, Proposal},
    },
    support::keys::{Key, Phase},
};
use anyhow::Result;
use stretch_domains::Domain;
use stretch_model::Policy;

/// For each context, proposals up to the first valid one. After a few redraws it is posed bare, if that can be graded.
/// A share of the contexts is left to chance, and gets a random question.
pub fn one_valid_question_each<D: Domain>(
    rollout: &Rollout<D>,
    author: Author,
    contexts: &[&EncodedContext<D>],
    step: usize,
) -> Result<Vec<Vec<Proposal<D>>>> {
    let config = rollout.config;
    let mut proposals: Vec<Vec<Proposal<D>>> = contexts.iter().map(|_| Vec::new()).collect();

    if !matches!(author, Author::Chance) {
        let chance = Key::new(config.seed, Phase::Chance, step);
        let mut left_to_chance = lacking(contexts, &mut proposals);
        left_to_chance.retain(|(context, _)| chance.at(context.index).happens(config.stretch.random_share));
        draw_one_more(rollout, Author::Chance, left_to_chance, chance)?;
    }
    let key = Key::new(config.seed, Phase::Pose, step);
    for draw in 0..=config.stretch.redraws {
        draw_one_more(rollout, author, lacking(contexts, &mut proposals), key.at(draw))?;
    }
    for (context, proposals) in lacking(contexts, &mut proposals) {
        proposals.extend(rollout.pose_bare(&context.context)?);
    }
    Ok(proposals)
}

/// Contexts with no valid question yet, each with its proposals so far.
type Lacking<'a, D> = Vec<(&'a EncodedContext<D>, &'a mut Vec<Proposal<D>>)>;

fn lacking<'a, D: Domain>(contexts: &[&'a EncodedContext<D>], proposals: &'a mut [Vec<Proposal<D>>]) -> Lacking<'a, D> {
    let all = contexts.iter().copied().zip(proposals);
    all.filter(|(_, proposals)| !proposals.iter().any(Proposal::is_valid)).collect()
}

/// Every rank calls this, if only for no context: an endpoint is asked by all at once.
fn draw_one_more<D: Domain>(rollout: &Rollout<D>, author: Author, lacking: Lacking<D>, key: Key) -> Result<()> {
    let contexts: Vec<_> = lacking.iter().map(|(context, _)| *context).collect();
    let drawn = rollout.propose(author, &contexts, rollout.draws(1), key)?;
    for ((_, proposals), more) in lacking.into_iter().zip(drawn) {
        proposals.extend(more);
    }
    Ok(())
}

/// Makes attempts at each distinct valid question, and returns the turn of all ranks.
pub fn attempt<D: Domain>(
    rollout: &Rollout<D>,
    learner: &Policy,
    contexts: &[&EncodedContext<D>],
    proposals: Vec<Vec<Proposal<D>>>,
    draws: Draws,
    key: Key,
) -> Result<Turn> {
    let mut questions = Vec::new();
    for (context, proposals) in contexts.iter().zip(&proposals) {
        for (index, proposal) in proposals.iter().enumerate() {
            if let Ok(question) = &proposal.question
                && earlier_copy(proposals, index).is_none()
            {
                questions.push((question, key.at(context.index).at(index)));
            }
        }
    }
    let mut attempts = rollout.attempt(learner, &questions, draws)?.into_iter();

    let mut groups = Vec::new();
    for (context, proposals) in contexts.iter().zip(&proposals) {
        groups.push(QuestionGroup {
            rank: rollout.ranks.rank,
            context: context.index,
            prompt: context.prompt.clone(),
            questions: records(proposals, &mut attempts),
            is_bare: proposals.iter().any(|proposal| proposal.is_bare),
        });
    }
    Ok(Turn::new(rollout.ranks.concatenate(groups)?))
}

/// The first valid proposal before `index` that is the same text and the same question.
fn earlier_copy<D: Domain>(proposals: &[Proposal<D>], index: usize) -> Option<usize> {
    let text = &proposals[index].text;
    let prompt = &proposals[index].question.as_ref().ok()?.prompt;
    let is_copy =
        |other: &Proposal<D>| other.text == *text && other.question.as_ref().is_ok_and(|other| other.prompt == *prompt);
    proposals[..index].iter().position(is_copy)
}

/// Takes the next of `attempts` for each distinct valid proposal.
fn records<D: Domain>(proposals: &[Proposal<D>], attempts: &mut impl Iterator<Item = Attempts>) -> Vec<QuestionRecord> {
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
            outcome,
            attempts: own_attempts,
            reward: None,
        });
    }
    records
}
