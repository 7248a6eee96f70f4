//! What the Scaffolder is asked for, and what it has lately written. It is saved with the run.

use super::needs::Needs;
use crate::config::Stretch;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What is left of a kind's count after a step.
const DECAY: f64 = 0.9;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Curriculum {
    /// How far generated problems have grown.
    level: usize,
    /// Steps in a row in which they were too easy.
    easy_steps: usize,
    /// How often each kind of question was lately written.
    #[serde(default)]
    kind_counts: BTreeMap<String, f64>,
    #[serde(default)]
    pub needs: Needs,
}

impl Curriculum {
    pub fn level(&self) -> usize {
        self.level
    }

    /// `None` where problems do not grow, and so may have any size.
    pub fn level_to_draw(&self, settings: &Stretch) -> Option<usize> {
        (settings.grow_after > 0).then_some(self.level)
    }

    /// Takes the mean success rate of a step's questions.
    pub fn grow_if_easy(&mut self, settings: &Stretch, p: Option<f64>, top_level: usize) {
        let was_easy = p.is_some_and(|p| p > settings.grow_above);
        self.easy_steps = if was_easy { self.easy_steps + 1 } else { 0 };
        let may_grow = settings.grow_after > 0 && self.level < top_level;
        if may_grow && self.easy_steps >= settings.grow_after {
            self.level += 1;
            self.needs.forget_generated_contexts();
            self.easy_steps = 0;
        }
    }

    /// Takes the kinds of a step's questions.
    pub fn count_kinds<'a>(&mut self, kinds: impl Iterator<Item = &'a str>) {
        for count in self.kind_counts.values_mut() {
            *count *= DECAY;
        }
        for kind in kinds {
            *self.kind_counts.entry(kind.into()).or_default() += 1.0;
        }
    }

    pub fn recent_questions(&self, kind: &str) -> f64 {
        self.kind_counts.get(kind).copied().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn levels(grow_after: usize, success_rates: &[f64]) -> Vec<usize> {
        let settings = Stretch { grow_after, grow_above: 0.8, ..crate::config::defaults().unwrap().stretch };
        let mut curriculum = Curriculum::default();
        let level_after = |p: &f64| {
            curriculum.grow_if_easy(&settings, Some(*p), 2);
            curriculum.level()
        };
        success_rates.iter().map(level_after).collect()
    }

    #[test]
    fn problems_grow_after_enough_easy_steps_in_a_row_and_up_to_the_top() {
        assert_eq!(levels(2, &[0.9, 0.8, 0.9, 0.9, 0.9, 0.9, 0.9, 0.9]), [0, 0, 0, 1, 1, 2, 2, 2]);
        assert_eq!(levels(0, &[1.0; 3]), [0; 3]);
    }
}
