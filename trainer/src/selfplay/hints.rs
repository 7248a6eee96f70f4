//! Fades a built-in domain's ideas as the Scaffolder comes to write valid questions without them.

use super::turn::{QuestionRecord, Turn};
use crate::support::statistics::fraction_true;
use serde::{Deserialize, Serialize};

/// So many contexts always go without, or nothing would show that the Scaffolder can.
const LEAST_UNAIDED: f64 = 0.125;
/// How far one group moves the estimate.
const STEP: f64 = 0.1;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Hints {
    /// The recent share of valid questions among those that were written without an idea.
    unaided_validity: f64,
}

impl Hints {
    /// Of the contexts.
    pub fn unaided_share(&self) -> f64 {
        self.unaided_validity.max(LEAST_UNAIDED)
    }

    /// Takes a Scaffolder's turn. The Learner's stops at a valid question, and so overstates their share.
    pub fn observe(&mut self, turn: &Turn) {
        for group in turn.groups.iter().filter(|group| group.is_unaided) {
            if let Some(validity) = fraction_true(group.questions.iter().filter_map(QuestionRecord::is_valid)) {
                self.observe_group(validity);
            }
        }
    }

    fn observe_group(&mut self, validity: f64) {
        self.unaided_validity += STEP * (validity - self.unaided_validity);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ideas_fade_with_valid_questions_and_return_without_them() {
        let mut hints = Hints::default();
        let mut share_after = |validity| {
            (0..60).for_each(|_| hints.observe_group(validity));
            (hints.unaided_share() * 100.0).round()
        };
        assert_eq!([0.0, 0.5, 1.0, 0.0].map(&mut share_after), [13.0, 50.0, 100.0, 13.0]);
    }
}
