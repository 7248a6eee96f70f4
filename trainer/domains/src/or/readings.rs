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
use std::collections::BTreeMap;

patterns! {
    SAYS_WHOLE = r"(?i)\b(whole[ -](numbers?|units?)|integers?|integral|indivisib\w+)\b";
    /// As in "the nearest whole number", "need not be integers" and "non-integer".
    SAYS_OTHERWISE = r"(?i)\b(nearest|not|non)([ -]+\w+){0,3}?[ -]+(whole|integers?|integral)\b";
    /// Narrower than `SAYS_WHOLE`, since it fails attempts: "a list of integers" describes data, and demands nothing.
    DEMANDS_WHOLE = r"(?i)\b(be|are|being|in|for|only) (an? )?(whole[ -](numbers?|units?)|integers?)\b|\bindivisib";
    /// As in "your answer should be an integer".
    ABOUT_THE_ANSWER = r"(?i)\b(answer|result|round)[^.?!]*";
}

/// Whether the text demands whole numbers, and the model has none.
pub(super) fn ignores_wholeness(text: &str, model: &Lp) -> bool {
    let about_the_plan = ABOUT_THE_ANSWER.replace_all(text, "");
    let is_demanded = DEMANDS_WHOLE.is_match(&SAYS_OTHERWISE.replace_all(&about_the_plan, ""));
    is_demanded && !model.variables.iter().any(|variable| variable.integer)
}

/// `model` with whole and with continuous variables, unless it and the text agree that all are whole.
pub(super) fn by_wholeness(text: &str, model: &Lp) -> Vec<Lp> {
    let says_whole = SAYS_WHOLE.is_match(&SAYS_OTHERWISE.replace_all(text, ""));
    if says_whole && model.variables.iter().all(|variable| variable.integer) {
        return Vec::new();
    }
    let readings = [true, false].map(|whole| model.with_all_variables(whole));
    readings.into_iter().filter(|reading| reading != model).collect()
}

/// For each of their variables, the one of ours with the same words, or else the same name, or else the same place.
fn pairing(own: &Meanings, theirs: &Meanings) -> BTreeMap<String, String> {
    type Alike = fn(&(String, String), &(String, String)) -> bool;
    let rules: [Alike; 3] = [
        |(_, words), (_, other)| words.eq_ignore_ascii_case(other),
        |(name, _), (other, _)| name.eq_ignore_ascii_case(other),
        |_, _| true,
    ];
    let mut pairs = BTreeMap::new();
    let mut unpaired = own.clone();
    for are_alike in rules {
        for meaning in theirs {
            if !pairs.contains_key(&meaning.0)
                && let Some(place) = unpaired.iter().position(|own| are_alike(own, meaning))
            {
                pairs.insert(meaning.0.clone(), unpaired.remove(place).0);
            }
        }
    }
    pairs
}

/// `other` in the variables of `model`, if it has the same ones but differs in its prices or its constraints.
pub(super) fn in_terms_of((model, own): (&Lp, &Meanings), (other, theirs): (&Lp, &Meanings)) -> Option<Lp> {
    let other = other.renamed(&pairing(own, theirs));
    let has_same_variables = other.variables.len() == model.variables.len()
        && model.variables.iter().all(|variable| other.variable(&variable.name).is_some());
    let reading = Lp { variables: model.variables.clone(), ..other };
    (has_same_variables && reading.same_model(model, &model.variables).is_err()).then_some(reading)
}

/// `reading` with all that `program` adds to `base`.
fn extended(reading: &Lp, base: &Lp, program: &Lp) -> Lp {
    let as_in_reading = |variable: &Variable| {
        let integer = reading.variable(&variable.name).unwrap_or(variable).integer;
        Variable { integer, ..variable.clone() }
    };
    let mut extended = Lp { variables: program.variables.iter().map(as_in_reading).collect(), ..reading.clone() };
    extended.rows.extend(program.rows.iter().filter(|row| !base.rows.contains(row)).cloned());
    for (name, price) in &program.objective {
        *extended.objective.entry(name.clone()).or_default() += price - base.objective.get(name).unwrap_or(&0.0);
    }
    extended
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
