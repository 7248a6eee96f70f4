//! What the probe reports, and its advice.

use super::{agreement::Agreement, auditor::AuditorScore, projection::Projection};
use crate::{
    monitor::{alarms::Alarms, tally::Tally},
    support::progress::{figure, percent},
    train::metrics::Metrics,
};
use indicatif::HumanDuration;
use serde::Serialize;
use std::{collections::BTreeMap, fmt, time::Duration};
use stretch_domains::printable;

const FEW_MIXED: f64 = 0.15;
const LOW_AGREEMENT: f64 = 0.9;
const BINS: [&str; 5] = ["0", "up to 1/3", "up to 2/3", "below 1", "1"];

#[derive(Serialize)]
pub struct Findings {
    questions: usize,
    valid: Option<f64>,
    /// The valid questions in each of `BINS`.
    p_histogram: [usize; BINS.len()],
    mean_p: Option<f64>,
    /// Of the Learner's groups.
    mixed_groups: Option<f64>,
    kinds: BTreeMap<String, usize>,
    verifier: Option<Agreement>,
    auditor: Option<AuditorScore>,
    /// `None` if no step was taken.
    projected: Option<Projection>,
    advice: Vec<String>,
}

fn histogram(success_rates: impl Iterator<Item = f64>) -> [usize; BINS.len()] {
    let mut counts = [0; BINS.len()];
    for p in success_rates {
        let bin = if p == 1.0 { BINS.len() - 1 } else { (3.0 * p).ceil() as usize };
        counts[bin] += 1;
    }
    counts
}

impl Findings {
    pub(super) fn new(
        steps: Tally,
        alarms: &Alarms,
        verifier: Option<Agreement>,
        auditor: Option<AuditorScore>,
        projected: Option<Projection>,
    ) -> Self {
        let mut findings = Self {
            questions: steps
                .sum(|step| step.scaffolder.as_ref().map_or(step.learner.groups, |scaffolder| scaffolder.questions)),
            valid: steps.validity(),
            p_histogram: histogram(steps.success_rates()),
            mean_p: steps.mean(Metrics::mean_p),
            mixed_groups: steps.share(|step| step.learner.mixed_groups, |step| step.learner.groups),
            kinds: steps.kinds().into_iter().map(|(kind, count)| (kind.into(), count)).collect(),
            verifier,
            auditor,
            projected,
            advice: alarms.findings(steps).into_iter().map(|(_, message)| message).collect(),
        };
        findings.advise(steps);
        findings
    }

    fn advise(&mut self, steps: Tally) {
        let has_stepped = self.projected.is_some();
        if has_stepped && self.questions == 0 {
            self.advice.push("Every context is too long. Raise sampling.max_prompt_tokens.".into());
        }
        if has_stepped && self.mixed_groups.is_none_or(|share| share < FEW_MIXED) {
            let is_easy = self.mean_p.is_some_and(|p| p > 0.5);
            let easier = format!("{}easier contexts or a larger backbone", steps.in_self_play("more warmup.steps, "));
            let remedy = if is_easy { "harder contexts" } else { &easier };
            let finding = "Few groups are mixed, and only those teach anything.";
            self.advice.push(format!("{finding} Try {remedy}, or a higher stretch.m."));
        }
        if self.verifier.and_then(|verifier| verifier.agreement).is_some_and(|share| share < LOW_AGREEMENT) {
            let remedy = "Try or.verifier=solver or math.verifier=exact, or an audit by a judge.";
            self.advice.push(format!("The verifier often disagrees with the exact solver. {remedy}"));
        }
        if let Some(advice) = self.auditor.as_ref().and_then(AuditorScore::advice) {
            self.advice.push(advice.into());
        }
    }
}

fn if_measured(share: Option<f64>) -> String {
    share.map_or("not measured".into(), percent)
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let spread: Vec<_> = BINS.iter().zip(self.p_histogram).map(|(bin, count)| format!("{bin}: {count}")).collect();
        let kinds: Vec<_> = self.kinds.iter().map(|(kind, count)| format!("{kind}: {count}")).collect();
        writeln!(f, "Valid questions  {} of {}", if_measured(self.valid), self.questions)?;
        writeln!(f, "Questions by p   {} (mean {})", spread.join(", "), figure(self.mean_p))?;
        writeln!(f, "Kinds            {}", printable(&kinds.join(", ")))?;
        writeln!(f, "Mixed groups     {}", if_measured(self.mixed_groups))?;
        if let Some(verifier) = self.verifier {
            let Agreement { problems, accepted, attempts, agreement, wrongly_passed, wrongly_failed } = verifier;
            writeln!(f, "Verifier         accepts {accepted} of {problems} sound questions")?;
            let errors = format!("{wrongly_passed} wrongly passed, {wrongly_failed} wrongly failed");
            writeln!(f, "  agreement      {} on {attempts} attempts ({errors})", if_measured(agreement))?;
        }
        if let Some(auditor) = &self.auditor {
            writeln!(f, "Auditor          {auditor}")?;
        }
        if let Some(Projection { steps, generated_tokens, seconds, calls }) = &self.projected {
            let time = HumanDuration(Duration::try_from_secs_f64(*seconds).unwrap_or_default());
            writeln!(f, "The whole run    about {time}: {steps} steps, {generated_tokens} generated tokens")?;
            for (endpoint, count) in calls {
                writeln!(f, "  {endpoint:<14} about {count} calls")?;
            }
        }
        writeln!(f, "\nAdvice")?;
        if self.advice.is_empty() {
            writeln!(f, "  Nothing here stands in the way of this run.")?;
        }
        for advice in &self.advice {
            writeln!(f, "  {advice}")?;
        }
        Ok(())
    }
}
