//! Scores replies against published labels, by the rules that the field uses.

use super::{Format, lp::Unsolved, program::execute, reply::code_of, validity::matches_label};
use crate::{Grade, Rejection, data::Label, sandbox::Sandbox};
use anyhow::Result;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rule {
    Mamo,
    Orlm,
    Strict,
}

impl Rule {
    pub const ALL: [(&str, Self); 3] = [("mamo", Self::Mamo), ("orlm", Self::Orlm), ("strict", Self::Strict)];

    fn accepts(self, value: f64, label: f64) -> bool {
        match self {
            Self::Mamo => matches_label(value, label),
            // Halves go to the even number, as in Python.
            Self::Orlm => {
                let (value, label) = (value.round_ties_even(), label.round_ties_even());
                value == label || ((value - label) / label).abs() <= 0.05
            }
            Self::Strict => (value - label).abs() / (label.abs() + 1.0) < 1e-6,
        }
    }
}

/// What came of a reply's code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Execution {
    Optimum(f64),
    /// It ran, and its model is infeasible or unbounded.
    NoOptimum(String),
    Failed(String),
    Unscored(String),
}

impl From<Grade> for Execution {
    fn from(grade: Grade) -> Self {
        match (grade.value, grade.score) {
            (Some(optimum), _) => Self::Optimum(optimum),
            (None, None) => Self::Unscored(grade.reason),
            (None, Some(_)) if grade.malformed => Self::Failed(grade.reason),
            (None, Some(_)) => Self::NoOptimum(grade.reason),
        }
    }
}

impl Execution {
    /// A reply earns 1 if its code runs. Its optimum is compared with the label later, under each rule.
    pub fn grade(reply: &str, format: Format, sandbox: &Sandbox) -> Result<Grade> {
        let rejection = match execute(&code_of(reply, format), format, sandbox)? {
            Ok(Ok((_, optimum))) => {
                return Ok(Grade { value: Some(optimum.value), ..Grade::new(Some(1.0), "it runs") });
            }
            Ok(Err(none @ (Unsolved::Infeasible | Unsolved::Unbounded))) => {
                return Ok(Grade::new(Some(1.0), none.to_string()));
            }
            Ok(Err(unsolved)) => unsolved.into(),
            Err(rejection) => rejection,
        };
        Ok(match rejection {
            Rejection::Invalid(why) => Grade { malformed: true, ..Grade::new(Some(0.0), why) },
            Rejection::Unscored(why) => Grade::new(None, why),
        })
    }

    /// `None` if it is unscored.
    pub fn executed(&self) -> Option<bool> {
        (!matches!(self, Self::Unscored(_))).then_some(!matches!(self, Self::Failed(_)))
    }

    /// `None` if it is unscored or has no label.
    pub fn correct(&self, label: Option<Label>, rule: Rule) -> Option<bool> {
        match (self, label?) {
            (Self::Unscored(_), _) => None,
            (Self::Optimum(value), Label::Optimum(label)) => Some(rule.accepts(*value, label)),
            (Self::NoOptimum(_), Label::NoOptimum) => Some(true),
            _ => Some(false),
        }
    }

    pub fn reason(&self, label: Option<Label>, rule: Rule) -> String {
        let found = match self {
            Self::Failed(why) | Self::Unscored(why) => return why.clone(),
            _ if self.correct(label, rule) == Some(true) => return "correct".into(),
            Self::Optimum(value) => format!("its optimum is {value}"),
            Self::NoOptimum(why) => why.clone(),
        };
        match label {
            None => format!("{found}, and there is no label"),
            Some(Label::NoOptimum) => format!("{found}, and the label says that there is none"),
            Some(Label::Optimum(label)) => format!("{found}, and the label is {label}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_three_rules_differ_where_they_should() {
        for (value, label, expected) in [
            (10.3333, 10.33, [true, true, false]),
            (104.0, 100.0, [false, true, false]),
            (106.0, 100.0, [false, false, false]),
            (0.1, 0.4, [false, true, false]),
            (1.0, 0.0, [false, false, false]),
            (2.5, 2.0, [false, true, false]),
            (1e-9, 0.0, [true, true, true]),
            (100_005.0, 1e5, [true, true, false]),
            (-7.0, 7.0, [false, false, false]),
            (f64::NAN, 7.0, [false, false, false]),
        ] {
            assert_eq!(Rule::ALL.map(|(_, rule)| rule.accepts(value, label)), expected, "{value} against {label}");
        }
    }
}
