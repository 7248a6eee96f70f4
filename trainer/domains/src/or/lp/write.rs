//! Writes a program as LP text or as PuLP. A variable is binary, or unbounded above and at least 0 or free.

use super::{Lp, Relation, Row, Terms, Variable};
use crate::or::Format;

impl Lp {
    /// Terms in the order of the variables.
    fn write_sum(&self, terms: &Terms, format: Format) -> String {
        let mut text = String::new();
        for (name, factor) in self.variables.iter().filter_map(|variable| terms.get_key_value(&variable.name)) {
            text += match (text.is_empty(), *factor < 0.0) {
                (true, false) => "",
                (true, true) => "-",
                (false, false) => " + ",
                (false, true) => " - ",
            };
            if factor.abs() != 1.0 {
                // `2e1` would be read as a number.
                let is_like_exponent = matches!(name.as_bytes(), [b'e' | b'E', b'0'..=b'9', ..]);
                text +=
                    &format!("{}{}", factor.abs(), if format == Format::Python || is_like_exponent { "*" } else { "" });
            }
            text += name;
        }
        text
    }

    pub fn write_row(&self, row: &Row, format: Format) -> String {
        let symbol = match (row.relation, format) {
            (Relation::AtMost, _) => "<=",
            (Relation::AtLeast, _) => ">=",
            (Relation::Equal, Format::Lp) => "=",
            (Relation::Equal, Format::Python) => "==",
        };
        let positive =
            |row: &Row| -> Terms { row.terms.clone().into_iter().filter(|(_, factor)| *factor > 0.0).collect() };
        let (left, right) = (positive(row), positive(&row.negated()));
        // `x >= 2y` reads better than `x - 2y >= 0`.
        let text = match (self.write_sum(&left, format), self.write_sum(&right, format)) {
            (left, right) if left.is_empty() || right.is_empty() || row.bound < 0.0 => {
                let sum = self.write_sum(&row.terms, format);
                format!("{} {symbol} {}", if sum.is_empty() { "0" } else { &sum }, row.bound)
            }
            (left, right) if row.bound == 0.0 => format!("{left} {symbol} {right}"),
            (left, right) => format!("{left} {symbol} {right} + {}", row.bound),
        };
        // Without a label, a negative limit on one variable would be read as its new lower bound.
        let is_like_bound = row.terms.len() == 1 && row.terms.values().all(|factor| row.bound / factor < 0.0);
        match format {
            Format::Lp if is_like_bound => format!("limit: {text};"),
            Format::Lp => text + ";",
            Format::Python => format!("m += {text}"),
        }
    }

    fn write_variables(variables: &[Variable], format: Format) -> Vec<String> {
        if format == Format::Python {
            let line = |variable: &Variable| {
                let lower = if variable.lower.is_some() { "0" } else { "None" };
                let options = if variable.is_binary() {
                    "cat=\"Binary\"".into()
                } else if variable.integer {
                    format!("{lower}, cat=\"Integer\"")
                } else {
                    lower.into()
                };
                format!("{0} = LpVariable(\"{0}\", {options})", variable.name)
            };
            return variables.iter().map(line).collect();
        }
        let section = |keyword: &str, belongs: fn(&Variable) -> bool| {
            let names: Vec<&str> = variables.iter().filter(|v| belongs(v)).map(|v| &*v.name).collect();
            (!names.is_empty()).then(|| format!("{keyword} {};", names.join(", ")))
        };
        let sections = [
            section("int", |variable| variable.integer && !variable.is_binary()),
            section("bin", Variable::is_binary),
            section("free", |variable| variable.lower.is_none()),
        ];
        sections.into_iter().flatten().collect()
    }

    /// In PuLP the problem is `m`, and is not yet solved.
    pub fn write(&self, format: Format) -> String {
        let mut objective = self.write_sum(&self.objective, format);
        if self.constant != 0.0 {
            objective += &format!(" {} {}", if self.constant < 0.0 { '-' } else { '+' }, self.constant.abs());
        }
        let variables = Self::write_variables(&self.variables, format);
        let rows: Vec<String> = self.rows.iter().map(|row| self.write_row(row, format)).collect();
        match format {
            Format::Lp => {
                [vec![format!("{}: {objective};", if self.maximise { "max" } else { "min" })], rows, variables]
                    .concat()
                    .join(" ")
            }
            Format::Python => {
                let direction = if self.maximise { "Max" } else { "Min" };
                let start = format!("from pulp import *\nm = LpProblem(\"m\", Lp{direction}imize)");
                [vec![start], variables, vec![format!("m += {objective}")], rows].concat().join("\n")
            }
        }
    }

    /// The lines that turn `base`, which this program starts with, into this program.
    /// LP text has one objective, so it can take no added cost term.
    pub fn write_additions(&self, base: &Self, format: Format) -> Option<String> {
        let variables = Self::write_variables(&self.variables[base.variables.len()..], format);
        let mut rows: Vec<String> =
            self.rows[base.rows.len()..].iter().map(|row| self.write_row(row, format)).collect();
        let costs: Terms =
            self.objective.clone().into_iter().filter(|(name, _)| !base.objective.contains_key(name)).collect();
        if format == Format::Lp {
            return costs.is_empty().then(|| [rows, variables].concat().join(" "));
        }
        rows.extend((!costs.is_empty()).then(|| format!("m.objective += {}", self.write_sum(&costs, format))));
        Some([variables, rows].concat().join("\n"))
    }
}
