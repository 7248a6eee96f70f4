//! What programs came to, so that an equal one is not run again.

use super::program::Solved;
use crate::Rejection;
use anyhow::Result;
use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
};

/// When it is full, it starts again.
const CAPACITY: usize = 4096;
/// Variables and coefficients. A larger model is not worth its memory.
const LARGEST_MODEL: usize = 1000;

#[derive(Default)]
pub(super) struct Verdicts(Mutex<HashMap<String, Solved>>);

impl Verdicts {
    /// A passing fault is not remembered.
    pub fn of(&self, code: &str, run: impl FnOnce() -> Result<Solved>) -> Result<Solved> {
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(solved) = known().get(code) {
            return Ok(solved.clone());
        }
        let solved = run()?;
        let worth_keeping = match &solved {
            Ok((model, _)) => {
                model.variables.len() + model.rows.iter().map(|row| row.terms.len()).sum::<usize>() <= LARGEST_MODEL
            }
            Err(rejection) => matches!(rejection, Rejection::Invalid(_)),
        };
        if worth_keeping {
            let mut known = known();
            if known.len() >= CAPACITY {
                known.clear();
            }
            known.insert(code.into(), solved.clone());
        }
        Ok(solved)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_runs_again_only_after_a_passing_fault() {
        let verdicts = Verdicts::default();
        let of = |code, outcome: Rejection| verdicts.of(code, || Ok(Err(outcome))).unwrap().unwrap_err();
        let [busy, first, second] =
            [Rejection::Unscored("busy".into()), Rejection::Invalid("a".into()), Rejection::Invalid("b".into())];
        assert_eq!(of("x", busy.clone()), busy);
        assert_eq!(of("x", first.clone()), first);
        assert_eq!(of("x", second.clone()), first);
        assert_eq!(of("y", second.clone()), second);
    }
}
