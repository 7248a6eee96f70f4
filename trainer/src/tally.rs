//! Figures pooled over several lines of metrics.jsonl. A field that an older run lacks counts as absent.

use crate::group::mean;
use serde_json::Value;
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
pub struct Tally<'a>(pub &'a [Value]);

impl<'a> Tally<'a> {
    fn fields(self, pointer: &'a str) -> impl Iterator<Item = &'a Value> {
        self.0.iter().filter_map(move |line| line.pointer(pointer))
    }

    pub fn mean(self, pointer: &'a str) -> Option<f64> {
        mean(self.fields(pointer).filter_map(Value::as_f64))
    }

    pub fn sum(self, pointer: &'a str) -> f64 {
        self.fields(pointer).filter_map(Value::as_f64).sum()
    }

    pub fn share(self, part: &'a str, whole: &'a str) -> Option<f64> {
        Some(self.sum(whole)).filter(|whole| *whole > 0.0).map(|whole| self.sum(part) / whole)
    }

    /// The p of every valid question.
    pub fn success_rates(self) -> impl Iterator<Item = f64> {
        self.fields("/scaffolder/success_rates").filter_map(Value::as_array).flatten().filter_map(Value::as_f64)
    }

    pub fn share_with_p(self, p: f64) -> Option<f64> {
        mean(self.success_rates().map(|rate| f64::from(rate == p)))
    }

    pub fn kinds(self) -> BTreeMap<&'a str, f64> {
        let mut counts = BTreeMap::new();
        for (kind, count) in self.fields("/scaffolder/kinds").filter_map(Value::as_object).flatten() {
            *counts.entry(kind.as_str()).or_default() += count.as_f64().unwrap_or_default();
        }
        counts
    }
}
