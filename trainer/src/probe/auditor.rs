//! Whether the auditor can tell a program that states its paragraph from one that has a slip.

use super::agreement::AUDITING;
use crate::{
    config::Scaffolder,
    selfplay::proposals::{Proposal, Proposer},
    support::keys::{Key, Phase},
};
use anyhow::Result;
use serde::Serialize;
use std::fmt;
use stretch_model::Policy;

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
    /// Matching and mismatched programs that got no verdict, and so did not pass.
    no_verdict: usize,
}

impl AuditorScore {
    /// `None` where no program is audited.
    pub fn measure(proposer: &Proposer, policy: &Policy, count: usize) -> Result<Option<Self>> {
        let config = proposer.rollout.config;
        if config.stretch.scaffolder == Scaffolder::None {
            return Ok(None);
        }
        let key = Key::new(config.seed, Phase::Trial, AUDITING);
        let mut matching = Vec::new();
        let mut mismatched = Vec::new();
        for index in 0..count {
            let Some(pair) = proposer.domain.audit_pair(index, key.at(index).0)? else { continue };
            let right = proposer.validate(&*pair.context, None, pair.matching, 0)?;
            let wrong = proposer.validate(&*pair.context, None, pair.mismatched, 0)?;
            if right.is_valid() && wrong.is_valid() {
                matching.push(right);
                mismatched.push(wrong);
            }
        }
        let pair_by_pair = matching.iter_mut().zip(&mut mismatched).flat_map(|(right, wrong)| [right, wrong]);
        proposer.audit(&policy.with_adapter(None)?, pair_by_pair)?;
        let passed = |proposals: &[Proposal]| proposals.iter().filter(|proposal| proposal.audit == Some(true)).count();
        Ok((!matching.is_empty()).then(|| Self {
            pairs: matching.len(),
            matching_passed: passed(&matching),
            mismatched_passed: passed(&mismatched),
            no_verdict: matching.iter().chain(&mismatched).filter(|proposal| proposal.audit.is_none()).count(),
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
