//! How often the verifier in use and the exact solver give the Learner's attempts the same verdict.

use crate::{
    config::Scaffolder,
    rollout::{Rollout, attempts::Attempts, local_chat::turns, proposals::Proposal},
    selfplay::state::State,
    support::{
        keys::{Key, Phase},
        statistics::fraction_true,
    },
};
use anyhow::Result;
use serde::Serialize;
use stretch_domains::{Domain, Message, Next, Question, Trial, for_grading};
use stretch_model::{Policy, Request, Trace};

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
    pub fn measure<D: Domain>(rollout: &Rollout<D>, state: &State, count: usize) -> Result<Option<Self>> {
        let key = |part| Key::new(rollout.config.seed, Phase::Trial, part);
        let mut trials = Vec::new();
        for index in 0..count {
            trials.extend(rollout.domain.trial(index, key(DRAWING).at(index).0)?);
        }
        trials.retain(|trial| can_pose(rollout, trial));
        if trials.is_empty() {
            return Ok(None);
        }
        let mut proposals = propose(rollout, state.scaffolder_policy(), &trials, key(WRITING))?;
        rollout.audit(&state.policy.with_adapter(None)?, proposals.iter_mut())?;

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
                verdicts.extend(grade_exactly(rollout.domain, exact, &attempts)?);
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

fn scaffolder_chat<D: Domain>(domain: &D, trial: &Trial<D>, role_of_reply: &str) -> Vec<Message> {
    let mut chat = domain.scaffolder_prompt(&trial.context);
    chat.push(Message::new(role_of_reply, &trial.reply));
    chat
}

fn can_pose<D: Domain>(rollout: &Rollout<D>, trial: &Trial<D>) -> bool {
    match rollout.config.stretch.scaffolder {
        Scaffolder::None => false,
        Scaffolder::External if trial.unfinished => false,
        // A built-in problem may be longer than any of the run's own.
        _ => matches!(rollout.encode(&scaffolder_chat(rollout.domain, trial, "user")), Ok(Some(_))),
    }
}

/// Each trial as a proposal. Where the verifier wants a reference program, the Scaffolder writes it.
fn propose<D: Domain>(
    rollout: &Rollout<D>,
    scaffolder: &Policy,
    trials: &[Trial<D>],
    key: Key,
) -> Result<Vec<Proposal<D>>> {
    let finished_with = |trial: &Trial<D>, rest: &str| {
        rollout.validate(&trial.context, None, Trace::default(), trial.reply.clone() + rest)
    };
    if !trials[0].unfinished {
        return trials.iter().map(|trial| finished_with(trial, "")).collect();
    }
    let mut requests = Vec::new();
    for (index, trial) in trials.iter().enumerate() {
        let chat = scaffolder_chat(rollout.domain, trial, Message::PREFILL);
        requests.push(Request::new(rollout.tokenizer.prompt(&turns(&chat))?, vec![key.at(index).0]));
    }
    rollout.sample(scaffolder, &requests, rollout.draws(1), |index, replies| {
        let rest: String = replies.into_iter().map(|(_, text)| text).collect();
        finished_with(&trials[index], &rest)
    })
}

/// For the attempts that both score.
fn grade_exactly<D: Domain>(domain: &D, exact: &Question<D::Truth>, attempts: &Attempts) -> Result<Vec<Verdict>> {
    let mut verdicts = Vec::new();
    for (text, grade) in attempts.texts.iter().zip(&attempts.grades) {
        let answer = Message::new("assistant", for_grading(domain, text));
        if let Next::Done(exact_grade) = domain.respond(exact, &[answer])?
            && let Some(given) = grade.score
            && let Some(due) = exact_grade.score
        {
            verdicts.push(Verdict { passed: given >= 1.0, is_right: due >= 1.0 });
        }
    }
    Ok(verdicts)
}
