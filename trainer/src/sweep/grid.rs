//! A sweep's `[grid]`: every combination of the values that it lists.

use super::layout::is_safe_in_a_name;
use crate::config::flatten;
use anyhow::{Context, Result, ensure};
use toml::{Table, Value};

pub const MAX_RUNS: usize = 1000;

#[derive(Clone, Default)]
pub struct GridPoint {
    /// A value for each of the grid's keys.
    pub settings: Vec<(String, Value)>,
}

impl GridPoint {
    fn with(&self, key: &str, value: &Value) -> Self {
        let mut point = self.clone();
        point.settings.push((key.to_string(), value.clone()));
        point
    }

    /// What it adds to an arm's name: `,key=value` for each setting.
    pub fn suffix(&self) -> String {
        let mut suffix = String::new();
        for (key, value) in &self.settings {
            suffix += &format!(",{key}={}", spelled_for_a_name(value));
        }
        suffix
    }
}

fn spelled_for_a_name(value: &Value) -> String {
    let text = match value.as_str() {
        Some(text) => text.to_string(),
        None => value.to_string(),
    };
    let words: Vec<&str> = text.split(|c| !is_safe_in_a_name(c)).filter(|word| !word.is_empty()).collect();
    words.join("_")
}

/// An empty grid has one point, which sets nothing.
pub fn grid_points(grid: Table) -> Result<Vec<GridPoint>> {
    let mut points = vec![GridPoint::default()];
    for (key, listed) in flatten(grid, "") {
        ensure!(key != "seed" && key != "ablation", "list those under `{key}s`, not in the grid");
        let values = listed
            .as_array()
            .filter(|values| !values.is_empty())
            .with_context(|| format!("grid.{key} must be a list of values to try"))?;
        ensure!(points.len() * values.len() <= MAX_RUNS, "the grid has more points than the limit of {MAX_RUNS} runs");

        let mut extended = Vec::new();
        for point in &points {
            for value in values {
                extended.push(point.with(&key, value));
            }
        }
        points = extended;
    }
    Ok(points)
}
