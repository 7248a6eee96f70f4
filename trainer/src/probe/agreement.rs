//! How often the verifier in use and the exact solver give the Learner's attempts the same verdict.

use crate::{
    config::Scaffolder,
    rollout::{Rollout, attempts::Attempts, local_chat::encode},
    selfplay::{
        proposals::{Proposal, Proposer},
        state::State,
    },
    support::{
        keys::{Key, Phase},
        statistics::fraction_true,
    },
};
use anyhow::Result;
use serde::Serialize;
use stretch_domains::{Episode, Message, Prompt, Question, Reader, Trial};
use stretch_model::{Policy, Request};

// The parts of `Phase::Trial`.
const DRAWING: usize = 0;
const WRITING: usize = 1;
const SOLVING: usize = 2;
pub(super) const AUDITING: usize = 3;

#[derive(Clone, Copy, Serialize)]
pub struct Agreement {
    pub problems: usize,
    /// Those that the verifier took as valid questions. All are.
    pub accepted: usize,
    /// At the accepted ones, with a verdict from both.
    pub attempts: usize,
    pub agreement: Option<f64>,
    pub wrongly_passed: usize,
    pub wrongly_failed: usize,
}

/// On one attempt.
struct Verdict {
    passed: bool,
    is_right: bool,
}

impl Agreement {
    /// `None` where no verifier is used, or it needs a program from an external Scaffolder, whose reply cannot be begun for it.
    pub fn measure(proposer: &Proposer, state: &State, count: usize) -> Result<Option<Self>> {
        let rollout = proposer.rollout;
        let key = |part| Key::new(rollout.config.seed, Phase::Trial, part);
        let mut trials = Vec::new();
        for index in 0..count {
            trials.extend(proposer.domain.trial(index, key(DRAWING).at(index).0)?);
        }
        trials.retain(|trial| can_pose(rollout, trial));
        if trials.is_empty() {
            return Ok(None);
        }
        let mut proposals = propose(proposer, state.scaffolder_policy(), &trials, key(WRITING))?;
        proposer.audit(&state.policy.with_adapter(None)?, proposals.iter_mut())?;

        let mut exact_questions = Vec::new();
        let mut questions = Vec::new();
        for (index, (trial, proposal)) in trials.iter().zip(&proposals).enumerate() {
            if let Ok(question) = &proposal.question {
                exact_questions.push(&trial.exact);
                questions.push((question, key(SOLVING).at(index)));
            }
        }
        let all_attempts = rollout.attempt(&state.policy, &questions, rollout.draws(rollout.config.stretch.m))?;

        let mut accepted = 0;
        let mut verdicts = Vec::new();
        for (exact, attempts) in exact_questions.into_iter().zip(all_attempts) {
            if attempts.ambiguity.is_none() {
                accepted += 1;
                verdicts.extend(grade_exactly(exact, &attempts)?);
            }
        }
        Ok(Some(Self {
            problems: trials.len(),
            accepted,
            attempts: verdicts.len(),
            agreement: fraction_true(verdicts.iter().map(|verdict| verdict.passed == verdict.is_right)),
            wrongly_passed: verdicts.iter().filter(|verdict| verdict.passed && !verdict.is_right).count(),
            wrongly_failed: verdicts.iter().filter(|verdict| !verdict.passed && verdict.is_right).count(),
        }))
    }
}

fn begun(trial: &Trial) -> Prompt {
    trial.context.prompt(Reader::Policy).with_prefill(&trial.reply)
}

fn can_pose(rollout: &Rollout, trial: &Trial) -> bool {
    match rollout.config.stretch.scaffolder {
        Scaffolder::None => false,
        Scaffolder::External if trial.unfinished => false,
        // A built-in problem may be longer than any of the run's own.
        _ => matches!(rollout.encode(&begun(trial)), Ok(Some(_))),
    }
}

/// Each trial as a proposal. Where the verifier wants a reference program, the Scaffolder writes it.
fn propose(proposer: &Proposer, scaffolder: &Policy, trials: &[Trial], key: Key) -> Result<Vec<Proposal>> {
    let rollout = proposer.rollout;
    let finished_with =
        |trial: &Trial, rest: &str| proposer.validate(&*trial.context, None, trial.reply.clone() + rest, key.0);
    if !trials[0].unfinished {
        return trials.iter().map(|trial| finished_with(trial, "")).collect();
    }
    let mut requests = Vec::new();
    for (index, trial) in trials.iter().enumerate() {
        requests.push(Request::new(encode(rollout.tokenizer, &begun(trial))?, vec![key.at(index).0]));
    }
    rollout.sample(scaffolder, &requests, rollout.draws(1), |index, replies| {
        let rest: String = replies.into_iter().map(|(_, text)| text).collect();
        finished_with(&trials[index], &rest)
    })
}

/// For the attempts that both score.
fn grade_exactly(exact: &Question, attempts: &Attempts) -> Result<Vec<Verdict>> {
    let mut verdicts = Vec::new();
    for (text, grade) in attempts.texts.iter().zip(&attempts.grades) {
        let mut episode = Episode::default();
        episode.add(exact, Message::assistant(text))?;
        if let Some((given, due)) = grade.score.zip(episode.into_grade().score) {
            verdicts.push(Verdict { passed: given >= 1.0, is_right: due >= 1.0 });
        }
    }
    Ok(verdicts)
}
