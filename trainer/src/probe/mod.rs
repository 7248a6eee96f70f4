//! Whether a run can work, and what it would cost, from a few of its real steps.

mod agreement;
mod auditor;
mod projection;

use crate::{
    alarms::Watch,
    progress::{Bar, figure},
    rollout::Rollout,
    state::State,
    stretch,
    tally::Tally,
    warmup,
};
use agreement::Agreement;
use anyhow::Result;
use auditor::AuditorScore;
use indicatif::HumanDuration;
use projection::{Cost, Projection};
use serde::Serialize;
use std::{collections::BTreeMap, fmt, time::Duration};
use stretch_domains::{Domain, printable};

const FEW_MIXED: f64 = 0.15;
const LOW_AGREEMENT: f64 = 0.9;
const BINS: [&str; 5] = ["0", "up to 1/3", "up to 2/3", "below 1", "1"];

#[derive(Clone, Copy, clap::Args)]
pub struct Effort {
    /// Steps of self-play to take; with 0, only the verifier and the auditor are measured
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(0..=100))]
    probe_steps: u16,
    /// Built-in problems on which the verifier is compared with the exact solver
    #[arg(long, value_name = "N", default_value_t = 14, value_parser = clap::value_parser!(u16).range(0..=1000))]
    trials: u16,
    /// Built-in questions that the auditor gets twice: with the right program, and with one that has a slip
    #[arg(long, value_name = "N", default_value_t = 22, value_parser = clap::value_parser!(u16).range(0..=1000))]
    audit_pairs: u16,
}

#[derive(Serialize)]
pub struct Findings {
    questions: usize,
    valid: Option<f64>,
    /// The valid questions in each of `BINS`.
    p_histogram: [usize; 5],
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

pub fn probe<D: Domain>(rollout: &Rollout<D>, mut state: State, warms_up: bool, effort: Effort) -> Result<Findings> {
    let config = rollout.config;
    let (before, ()) = Cost::of(rollout, || {
        let steps = if warms_up { config.warmup.steps } else { 0 };
        let bar = Bar::new("warm-up", 0, steps);
        for _ in 0..steps {
            bar.step(&format!("loss {}", figure(warmup::step(rollout, &mut state)?.loss)));
        }
        warmup::split_roles(rollout, &mut state)
    })?;
    let (bar, mut lines) = (Bar::new("step", 0, effort.probe_steps.into()), Vec::new());
    let (stepping, ()) = Cost::of(rollout, || {
        for _ in 0..effort.probe_steps {
            let (metrics, _) = stretch::step(rollout, &mut state)?;
            bar.step(&format!("p {}, valid {}", figure(metrics.scaffolder.p), figure(metrics.scaffolder.valid)));
            lines.push(serde_json::to_value(metrics)?);
        }
        Ok(())
    })?;
    drop(bar);
    let steps = Tally(&lines);
    let mut p_histogram = [0; BINS.len()];
    steps.success_rates().for_each(|p| p_histogram[(3.0 * p).ceil() as usize + usize::from(p == 1.0)] += 1);
    let mut findings = Findings {
        questions: steps.sum("/scaffolder/questions") as usize,
        valid: steps.mean("/scaffolder/valid"),
        p_histogram,
        mean_p: steps.mean("/scaffolder/p"),
        mixed_groups: steps.share("/learner/mixed_groups", "/learner/groups"),
        kinds: steps.kinds().into_iter().map(|(kind, count)| (kind.into(), count as usize)).collect(),
        verifier: Agreement::measure(rollout, &state, effort.trials.into())?,
        auditor: AuditorScore::measure(rollout, &state.policy, effort.audit_pairs.into())?,
        projected: (effort.probe_steps > 0).then(|| Projection::new(rollout, state, before, stepping)).transpose()?,
        advice: Watch::new(config).findings(steps).into_iter().map(|(_, message)| message).collect(),
    };
    findings.advise();
    Ok(findings)
}

impl Findings {
    fn advise(&mut self) {
        let has_stepped = self.projected.is_some();
        let few_mixed = has_stepped && self.mixed_groups.is_none_or(|share| share < FEW_MIXED);
        let easier = "more warmup.steps, easier contexts or a larger backbone";
        let remedy = if self.mean_p.is_some_and(|p| p > 0.5) { "harder contexts" } else { easier };
        let agreement = self.verifier.as_ref().and_then(|verifier| verifier.agreement);
        let all = [
            (has_stepped && self.questions == 0, "Every context is too long. Raise sampling.max_prompt_tokens.".into()),
            (few_mixed, format!("Few groups are mixed, and only those teach anything. Try {remedy}, or a higher stretch.m.")),
            (
                agreement.is_some_and(|share| share < LOW_AGREEMENT),
                "The verifier often disagrees with the exact solver. Try or.verifier=solver or math.verifier=exact, or an audit by a judge.".into(),
            ),
        ];
        self.advice.extend(all.into_iter().filter_map(|(applies, advice)| applies.then_some(advice)));
        self.advice.extend(self.auditor.as_ref().and_then(AuditorScore::advice).map(String::from));
    }
}

fn percent(share: Option<f64>) -> String {
    share.map_or("not measured".into(), |share| format!("{:.0}%", 100.0 * share))
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let spread: Vec<_> = BINS.iter().zip(self.p_histogram).map(|(bin, count)| format!("{bin}: {count}")).collect();
        let kinds: Vec<_> = self.kinds.iter().map(|(kind, count)| format!("{kind}: {count}")).collect();
        writeln!(f, "Valid questions  {} of {}", percent(self.valid), self.questions)?;
        writeln!(f, "Questions by p   {} (mean {})", spread.join(", "), figure(self.mean_p))?;
        writeln!(f, "Kinds            {}", printable(&kinds.join(", ")))?;
        writeln!(f, "Mixed groups     {}", percent(self.mixed_groups))?;
        if let Some(Agreement { problems, accepted, attempts, agreement, wrongly_passed, wrongly_failed }) =
            self.verifier
        {
            writeln!(f, "Verifier         accepts {accepted} of {problems} sound questions")?;
            let errors = format!("{wrongly_passed} wrongly passed, {wrongly_failed} wrongly failed");
            writeln!(f, "  agreement      {} on {attempts} attempts ({errors})", percent(agreement))?;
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
        self.advice.iter().try_for_each(|advice| writeln!(f, "  {advice}"))
    }
}
