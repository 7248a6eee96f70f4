//! Models of a given problem that its label cannot tell apart.
//!
//! A label checks only what binds at the optimum. A slack constraint may be wrong, and so may the choice of whole
//! numbers. An added condition can bring either to light, so its optimum must be the same in every known reading.

use super::{
    families::Problem,
    legend::Meanings,
    lp::{Lp, Variable, same_value},
};
use crate::Rejection;

patterns! {
    SAYS_WHOLE = r"(?i)\b(whole[ -](numbers?|units?)|integers?|integral|indivisib\w+)\b";
}

/// `model` with whole and with continuous variables, unless it and the text agree that all are whole.
pub(super) fn by_wholeness(text: &str, model: &Lp) -> Vec<Lp> {
    if SAYS_WHOLE.is_match(text) && model.variables.iter().all(|variable| variable.integer) {
        return Vec::new();
    }
    let readings = [true, false].map(|whole| model.with_all_variables(whole));
    readings.into_iter().filter(|reading| reading != model).collect()
}

/// `other` in the variables of `model`, if it has the same ones in the same order but differs in its constraints.
pub(super) fn in_terms_of((model, own): (&Lp, &Meanings), (other, theirs): (&Lp, &Meanings)) -> Option<Lp> {
    let names = theirs.iter().zip(own).map(|((theirs, _), (own, _))| (theirs.clone(), own.clone()));
    let other = other.renamed(&names.collect());
    let has_same_variables = other.variables.len() == model.variables.len()
        && model.variables.iter().all(|variable| other.variable(&variable.name).is_some());
    if !has_same_variables || other.objective != model.objective {
        return None;
    }
    let reading = Lp { rows: other.rows, ..model.clone() };
    reading.same_model(model, &model.variables).is_err().then_some(reading)
}

/// `reading` with all that `program` adds to `base`.
fn extended(reading: &Lp, base: &Lp, program: &Lp) -> Lp {
    let as_in_reading = |variable: &Variable| {
        let integer = reading.variable(&variable.name).unwrap_or(variable).integer;
        Variable { integer, ..variable.clone() }
    };
    let added_rows = program.rows.iter().filter(|row| !base.rows.contains(row));
    Lp {
        variables: program.variables.iter().map(as_in_reading).collect(),
        rows: reading.rows.iter().chain(added_rows).cloned().collect(),
        ..program.clone()
    }
}

pub(super) fn has_optimum(model: &Lp, optimum: f64) -> bool {
    model.solve().is_ok_and(|found| same_value(found.value, optimum))
}

/// `program` adds to the problem's model, and has `optimum`.
pub(super) fn check(problem: &Problem, program: &Lp, optimum: f64) -> Result<(), Rejection> {
    for reading in &problem.other_readings {
        if has_optimum(reading, optimum) || !has_optimum(&extended(reading, &problem.model, program), optimum) {
            return Err(Rejection::Invalid("its optimum depends on how the base problem is read".into()));
        }
    }
    Ok(())
}
