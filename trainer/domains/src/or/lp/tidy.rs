//! Brings anyone's program into the form that write.rs takes, with the same feasible region.

use super::{Lp, Relation, Row, Terms, Variable};
use std::collections::BTreeMap;

impl Lp {
    /// A variable that `names` lacks keeps its own.
    pub fn renamed(&self, names: &BTreeMap<String, String>) -> Self {
        let name = |old: &String| names.get(old).unwrap_or(old).clone();
        let terms = |terms: &Terms| terms.iter().map(|(old, factor)| (name(old), *factor)).collect();
        Self {
            objective: terms(&self.objective),
            variables: self.variables.iter().map(|v| Variable { name: name(&v.name), ..v.clone() }).collect(),
            rows: self.rows.iter().map(|row| Row { terms: terms(&row.terms), ..*row }).collect(),
            ..*self
        }
    }

    /// Each bound becomes a row, unless it is a lower one of 0 or a binary variable's.
    pub fn with_bounds_as_rows(mut self) -> Self {
        self.rows.retain(|row| !row.terms.is_empty());
        for variable in self.variables.iter_mut().filter(|variable| !variable.is_binary()) {
            let bound = |relation, limit| Row::new([(&variable.name, 1.0)], relation, limit);
            self.rows.extend(variable.lower.filter(|lower| *lower != 0.0).map(|lower| bound(Relation::AtLeast, lower)));
            self.rows.extend(variable.upper.take().map(|upper| bound(Relation::AtMost, upper)));
            variable.lower = variable.lower.filter(|lower| *lower >= 0.0).and(Some(0.0));
        }
        self
    }

    /// Binary variables stay as they are.
    pub fn with_all_variables(&self, whole: bool) -> Self {
        let mut lp = self.clone();
        for variable in lp.variables.iter_mut().filter(|variable| !variable.is_binary()) {
            variable.integer = whole;
        }
        lp
    }
}
