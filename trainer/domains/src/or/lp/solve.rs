//! Solves a program with microlp, within limits.

use super::{Lp, Relation, Row, Terms};
use microlp::{ComparisonOp, Error, OptimizationDirection, Problem, SolutionStatus, SolveOptions, SolveOutcome};
use std::{collections::HashMap, panic, time::Duration};

const MAX_VARIABLES: usize = 5_000;
const MAX_ROWS: usize = 10_000;
const MAX_MAGNITUDE: f64 = 1e15;
const MAX_NODES: u64 = 50_000;
pub(crate) const MAX_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub(crate) struct Optimum {
    pub value: f64,
    pub point: Terms,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Unsolved {
    #[error("the model is infeasible")]
    Infeasible,
    #[error("the model is unbounded")]
    Unbounded,
    #[error("the model {0}")]
    Malformed(String),
    #[error("the solver gave up: {0}")]
    Undecided(String),
    /// This says nothing about the model.
    #[error("CBC could not be run: {0}")]
    NoSolver(String),
}

impl Row {
    fn holds_at(&self, point: &Terms) -> bool {
        let products = || self.terms.iter().filter_map(|(name, factor)| Some(factor * point.get(name)?));
        let (excess, allowed) =
            (products().sum::<f64>() - self.bound, 1e-6 + 1e-8 * products().map(f64::abs).sum::<f64>());
        (self.relation == Relation::AtLeast || excess <= allowed)
            && (self.relation == Relation::AtMost || excess >= -allowed)
    }
}

impl Lp {
    fn problem(&self) -> Result<(Problem, Vec<microlp::Variable>), String> {
        if !(1..=MAX_VARIABLES).contains(&self.variables.len()) || self.rows.len() > MAX_ROWS {
            return Err(format!("must have 1 to {MAX_VARIABLES} variables and at most {MAX_ROWS} constraints"));
        }
        let numbers = self.rows.iter().flat_map(|row| row.terms.values().chain([&row.bound]));
        if !numbers.chain(self.objective.values()).chain([&self.constant]).all(|number| number.abs() <= MAX_MAGNITUDE) {
            return Err(format!("has a number beyond {MAX_MAGNITUDE:e}"));
        }
        let mut problem =
            Problem::new(if self.maximise { OptimizationDirection::Maximize } else { OptimizationDirection::Minimize });
        let (mut columns, mut by_name) = (Vec::new(), HashMap::new());
        for variable in &self.variables {
            let cost = self.objective.get(&variable.name).copied().unwrap_or(0.0);
            let range = (variable.lower.unwrap_or(f64::NEG_INFINITY), variable.upper.unwrap_or(f64::INFINITY));
            let column =
                if variable.integer { problem.add_integer_var(cost, range) } else { problem.add_var(cost, range) };
            columns.push(column);
            if by_name.insert(&variable.name, column).is_some() {
                return Err(format!("has two variables named {}", variable.name));
            }
        }
        for row in &self.rows {
            let terms: Option<Vec<_>> =
                row.terms.iter().map(|(name, factor)| Some((*by_name.get(name)?, *factor))).collect();
            let comparison = match row.relation {
                Relation::AtMost => ComparisonOp::Le,
                Relation::AtLeast => ComparisonOp::Ge,
                Relation::Equal => ComparisonOp::Eq,
            };
            problem.add_constraint(terms.ok_or("uses a variable that it does not declare")?, comparison, row.bound);
        }
        Ok((problem, columns))
    }

    pub fn solve(&self) -> Result<Optimum, Unsolved> {
        // A language model wrote the input, so even a panic in the solver must not end the run.
        panic::catch_unwind(|| {
            // Under a big M, a variable that is almost 0 opens what it should close. Rounding shows that.
            let optimum = self.solve_within(1e-6)?;
            self.checked(optimum).or_else(|_| self.checked(self.solve_within(0.0)?))
        })
        .unwrap_or_else(|_| Err(Unsolved::Undecided("it failed".into())))
    }

    fn solve_within(&self, integer_tolerance: f64) -> Result<Optimum, Unsolved> {
        let (problem, columns) = self.problem().map_err(Unsolved::Malformed)?;
        let mut options = SolveOptions::default();
        (options.node_limit, options.time_limit, options.int_tol) =
            (Some(MAX_NODES), Some(MAX_TIME), integer_tolerance);
        let solution = match problem.solve_with(options) {
            Ok(SolveOutcome::Solution(solution)) if solution.status() == SolutionStatus::Optimal => solution,
            Ok(_) => return Err(Unsolved::Undecided("it reached its limit of nodes or time".into())),
            Err(Error::Infeasible) => return Err(Unsolved::Infeasible),
            Err(Error::Unbounded) => return Err(Unsolved::Unbounded),
            Err(error) => return Err(Unsolved::Undecided(error.to_string())),
        };
        let values = self.variables.iter().zip(columns);
        self.optimum_at(values.map(|(variable, column)| (variable.name.clone(), solution.var_value(column))).collect())
    }

    pub(super) fn checked(&self, optimum: Optimum) -> Result<Optimum, Unsolved> {
        let holds = self.rows.iter().all(|row| row.holds_at(&optimum.point));
        if holds { Ok(optimum) } else { Err(Unsolved::Undecided("its solution breaks a constraint".into())) }
    }

    /// Rounds the whole variables of a solver's `point`.
    pub(super) fn optimum_at(&self, mut point: Terms) -> Result<Optimum, Unsolved> {
        for variable in self.variables.iter().filter(|variable| variable.integer) {
            point.entry(variable.name.clone()).and_modify(|value| *value = value.round());
        }
        let value = point.iter().filter_map(|(name, value)| Some(value * self.objective.get(name)?)).sum::<f64>()
            + self.constant;
        if value.is_finite() { Ok(Optimum { value, point }) } else { Err(Unsolved::Unbounded) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_big_m_does_not_waive_a_fixed_charge() {
        for m in ["1e3", "1e7", "1e9", "1e12"] {
            let text = format!("min: x + 3w + 10y + 50z; x + w >= 8; x <= {m}y; w <= {m}z; bin y, z;");
            assert_eq!(Lp::parse(&text).unwrap().solve().unwrap().value, 18.0, "{m}");
        }
    }
}
