//! The audit by restatement. The auditor never sees the program. It turns the paragraph into a test of a plan and an
//! extra cost, and those must agree with the program on plans at the edges of what that allows.
//!
//! Testing a plan needs no helper variables, so the auditor can pass conditions that it could not model itself.

use super::{
    OperationsResearch,
    lp::{Lp, MAX_TIME, Relation, Row, Terms, Unsolved, Variable, same_value},
    prompts::marked::{ALLOWED, EXTRA_COST},
};
use crate::{Checked, Rejection, parts::labelled_line, sandbox::Ending};
use anyhow::Result;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;
use std::time::Instant;

/// Objectives, besides the problem's own, whose best plans are tried.
const RANDOM_OBJECTIVES: usize = 4;
/// Added limits that an audit can try. A program with more does not pass.
const MAX_ADDED_LIMITS: usize = 32;

/// A base model, and a program that only adds to it.
#[derive(Clone, Debug)]
pub(super) struct Extension {
    pub base: Lp,
    pub program: Lp,
}

/// All the solves of one audit share the time that one model may take.
fn check_time(started: Instant) -> Result<(), Unsolved> {
    if started.elapsed() < MAX_TIME { Ok(()) } else { Err(Unsolved::Undecided("the audit used up its time".into())) }
}

/// By how much a row's bound is loosened: to show in a continuous variable, in the bound itself, and in a whole variable.
fn slacks(row: &Row) -> [f64; 3] {
    let unit = row.terms.values().map(|factor| factor.abs()).fold(f64::INFINITY, f64::min);
    [0.05 * unit, 1.0, unit]
}

impl Extension {
    /// The program's rows and bounds: those that it adds on the base's variables, and the others.
    fn added_and_other_limits(&self) -> (Vec<Row>, Vec<Row>) {
        let kept = self.base.limits();
        let is_on_base = |row: &Row| row.terms.keys().any(|name| self.base.variable(name).is_some());
        self.program.limits().into_iter().partition(|row| is_on_base(row) && !kept.contains(row))
    }

    /// The program, with the added limits on one set of variables loosened. Words that ask for less allow some plan of
    /// one of these. Limits on the same variables go together, or a limit that is stated twice would never give way.
    fn loosened(&self) -> Vec<Lp> {
        let (added, others) = self.added_and_other_limits();
        // A bound that the program has tightened is among the added limits, so the variable itself gets the base's.
        let as_in_base = |variable: &Variable| self.base.variable(&variable.name).unwrap_or(variable).clone();
        let variables: Vec<_> = self.program.variables.iter().map(as_in_base).collect();

        let mut models = Vec::new();
        for chosen in &added {
            for (size, equality_direction) in (0..3).flat_map(|size| [(size, 1.0), (size, -1.0)]) {
                let mut rows = added.clone();
                for row in rows.iter_mut().filter(|row| row.terms.keys().eq(chosen.terms.keys())) {
                    row.bound += slacks(row)[size]
                        * match row.relation {
                            Relation::AtMost => 1.0,
                            Relation::AtLeast => -1.0,
                            Relation::Equal => equality_direction,
                        };
                }
                rows.extend(others.iter().chain(&self.base.rows).cloned());
                let model = Lp { rows, variables: variables.clone(), ..self.program.clone() };
                if !models.contains(&model) {
                    models.push(model);
                }
            }
        }
        models
    }

    /// Plans that the base allows, as values of its variables.
    fn telling_plans(&self, started: Instant) -> Result<Vec<Terms>, Unsolved> {
        let mut models = self.loosened();
        let mut random = ChaCha8Rng::seed_from_u64(0);
        for model in [&self.base, &self.program] {
            models.push(model.clone());
            for _ in 0..RANDOM_OBJECTIVES {
                let mut repriced = model.clone();
                for (name, price) in &self.base.objective {
                    repriced.objective.insert(name.clone(), price * random.random_range(0.1..2.0));
                }
                models.push(repriced);
            }
        }
        let mut plans = Vec::new();
        for mut plan in models.iter().filter_map(|model| Some(model.solve().ok()?.point)) {
            check_time(started)?;
            plan.retain(|name, _| self.base.variable(name).is_some());
            if !plans.contains(&plan) {
                plans.push(plan);
            }
        }
        Ok(plans)
    }

    /// By the program. `None` if that forbids the plan.
    fn extra_cost(&self, plan: &Terms) -> Result<Option<f64>, Unsolved> {
        let mut fixed = self.program.clone();
        fixed.rows.extend(plan.iter().map(|(name, value)| Row::new([(name, 1.0)], Relation::Equal, *value)));
        let price = |name| self.base.objective.get(name).copied().unwrap_or(0.0);
        let base_value = self.base.constant + plan.iter().map(|(name, value)| price(name) * value).sum::<f64>();
        match fixed.solve() {
            Ok(optimum) => Ok(Some((optimum.value - base_value) * self.base.cost_sign())),
            Err(Unsolved::Infeasible) => Ok(None),
            Err(unsolved) => Err(unsolved),
        }
    }

    /// Fails at the first plan on which the auditor and the program differ.
    fn compare(&self, plans: &[Terms], restated: &[Option<f64>], started: Instant) -> Result<(), Rejection> {
        for (plan, restated) in plans.iter().zip(restated) {
            check_time(started)?;
            let difference = match (self.extra_cost(plan)?, restated) {
                (Some(_), None) => "the program allows, and the words forbid,",
                (None, Some(_)) => "the words allow, and the program forbids,",
                (Some(cost), Some(restated)) if (cost - restated).abs() > 1e-4 * (1.0 + cost.abs()) => {
                    "the words and the program differ on the cost of"
                }
                _ => continue,
            };
            let used = plan.iter().filter(|(_, value)| !same_value(**value, 0.0));
            let used: Vec<_> =
                used.map(|(name, value)| format!("{name} = {}", (value * 100.0).round() / 100.0)).collect();
            return Err(Rejection::Invalid(format!(
                "as the auditor reads it, {difference} the plan ({})",
                used.join(", ")
            )));
        }
        Ok(())
    }
}

impl OperationsResearch {
    pub(super) fn compare_restatement(&self, extension: &Extension, reply: &str) -> Result<Checked<()>> {
        let unusable = |why: &str| Rejection::Invalid(format!("the auditor cannot restate it: {why}"));
        let Some(allowed) = labelled_line(reply, ALLOWED) else { return Ok(Err(unusable("it gives no test"))) };
        let extra_cost = labelled_line(reply, EXTRA_COST).unwrap_or("0");
        if extension.added_and_other_limits().0.len() > MAX_ADDED_LIMITS {
            return Ok(Err(Rejection::Invalid(format!(
                "it adds more than {MAX_ADDED_LIMITS} limits, too many to audit"
            ))));
        }
        let quoting = |rejection| match rejection {
            Rejection::Invalid(why) => {
                Rejection::Invalid(format!("{why}. It reads: {allowed}; extra cost {extra_cost}"))
            }
            unscored => unscored,
        };
        let started = Instant::now();
        let plans = match extension.telling_plans(started) {
            Ok(plans) => plans,
            Err(unsolved) => return Ok(Err(unsolved.into())),
        };
        let call = format!("extra_costs({}, {}, {})", json!(allowed), json!(extra_cost), json!(plans));
        Ok(match self.sandbox.evaluate_after(include_str!("restatement.py"), &call)? {
            Ok(costs) => match serde_json::from_value::<Vec<Option<f64>>>(costs) {
                Ok(costs) if costs.len() == plans.len() => extension.compare(&plans, &costs, started).map_err(quoting),
                _ => Err(unusable("its costs are no numbers")),
            },
            Err(Ending::Failed(why)) => Err(quoting(unusable(&why))),
            Err(_) => Err(Rejection::Unscored("the auditor's restatement could not be run".into())),
        })
    }
}
