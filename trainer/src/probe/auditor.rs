//! Whether the auditor can tell a program that states its paragraph from one that has a slip.

use crate::{
    config::Scaffolder,
    keys::{Key, Phase},
    proposals::Proposal,
    rollout::Rollout,
};
use anyhow::Result;
use serde::Serialize;
use std::fmt;
use stretch_domains::Domain;
use stretch_model::{Policy, Trace};

/// An auditor is of little use if it passes more than this share of the mismatched programs,
const MANY_MISMATCHED: f64 = 0.25;
/// and costs too many questions if it passes less than this of the matching ones.
const FEW_MATCHING: f64 = 0.6;

#[derive(Serialize)]
pub struct AuditorScore {
    /// Those in which both replies are valid but for the audit.
    pairs: usize,
    matching_passed: usize,
    mismatched_passed: usize,
    /// Of both sorts. They do not pass.
    no_verdict: usize,
}

impl AuditorScore {
    /// `None` where no program is audited.
    pub fn measure<D: Domain>(rollout: &Rollout<D>, policy: &Policy, count: usize) -> Result<Option<Self>> {
        if rollout.config.stretch.scaffolder == Scaffolder::None {
            return Ok(None);
        }
        let key = Key::new(rollout.config.seed, Phase::Trial, 3);
        let mut pairs: Vec<[Proposal<D>; 2]> = Vec::new();
        for index in 0..count {
            let Some(pair) = rollout.domain.audit_pair(index, key.at(index).0)? else { continue };
            let matching = rollout.read(&pair.context, Trace::default(), pair.matching)?;
            let mismatched = rollout.read(&pair.context, Trace::default(), pair.mismatched)?;
            if matching.posed.is_ok() && mismatched.posed.is_ok() {
                pairs.push([matching, mismatched]);
            }
        }
        rollout.audit(&policy.with_adapter(None)?, pairs.iter_mut().flatten())?;
        let passed = |side: usize| pairs.iter().filter(|pair| pair[side].audit == Some(true)).count();
        Ok((!pairs.is_empty()).then(|| Self {
            pairs: pairs.len(),
            matching_passed: passed(0),
            mismatched_passed: passed(1),
            no_verdict: pairs.iter().flatten().filter(|proposal| proposal.audit.is_none()).count(),
        }))
    }

    pub fn advice(&self) -> Option<&'static str> {
        let share = |passed: usize| passed as f64 / self.pairs as f64;
        if share(self.mismatched_passed) > MANY_MISMATCHED {
            return Some("The auditor passes many programs that do not state their words. Try a stronger judge.");
        }
        (share(self.matching_passed) < FEW_MATCHING)
            .then_some("The auditor rejects many sound questions. Try a judge, or a larger backbone.")
    }
}

impl fmt::Display for AuditorScore {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { pairs, matching_passed, mismatched_passed, no_verdict } = self;
        write!(
            f,
            "passes {matching_passed} of {pairs} matching programs, and {mismatched_passed} of {pairs} with a slip"
        )?;
        if *no_verdict > 0 { write!(f, " ({no_verdict} got no verdict)") } else { Ok(()) }
    }
}
