//! Which of a user's held-out rows a run scores.

use crate::support::keys::Key;

/// The places of `count` rows, of which the first `scored` are a fair sample: files are often sorted by source or level.
/// It is the same sample in every run.
pub fn fair_order(count: usize, scored: usize) -> Vec<usize> {
    let mut places: Vec<usize> = (0..count).collect();
    if (1..count).contains(&scored) {
        Key(0).shuffle(&mut places);
    }
    places
}

pub fn in_fair_order(rows: &[String], scored: usize) -> Vec<String> {
    fair_order(rows.len(), scored).into_iter().map(|place| rows[place].clone()).collect()
}
