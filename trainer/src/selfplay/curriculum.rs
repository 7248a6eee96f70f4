//! What the Scaffolder is asked for, and what it has lately written. It is saved with the run.

use super::{hints::Hints, history::History, needs::Needs};
use crate::config::Stretch;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Curriculum {
    /// How far generated problems have grown.
    level: usize,
    /// Steps in a row in which they were too easy.
    easy_steps: usize,
    #[serde(default)]
    pub needs: Needs,
    #[serde(default)]
    pub history: History,
    #[serde(default)]
    pub hints: Hints,
}

impl Curriculum {
    pub fn level(&self) -> usize {
        self.level
    }

    /// `None` where problems do not grow, and so may have any size.
    pub fn level_to_draw(&self, settings: &Stretch) -> Option<usize> {
        (settings.grow_after > 0).then_some(self.level)
    }

    /// Takes the mean success rate of a step's questions, and the level at which they were drawn.
    pub fn grow_if_easy(&mut self, settings: &Stretch, p: Option<f64>, drawn_level: usize, top_level: usize) {
        // The rest of a round was drawn before the level rose, and says nothing about the new one.
        if drawn_level < self.level {
            return self.needs.forget_generated_contexts();
        }
        let was_easy = p.is_some_and(|p| p > settings.grow_above);
        self.easy_steps = if was_easy { self.easy_steps + 1 } else { 0 };
        let may_grow = settings.grow_after > 0 && self.level < top_level;
        if may_grow && self.easy_steps >= settings.grow_after {
            self.level += 1;
            self.needs.forget_generated_contexts();
            self.easy_steps = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn levels(grow_after: usize, success_rates: &[f64]) -> Vec<usize> {
        let settings = Stretch { grow_after, grow_above: 0.8, ..crate::config::defaults().unwrap().stretch };
        let mut curriculum = Curriculum::default();
        let level_after = |p: &f64| {
            curriculum.grow_if_easy(&settings, Some(*p), curriculum.level(), 2);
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
