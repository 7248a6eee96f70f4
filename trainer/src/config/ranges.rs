//! Checks that a setting lies in its range, with a message that names it.

use anyhow::{Result, ensure};
use std::ops::RangeInclusive;

pub const MAX_GROUP: usize = 1024;
pub const MAX_TOKENS: usize = 1 << 20;
pub const MAX_COUNT: usize = 1_000_000;

pub fn check_count(key: &str, value: usize, range: RangeInclusive<usize>) -> Result<()> {
    ensure!(value >= *range.start(), "{key} must be at least {}, not {value}", range.start());
    ensure!(value <= *range.end(), "{key} must be at most {}, not {value}", range.end());
    Ok(())
}

pub fn check_number(key: &str, value: f64, range: RangeInclusive<f64>) -> Result<()> {
    ensure!(range.contains(&value), "{key} must be from {} to {}, not {value}", range.start(), range.end());
    Ok(())
}

pub fn check_temperature(name: &str, temperature: f64) -> Result<()> {
    let is_greedy = temperature == 0.0;
    ensure!(
        is_greedy || (0.01..=100.0).contains(&temperature),
        "{name} must be 0, or from 0.01 to 100, not {temperature}"
    );
    Ok(())
}
