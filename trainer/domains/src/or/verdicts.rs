//! What programs came to, so that an equal one is not run again.

use super::program::Solved;
use crate::Rejection;
use anyhow::Result;
use std::{collections::HashMap, sync::Mutex};

/// When it is full, it starts again.
const CAPACITY_BYTES: usize = 32 << 20;
/// Roughly what a row's map takes, and what each name in a map takes beside its letters.
const ROW_BYTES: usize = 400;
const NAME_BYTES: usize = 100;

#[derive(Default)]
pub(super) struct Verdicts(Mutex<Known>);

#[derive(Default)]
struct Known {
    by_code: HashMap<String, Solved>,
    bytes: usize,
}

/// `None` for what another run of the program might not repeat: a passing fault, or a limit on time.
fn lasting_bytes(solved: &Solved) -> Option<usize> {
    match solved {
        Ok((model, _)) => {
            let names = model.rows.iter().flat_map(|row| row.terms.keys()).map(|name| NAME_BYTES + name.len());
            Some(ROW_BYTES * (model.rows.len() + model.variables.len()) + names.sum::<usize>())
        }
        Err(Rejection::Invalid(why)) => (!why.contains("CPU time") && !why.contains("gave up")).then_some(why.len()),
        Err(Rejection::Unscored(_)) => None,
    }
}

impl Verdicts {
    pub fn of(&self, code: &str, run: impl FnOnce() -> Result<Solved>) -> Result<Solved> {
        let known = || crate::sandbox::lock(&self.0);
        if let Some(solved) = known().by_code.get(code) {
            return Ok(solved.clone());
        }
        let solved = run()?;
        if let Some(bytes) = lasting_bytes(&solved).map(|bytes| bytes + code.len()) {
            let mut known = known();
            if known.bytes + bytes > CAPACITY_BYTES {
                *known = Known::default();
            }
            known.bytes += bytes;
            known.by_code.insert(code.into(), solved.clone());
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
