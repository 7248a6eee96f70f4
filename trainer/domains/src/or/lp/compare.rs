//! Whether two programs are the same model, and whether one only adds to another.

use super::{Lp, Relation, Row, Terms, Unsolved, Variable};
use rand::{Rng, SeedableRng};
use std::collections::BTreeMap;

/// Objectives tried where programs can be compared only by their optima.
const RANDOM_PROBES: usize = 8;

pub(crate) fn same_value(a: f64, b: f64) -> bool {
    (a - b).abs() <= 1e-6 * (1.0 + b.abs())
}

#[derive(Debug, PartialEq)]
pub(crate) enum Mismatch {
    Differs(String),
    Undecided(String),
}

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), Mismatch> {
    if holds { Ok(()) } else { Err(Mismatch::Differs(otherwise())) }
}

impl Row {
    /// Whether the row's terms in the variables of `lp` are a multiple of its objective, within 1%.
    pub fn limits_objective(&self, lp: &Lp) -> bool {
        let own = || self.terms.iter().filter(|(name, _)| lp.variable(name).is_some());
        let ratios: Vec<f64> = own().zip(lp.objective.values()).map(|((_, factor), price)| factor / price).collect();
        own().map(|(name, _)| name).eq(lp.objective.keys())
            && ratios.len() > 1
            && ratios.iter().all(|ratio| (ratio / ratios[0] - 1.0).abs() < 0.01)
    }
}

impl Lp {
    /// The optimum under another objective; `None` if there is none.
    fn best(&self, maximise: bool, objective: Terms) -> Result<Option<f64>, Mismatch> {
        match (Self { maximise, objective, constant: 0.0, ..self.clone() }).solve() {
            Ok(optimum) => Ok(Some(optimum.value)),
            Err(Unsolved::Undecided(why)) => Err(Mismatch::Undecided(why)),
            Err(_) => Ok(None),
        }
    }

    /// The rows, and the variables' bounds as rows.
    pub fn limits(&self) -> Vec<Row> {
        let bounds = self.variables.iter().flat_map(|variable| {
            let bounds = [(Relation::AtLeast, variable.lower), (Relation::AtMost, variable.upper)];
            bounds.into_iter().filter_map(|(relation, bound)| Some(Row::new([(&variable.name, 1.0)], relation, bound?)))
        });
        self.rows.iter().cloned().chain(bounds).collect()
    }

    /// Whether every feasible point of this program meets those limits of `other` that use `names` alone.
    fn implies(&self, other: &Self, names: &[Variable]) -> Result<bool, Mismatch> {
        let (own, mut theirs) = (self.limits(), other.limits());
        theirs.retain(|row| !own.contains(row) && row.terms.keys().all(|name| names.iter().any(|v| v.name == *name)));
        for row in theirs {
            for (maximise, skip) in [(true, Relation::AtLeast), (false, Relation::AtMost)] {
                let within = |best: f64| same_value(best, row.bound) || (best < row.bound) == maximise;
                if row.relation != skip && !self.best(maximise, row.terms.clone())?.is_some_and(within) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn keeps_variables(&self, named: &[Variable]) -> Result<(), Mismatch> {
        for Variable { name, integer, .. } in named {
            let own = self.variable(name).ok_or_else(|| Mismatch::Differs(format!("variable {name} is missing")))?;
            require(own.integer == *integer, || {
                format!("{name} must be {}", if *integer { "integer" } else { "continuous" })
            })?;
        }
        Ok(())
    }

    /// This model with the `named` variables of `truth`, if their names or their prices tell which is which.
    pub fn with_names_of(&self, truth: &Self, named: &[Variable]) -> Option<Self> {
        let price = |lp: &Self, variable: &Variable| lp.objective.get(&variable.name).copied().unwrap_or(0.0);
        let plain = |variable: &Variable| variable.name.replace('_', "").to_lowercase();
        let matched_by = |is_same: &dyn Fn(&Variable, &Variable) -> bool| {
            let mut names = BTreeMap::new();
            for theirs in named {
                let [own] = self.variables.iter().filter(|own| is_same(own, theirs)).collect::<Vec<_>>()[..] else {
                    return None;
                };
                names.insert(own.name.clone(), theirs.name.clone());
            }
            (names.len() == named.len()).then_some(names)
        };
        // Where the problem needs helper variables, one may carry the price of the one that it is a part of.
        let has_helpers = truth.variables.len() > named.len();
        let by_price = matched_by(&|own, theirs| !has_helpers && same_value(price(self, own), price(truth, theirs)));
        let names = by_price.or_else(|| matched_by(&|own, theirs| plain(own) == plain(theirs)))?;
        Some(self.renamed(&names))
    }

    /// Requires the same objective and feasible region over the variables that the question names.
    ///
    /// That is decided exactly, except where either program has helper variables of its own. Then the two must
    /// also agree on the optimum under several reweightings of the objective.
    pub fn same_model(&self, truth: &Self, named: &[Variable]) -> Result<(), Mismatch> {
        self.keeps_variables(named)?;
        require(self.maximise == truth.maximise, || "the objective has the wrong direction".into())?;
        let has_helpers = self.variables.len() > named.len() || truth.variables.len() > named.len();
        let factor = |lp: &Self, name: &String| lp.objective.get(name).copied().unwrap_or(0.0);
        let same_factors = named.iter().all(|v| same_value(factor(self, &v.name), factor(truth, &v.name)));
        require(has_helpers || (same_factors && same_value(self.constant, truth.constant)), || {
            "the objective differs".into()
        })?;
        require(self.implies(truth, named)?, || "it allows a plan that the problem forbids".into())?;
        require(truth.implies(self, named)?, || "it forbids a plan that the problem allows".into())?;
        // First a heavy cost on each variable in turn, which drives it to its least; then random prices.
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(0);
        for probe in (0..named.len() + RANDOM_PROBES).filter(|_| has_helpers) {
            let shift = |(index, variable): (usize, &Variable)| match index == probe {
                true => truth.cost_sign() * 100.0 * factor(truth, &variable.name).abs(),
                false => factor(truth, &variable.name) * random.random_range(-0.7..2.0),
            };
            let shifts: Vec<f64> = named.iter().enumerate().map(shift).collect();
            let best = |lp: &Self| {
                let mut objective = lp.objective.clone();
                named.iter().zip(&shifts).for_each(|(v, shift)| *objective.entry(v.name.clone()).or_default() += shift);
                Ok(lp.best(lp.maximise, objective)?.map(|value| value + lp.constant))
            };
            let agree = best(self)?.zip(best(truth)?).is_some_and(|(own, true_value)| same_value(own, true_value));
            require(agree, || "its optimum is right only for these prices".into())?;
        }
        Ok(())
    }

    /// Requires that this program is `base` with nothing but variables, constraints and cost terms added.
    pub fn only_adds_to(&self, base: &Self) -> Result<(), Mismatch> {
        self.keeps_variables(&base.variables)?;
        require(self.implies(base, &base.variables)?, || "it loosens the base problem".into())?;
        let no_gain = self.variables.iter().all(|variable| {
            let [new, old] = [self, base].map(|lp| lp.objective.get(&variable.name).copied().unwrap_or(0.0));
            new == old || ((new - old) * self.cost_sign() > 0.0 && variable.lower.is_some_and(|lower| lower >= 0.0))
        });
        let same_aim = self.maximise == base.maximise && self.constant == base.constant;
        require(same_aim && no_gain, || "it changes the objective by more than adding costs".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn same(answer: &str, truth: &str) -> bool {
        let truth = Lp::parse(truth).unwrap();
        Lp::parse(answer).unwrap().same_model(&truth, &truth.variables[..2]).is_ok()
    }

    #[test]
    fn the_right_optimum_does_not_excuse_a_wrong_model() {
        let truth = "max: 3x + 5y; 2x + 8y <= 35; x <= 4; int x, y;";
        assert!(same("max: 5y + 3x; 8 >= 2x; x + 4y <= 17; y <= 100; int y, x;", truth));
        for wrong in [
            "max: 3x + 5y; 2x + 8y <= 35; x = 4; int x, y;",
            "max: 3x + 5y; 2x + 8y <= 35; x <= 4; y <= 3; int x, y;",
            "max: 3x + 5y; 2x + 8y <= 35; x <= 4; int y;",
            "max: 6x + y; 2x + 8y <= 35; x <= 4; int x, y;",
            "max: z; z <= 27;",
        ] {
            assert_eq!(Lp::parse(wrong).unwrap().solve().unwrap().value, 27.0, "{wrong}");
            assert!(!same(wrong, truth), "{wrong}");
        }
    }

    #[test]
    fn helper_variables_may_have_any_name_and_any_large_enough_bound() {
        let truth = "max: 3x + 5y; 2x + 8y <= 36; x <= 1000z; y >= 2z; bin z;";
        assert!(same("max: 3x + 5y; 2x + 8y <= 36; x <= 50on; y >= 2on; bin on;", truth));
        assert!(!same("max: 3x + 5y; 2x + 8y <= 36; x <= 10; t = 1;", truth));
        assert!(!same("max: 3x + 5y; 2x + 8y <= 36; x <= 50on; y >= on; bin on;", truth));
    }
}
