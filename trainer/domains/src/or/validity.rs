//! The rules that make an added constraint a valid question, apart from how hard it is.

use super::{
    families::Problem,
    legend,
    lp::{Lp, Mismatch, Optimum, same_value},
    readings,
};
use crate::Rejection;

patterns! { NUMBER = r"\b[0-9]+(,[0-9]{3})*(\.[0-9]+)?"; }

pub(super) fn numbers(text: &str) -> impl Iterator<Item = f64> {
    NUMBER.find_iter(text).filter_map(|number| number.as_str().replace(',', "").parse().ok())
}

/// Whether `label`, which may have been rounded, stands for `value`: within 1e-4 of it, or within its last
/// decimal place, counting at least two.
pub(super) fn matches_label(value: f64, label: f64) -> bool {
    let decimals = label.to_string().split_once('.').map_or(0, |(_, digits)| digits.len());
    (value - label).abs() <= 1e-4 * label.abs() || (value - label).abs() < 10f64.powi(-(decimals.max(2) as i32))
}

impl From<Mismatch> for Rejection {
    fn from(mismatch: Mismatch) -> Self {
        match mismatch {
            Mismatch::Differs(why) => Self::Invalid(why),
            Mismatch::Undecided(why) => Self::Invalid(format!("the solver gave up: {why}")),
        }
    }
}

fn first_broken(rules: &[(bool, &str)]) -> Result<(), Rejection> {
    rules.iter().find(|(broken, _)| *broken).map_or(Ok(()), |(_, why)| Err(Rejection::Invalid(why.to_string())))
}

pub(super) fn check_paragraph(paragraph: &str) -> Result<(), Rejection> {
    const CODE: [&str; 7] = ["LpVariable", "LpProblem", "lpSum", "+=", "max:", "min:", "```"];
    first_broken(&[
        (!paragraph.contains(char::is_alphabetic), "it has no paragraph"),
        (CODE.iter().any(|code| paragraph.contains(code)), "the paragraph holds code"),
    ])
}

/// `paragraph` and `model` are meant to add one condition to `problem`.
pub(super) fn check(paragraph: &str, (model, optimum): &(Lp, Optimum), problem: &Problem) -> Result<(), Rejection> {
    let base = &problem.model;
    model.only_adds_to(base)?;
    check_paragraph(paragraph)?;
    let mut added_rows = model.rows.iter().filter(|row| !base.rows.contains(row));
    let bounds_objective = added_rows.any(|row| row.limits_objective(model) || row.limits_objective(base));
    let all_zero = base.variables.iter().all(|v| optimum.point.get(&v.name).is_none_or(|x| same_value(*x, 0.0)));
    first_broken(&[
        (matches_label(optimum.value, problem.optimum.value), "it does not change the optimum"),
        (bounds_objective, "it bounds the objective itself"),
        (all_zero, "it forces everything to zero"),
        (numbers(paragraph).any(|number| matches_label(optimum.value.abs(), number)), "it gives away the answer"),
    ])?;
    if problem.is_given
        && let Some(name) = legend::unknown_name(paragraph, &problem.text, base)
    {
        return Err(Rejection::Invalid(format!("it speaks of {name}, which the problem does not name")));
    }
    readings::check(problem, model, optimum.value)
}
