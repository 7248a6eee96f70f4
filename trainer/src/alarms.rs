//! Signs that a run is going wrong, each with a setting to try. docs/reports.md lists the thresholds.

use crate::{
    config::{Config, DomainName},
    group::mean,
    heldout::Point,
    tally::Tally,
};
use serde::Serialize;
use serde_json::Value;

/// Steps that are pooled, so that one odd step raises nothing.
const WINDOW: usize = 5;
/// Fewer valid questions than this say nothing about their spread.
const MIN_QUESTIONS: usize = 10;
const COLLAPSED: f64 = 0.8;
const STUCK: f64 = 0.9;
const VALIDITY_FALL: f64 = 0.25;
const LOW_VALIDITY: f64 = 0.1;
const CUT_OFF: f64 = 0.2;
/// The least rise in training, and the least fall on held-out problems, that count.
const MOVED: f64 = 0.05;

#[derive(Debug, Serialize)]
pub struct Alarm {
    pub step: usize,
    pub name: &'static str,
    pub message: String,
}

/// Raises each alarm once.
#[derive(Default)]
pub struct Watch {
    has_one_kind: bool,
    window: Vec<Value>,
    best_validity: f64,
    /// By step, the share of attempts that succeeded.
    solved: Vec<Option<f64>>,
    evaluations: Vec<Point>,
    raised: Vec<&'static str>,
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

impl Watch {
    pub fn new(config: &Config) -> Self {
        Self { has_one_kind: config.domain == DomainName::Or && config.or.shape_count() == 1, ..Self::default() }
    }

    fn collapse(&self, steps: Tally) -> Option<String> {
        let kinds = steps.kinds();
        let (kind, count) = kinds.iter().max_by(|a, b| a.1.total_cmp(b.1))?;
        let share = count / kinds.values().sum::<f64>();
        // Free text has no kinds to tell apart, and shows a collapse by its wording.
        if share >= COLLAPSED && !self.has_one_kind && !["written", "bare"].contains(kind) {
            return Some(format!(
                "{} of questions are of the kind `{kind}`. Try stretch.novelty=1, or a lower optim.scaffolder_lr_scale.",
                percent(share)
            ));
        }
        let alike = steps.mean("/scaffolder/repetition").filter(|alike| *alike >= COLLAPSED)?;
        Some(format!(
            "A question is worded like {} of the others. Try stretch.repetition_penalty=0.1, or a lower optim.scaffolder_lr_scale.",
            percent(alike)
        ))
    }

    fn validity(&self, steps: Tally) -> Option<String> {
        let valid = steps.mean("/scaffolder/valid")?;
        let advice = match self.best_validity - valid >= VALIDITY_FALL {
            true => format!(
                ", down from {}. Try a lower optim.scaffolder_lr_scale, or a lower replay.every.",
                percent(self.best_validity)
            ),
            false if valid < LOW_VALIDITY => {
                ". Try more warmup.steps, more sampling.max_new_tokens or a larger backbone.".into()
            }
            false => return None,
        };
        Some(format!("{} of questions are valid{advice}", percent(valid)))
    }

    /// What is wrong with these steps, by name.
    pub fn findings(&self, steps: Tally) -> Vec<(&'static str, String)> {
        let enough = steps.success_rates().count() >= MIN_QUESTIONS;
        let stuck = |p: f64, text: &str| {
            steps
                .share_with_p(p)
                .filter(|share| enough && *share >= STUCK)
                .map(|share| format!("{} of questions are {text}", percent(share)))
        };
        let cut_off = steps.share("/learner/cut_off", "/learner/attempts").filter(|share| *share >= CUT_OFF);
        let all = [
            ("collapse", self.collapse(steps).filter(|_| enough)),
            ("validity", self.validity(steps)),
            ("too hard", stuck(0.0, "never solved. Try more warmup.steps, easier contexts, or a lower stretch.floor.")),
            ("too easy", stuck(1.0, "always solved. Try harder contexts, or a lower stretch.target.")),
            (
                "token limit",
                cut_off.map(|share| {
                    format!("{} of answers are cut off. Try more sampling.max_new_tokens.", percent(share))
                }),
            ),
        ];
        all.into_iter().filter_map(|(name, message)| Some((name, message?))).collect()
    }

    fn raise(&mut self, step: usize, name: &'static str, message: String) -> Option<Alarm> {
        (!self.raised.contains(&name)).then(|| {
            self.raised.push(name);
            Alarm { step, name, message }
        })
    }

    /// Takes the next line of metrics.jsonl.
    pub fn step(&mut self, metrics: &Value) -> Vec<Alarm> {
        self.solved.push(metrics["learner"]["solved"].as_f64());
        self.window.push(metrics.clone());
        if self.window.len() < WINDOW {
            return Vec::new();
        }
        let (findings, validity) = (self.findings(Tally(&self.window)), Tally(&self.window).mean("/scaffolder/valid"));
        self.best_validity = self.best_validity.max(validity.unwrap_or_default());
        self.window.remove(0);
        findings.into_iter().filter_map(|(name, message)| self.raise(self.solved.len(), name, message)).collect()
    }

    /// Over the window that ends at `step`, or the first window.
    fn solved_at(&self, step: usize) -> Option<f64> {
        mean(self.solved.iter().skip(step.saturating_sub(WINDOW)).take(WINDOW).flatten().copied())
    }

    /// Takes the next evaluation, once its step has been taken.
    pub fn evaluation(&mut self, now: &Point) -> Option<Alarm> {
        let best = self.evaluations.iter().copied().max_by(|a, b| a.accuracy.total_cmp(&b.accuracy));
        self.evaluations.push(*now);
        let best = best?;
        let variance = [&best, now].map(|point| point.accuracy * (1.0 - point.accuracy) / point.n as f64);
        let fell = best.accuracy - now.accuracy >= MOVED.max(2.0 * variance.iter().sum::<f64>().sqrt());
        let (before, after) = (self.solved_at(best.step)?, self.solved_at(now.step)?);
        let message = format!(
            "Since step {}, solved attempts rose from {} to {} while held-out accuracy fell from {} to {}. \
             Try a higher stretch.random_share, a lower optim.lr, or a stricter verifier.",
            best.step,
            percent(before),
            percent(after),
            percent(best.accuracy),
            percent(now.accuracy)
        );
        (fell && after - before >= MOVED).then(|| self.raise(now.step, "overfitting", message))?
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn healthy() -> Value {
        json!({"scaffolder": {"valid": 0.8, "success_rates": [0.0, 0.5, 1.0], "kinds": {"gap": 2, "ratio": 1}, "repetition": 0.1},
            "learner": {"solved": 0.5, "attempts": 10, "cut_off": 1}})
    }

    fn changed(pointer: &str, value: Value) -> Value {
        let mut line = healthy();
        *line.pointer_mut(pointer).unwrap() = value;
        line
    }

    fn watch(lines: [Value; 2]) -> (Watch, Vec<Alarm>) {
        let mut watch = Watch::default();
        let alarms = lines.iter().flat_map(|line| [line; 10]).flat_map(|line| watch.step(line)).collect();
        (watch, alarms)
    }

    #[test]
    fn each_alarm_is_raised_once_for_its_own_cause_and_names_a_setting() {
        assert!(watch([healthy(), healthy()]).1.is_empty());
        assert!(watch([healthy(), changed("/scaffolder/kinds", json!({"written": 3}))]).1.is_empty());
        for (pointer, value, name, setting) in [
            ("/scaffolder/kinds", json!({"gap": 3}), "collapse", "stretch.novelty"),
            ("/scaffolder/repetition", json!(1.0), "collapse", "stretch.repetition_penalty"),
            ("/scaffolder/valid", json!(0.4), "validity", "replay.every"),
            ("/scaffolder/success_rates", json!([0, 0, 0]), "too hard", "warmup.steps"),
            ("/scaffolder/success_rates", json!([1, 1, 1]), "too easy", "stretch.target"),
            ("/learner/cut_off", json!(5), "token limit", "sampling.max_new_tokens"),
        ] {
            let (_, alarms) = watch([healthy(), changed(pointer, value)]);
            let [alarm] = &alarms[..] else { panic!("{name}: {alarms:?}") };
            assert!(
                alarm.name == name && alarm.message.contains(setting) && (11..=15).contains(&alarm.step),
                "{alarm:?}"
            );
        }
    }

    #[test]
    fn overfitting_needs_both_a_rise_in_training_and_a_fall_beyond_chance() {
        let raised = |solved: f64, accuracy| {
            let (mut watch, _) = watch([healthy(), changed("/learner/solved", solved.into())]);
            assert!(watch.evaluation(&Point { step: 0, generated_tokens: 0, accuracy: 0.6, n: 200 }).is_none());
            watch.evaluation(&Point { step: 20, generated_tokens: 9, accuracy, n: 200 }).is_some()
        };
        assert_eq!(
            [raised(0.9, 0.4), raised(0.5, 0.4), raised(0.9, 0.54), raised(0.9, 0.8)],
            [true, false, false, false]
        );
    }
}
