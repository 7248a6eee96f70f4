//! How often the verifier in use and the exact solver give the Learner's attempts the same verdict.

use crate::{
    config::Scaffolder,
    keys::{Key, Phase},
    local_chat::turns,
    proposals::Proposal,
    rollout::Rollout,
    state::State,
};
use anyhow::Result;
use serde::Serialize;
use stretch_domains::{Domain, Message, Next, Trial, for_grading};
use stretch_model::{Policy, Request, Trace};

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

/// Each trial as a proposal. Where the verifier wants a reference program, the Scaffolder writes it.
fn propose<D: Domain>(
    rollout: &Rollout<D>,
    scaffolder: &Policy,
    trials: &[Trial<D>],
    key: Key,
) -> Result<Vec<Proposal<D>>> {
    if !trials[0].unfinished {
        return trials
            .iter()
            .map(|trial| rollout.read(&trial.context, Trace::default(), trial.reply.clone()))
            .collect();
    }
    let request = |(index, trial): (usize, &Trial<D>)| {
        let chat =
            [rollout.domain.scaffolder_prompt(&trial.context), vec![Message::new(Message::PREFILL, &trial.reply)]]
                .concat();
        let prompt = rollout.tokenizer.prompt(&turns(&chat))?;
        Ok(Request { prompt, keys: vec![key.at(index).0] })
    };
    let requests = trials.iter().enumerate().map(request).collect::<Result<Vec<_>>>()?;
    rollout.sample(scaffolder, &requests, rollout.draws(1, false), |index, written| {
        let rest: String = written.into_iter().map(|(_, text)| text).collect();
        rollout.read(&trials[index].context, Trace::default(), format!("{}{rest}", trials[index].reply))
    })
}

impl Agreement {
    /// `None` where no verifier is used, or it needs a program from an external Scaffolder, whose reply cannot be begun for it.
    pub fn measure<D: Domain>(rollout: &Rollout<D>, state: &State, count: usize) -> Result<Option<Self>> {
        let (config, domain) = (rollout.config, rollout.domain);
        let [drawing, writing, solving] = [0, 1, 2].map(|part| Key::new(config.seed, Phase::Trial, part));
        let mut trials = (0..count)
            .filter_map(|index| domain.trial(index, drawing.at(index).0).transpose())
            .collect::<Result<Vec<_>>>()?;
        trials.retain(|trial| match config.stretch.scaffolder {
            Scaffolder::None => false,
            Scaffolder::External if trial.unfinished => false,
            // A built-in problem may be longer than any of the run's own.
            _ => rollout
                .encode(&[domain.scaffolder_prompt(&trial.context), vec![Message::new("user", &trial.reply)]].concat())
                .is_ok_and(|ids| ids.is_some()),
        });
        if trials.is_empty() {
            return Ok(None);
        }
        let mut proposals = propose(rollout, state.scaffolder.as_ref().unwrap_or(&state.policy), &trials, writing)?;
        rollout.audit(&state.policy.with_adapter(None)?, proposals.iter_mut())?;
        let posed = trials.iter().zip(&proposals).enumerate();
        let (exact, questions): (Vec<_>, Vec<_>) = posed
            .filter_map(|(index, (trial, proposal))| {
                Some((&trial.exact, (proposal.posed.as_ref().ok()?, solving.at(index))))
            })
            .unzip();
        let all = rollout.attempt(&state.policy, &questions, rollout.draws(config.stretch.m, false))?;
        let (mut accepted, mut verdicts) = (0, Vec::new());
        for (exact, attempts) in exact.into_iter().zip(all).filter(|(_, attempts)| attempts.ambiguity.is_none()) {
            accepted += 1;
            for (text, grade) in attempts.texts.iter().zip(&attempts.grades) {
                if let Next::Done(truth) =
                    domain.respond(exact, &[Message::new("assistant", for_grading(domain, text))])?
                {
                    verdicts.extend(grade.score.zip(truth.score).map(|(given, due)| (given >= 1.0, due >= 1.0)));
                }
            }
        }
        let count = |outcome| verdicts.iter().filter(|verdict| **verdict == outcome).count();
        Ok(Some(Self {
            problems: trials.len(),
            accepted,
            attempts: verdicts.len(),
            agreement: crate::group::mean(verdicts.iter().map(|(given, due)| f64::from(given == due))),
            wrongly_passed: count((true, false)),
            wrongly_failed: count((false, true)),
        }))
    }
}
