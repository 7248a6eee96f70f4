//! Figures pooled over several steps.

use crate::{
    support::statistics::{fraction_true, mean},
    train::metrics::Metrics,
};
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
pub struct Tally<'a>(pub &'a [Metrics]);

impl<'a> Tally<'a> {
    /// Over the steps that have the figure.
    pub fn mean(self, figure: fn(&Metrics) -> Option<f64>) -> Option<f64> {
        mean(self.0.iter().filter_map(figure))
    }

    pub fn sum(self, count: fn(&Metrics) -> usize) -> usize {
        self.0.iter().map(count).sum()
    }

    pub fn share(self, part: fn(&Metrics) -> usize, whole: fn(&Metrics) -> usize) -> Option<f64> {
        let whole = self.sum(whole);
        (whole > 0).then(|| self.sum(part) as f64 / whole as f64)
    }

    /// `remedy`, if these are steps of self-play. Plain GRPO refuses the settings that it names.
    pub fn in_self_play(self, remedy: &str) -> &str {
        if self.0.last().is_some_and(|step| step.scaffolder.is_some()) { remedy } else { "" }
    }

    pub fn validity(self) -> Option<f64> {
        self.mean(|step| step.scaffolder.as_ref()?.valid)
    }

    /// The p of every valid question.
    pub fn success_rates(self) -> impl Iterator<Item = f64> {
        self.0.iter().flat_map(Metrics::success_rates).copied()
    }

    pub fn share_with_p(self, p: f64) -> Option<f64> {
        fraction_true(self.success_rates().map(|rate| rate == p))
    }

    pub fn kinds(self) -> BTreeMap<&'a str, usize> {
        let mut counts = BTreeMap::new();
        for (kind, count) in self.0.iter().flat_map(|step| &step.scaffolder).flat_map(|scaffolder| &scaffolder.kinds) {
            *counts.entry(kind.as_str()).or_default() += count;
        }
        counts
    }
}
