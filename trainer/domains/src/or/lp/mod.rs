//! Linear programs with integer variables: the one form that LP text, PuLP programs and the generator all come to.

mod cbc;
mod compare;
mod parse;
mod solve;
mod tidy;
mod write;

pub(crate) use compare::{Mismatch, same_value};
pub(crate) use solve::{MAX_TIME, Optimum, Unsolved};

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// How a model is written.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    Lp,
    Python,
}

/// Coefficients by variable name.
pub(crate) type Terms = BTreeMap<String, f64>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Relation {
    AtMost,
    AtLeast,
    Equal,
}

impl Relation {
    pub fn flipped(self) -> Self {
        match self {
            Self::AtMost => Self::AtLeast,
            Self::AtLeast => Self::AtMost,
            Self::Equal => Self::Equal,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Row {
    pub terms: Terms,
    pub relation: Relation,
    pub bound: f64,
}

impl Row {
    pub fn new<'a>(terms: impl IntoIterator<Item = (&'a String, f64)>, relation: Relation, bound: f64) -> Self {
        Self { terms: terms.into_iter().map(|(name, factor)| (name.clone(), factor)).collect(), relation, bound }
    }

    pub fn negated(&self) -> Self {
        Self::new(self.terms.iter().map(|(name, factor)| (name, -factor)), self.relation.flipped(), 0.0 - self.bound)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Variable {
    pub name: String,
    pub lower: Option<f64>,
    pub upper: Option<f64>,
    pub integer: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Values {
    Continuous,
    Integer,
    Binary,
}

impl Variable {
    /// Never negative.
    pub fn new(name: &str, values: Values) -> Self {
        Self {
            name: name.into(),
            lower: Some(0.0),
            upper: (values == Values::Binary).then_some(1.0),
            integer: values != Values::Continuous,
        }
    }

    pub fn is_binary(&self) -> bool {
        *self == Self::new(&self.name, Values::Binary)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lp {
    pub maximise: bool,
    pub objective: Terms,
    pub constant: f64,
    pub variables: Vec<Variable>,
    pub rows: Vec<Row>,
}

impl Lp {
    pub fn variable(&self, name: &str) -> Option<&Variable> {
        self.variables.iter().find(|variable| variable.name == name)
    }

    /// The change in the objective that a cost of 1 makes.
    pub fn cost_sign(&self) -> f64 {
        if self.maximise { -1.0 } else { 1.0 }
    }
}
