//! NL4Opt's declarations of an objective and constraints, as LP text. They do not say which variables are whole.

use super::numbers::number;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;

const NUMBER_WORDS: [(&str, f64); 20] = [
    ("one", 1.0),
    ("two", 2.0),
    ("twice", 2.0),
    ("double", 2.0),
    ("three", 3.0),
    ("thrice", 3.0),
    ("triple", 3.0),
    ("four", 4.0),
    ("five", 5.0),
    ("six", 6.0),
    ("seven", 7.0),
    ("eight", 8.0),
    ("nine", 9.0),
    ("ten", 10.0),
    ("fifteen", 15.0),
    ("twenty", 20.0),
    ("half", 0.5),
    ("third", 1.0 / 3.0),
    ("quarter", 0.25),
    ("fifth", 0.2),
];

/// Numbers as the text has them, by the words that mention each variable.
type MentionedTerms = BTreeMap<String, String>;

#[derive(Deserialize)]
struct Declared {
    vars: Vec<String>,
    var_mention_to_first_var: BTreeMap<String, String>,
    obj_declaration: Objective,
    const_declarations: Vec<Constraint>,
}

#[derive(Deserialize)]
struct Objective {
    direction: String,
    #[serde(default)]
    terms: MentionedTerms,
    /// Those of a plain sum.
    #[serde(default)]
    vars: Vec<String>,
}

#[derive(Deserialize)]
struct Constraint {
    operator: String,
    #[serde(flatten)]
    form: Form,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Form {
    Linear {
        terms: MentionedTerms,
        limit: String,
    },
    Sum {
        limit: String,
    },
    Upperbound {
        var: String,
        limit: String,
    },
    Lowerbound {
        var: String,
        limit: String,
    },
    /// A share of the sum of all variables.
    Ratio {
        var: String,
        limit: String,
    },
    /// One variable against a multiple of another.
    Xby {
        x_var: String,
        y_var: String,
        param: String,
    },
    Xy {
        x_var: String,
        y_var: String,
    },
}

fn amount(text: &str) -> Option<f64> {
    let text = text.trim().to_lowercase();
    let text = text.trim_start_matches("a ").trim_end_matches(" times");
    if let Some(percent) = text.strip_suffix('%').or(text.strip_suffix("percent")) {
        return Some(amount(percent)? / 100.0);
    }
    let named = NUMBER_WORDS.iter().find(|(word, _)| *word == text).map(|(_, value)| *value);
    // The set is in English, so a comma always parts thousands.
    named.or_else(|| number(&text.replace(',', "").into()).ok())
}

fn sum(factors: &[f64]) -> String {
    let terms = factors.iter().zip(1..).filter(|(factor, _)| **factor != 0.0);
    terms.map(|(factor, index)| format!("{factor:+} x{index}")).collect::<Vec<_>>().join(" ")
}

impl Declared {
    fn index(&self, mention: &str) -> Option<usize> {
        let first = self.var_mention_to_first_var.get(mention).map_or(mention, String::as_str);
        self.vars.iter().position(|name| name == first)
    }

    /// `None` if a variable comes twice, which means that a mention is tied to the wrong one.
    fn factors<'a>(&self, terms: impl IntoIterator<Item = (&'a String, Option<f64>)>) -> Option<Vec<f64>> {
        let mut factors = vec![None; self.vars.len()];
        for (mention, factor) in terms {
            if factors[self.index(mention)?].replace(factor?).is_some() {
                return None;
            }
        }
        Some(factors.into_iter().map(Option::unwrap_or_default).collect())
    }

    fn mentioned_factors(&self, terms: &MentionedTerms) -> Option<Vec<f64>> {
        self.factors(terms.iter().map(|(mention, factor)| (mention, amount(factor))))
    }

    fn objective(&self) -> Option<String> {
        let Objective { direction, terms, vars } = &self.obj_declaration;
        let says = |stems: &[&str]| stems.iter().any(|stem| direction.to_lowercase().contains(stem));
        let direction = match (says(&["max", "highest", "increase"]), says(&["min", "lowest", "reduce", "decrease"])) {
            (true, false) => "max",
            (false, true) => "min",
            _ => return None,
        };
        let factors = match terms.is_empty() {
            true => self.factors(vars.iter().map(|mention| (mention, Some(1.0))))?,
            false => self.mentioned_factors(terms)?,
        };
        Some(format!("{direction}: {};", sum(&factors)))
    }

    fn row(&self, constraint: &Constraint) -> Option<String> {
        let (factors, bound) = match &constraint.form {
            Form::Linear { terms, limit } => (self.mentioned_factors(terms)?, amount(limit)?),
            Form::Sum { limit } => (vec![1.0; self.vars.len()], amount(limit)?),
            Form::Upperbound { var, limit } | Form::Lowerbound { var, limit } => {
                (self.factors([(var, Some(1.0))])?, amount(limit)?)
            }
            Form::Ratio { var, limit } => {
                // A share above 1 is a percentage that has lost its sign.
                let share = amount(limit).map(|share| if share > 1.0 { share / 100.0 } else { share })?;
                (self.factors([(var, Some(1.0))])?.iter().map(|own| own - share).collect(), 0.0)
            }
            Form::Xby { x_var, y_var, param } => {
                (self.factors([(x_var, Some(1.0)), (y_var, amount(param).map(|times| -times))])?, 0.0)
            }
            Form::Xy { x_var, y_var } => (self.factors([(x_var, Some(1.0)), (y_var, Some(-1.0))])?, 0.0),
        };
        let relation = match constraint.operator.as_str() {
            "LESS_OR_EQUAL" => "<=",
            "GREATER_OR_EQUAL" => ">=",
            _ => return None,
        };
        Some(format!("{} {relation} {bound};", sum(&factors)))
    }

    /// By its longest mention, since the first may be a bare adjective.
    fn meaning(&self, index: usize) -> String {
        let first = &self.vars[index];
        let mentions = self.var_mention_to_first_var.iter().filter(|(_, of)| *of == first).map(|(mention, _)| mention);
        let longest = mentions.chain([first]).max_by_key(|mention| mention.len()).unwrap_or(first);
        format!("// x{}: the amount of {}", index + 1, longest.replace(char::is_control, " "))
    }
}

/// `None` for a row without declarations, or with one that cannot be read.
pub(super) fn relaxation(row: &Value) -> Option<String> {
    let declared = Declared::deserialize(row).ok()?;
    let mut lines: Vec<String> = (0..declared.vars.len()).map(|index| declared.meaning(index)).collect();
    lines.push(declared.objective()?);
    for constraint in &declared.const_declarations {
        lines.push(declared.row(constraint)?);
    }
    Some(lines.join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn row(constraint: Value) -> Value {
        json!({
            "vars": ["oak", "pine"],
            "var_mention_to_first_var": {"oak boards": "oak", "pine": "pine"},
            "obj_declaration": {"type": "objective", "direction": "highest", "terms": {"oak boards": "2.5%", "pine": "$3"}},
            "const_declarations": [constraint],
        })
    }

    #[test]
    fn each_form_of_constraint_becomes_its_row() {
        for (mut constraint, expected) in [
            (
                json!({"type": "linear", "terms": {"pine": "four", "oak": "2"}, "limit": "1,200"}),
                "+2 x1 +4 x2 <= 1200;",
            ),
            (json!({"type": "sum", "limit": "9"}), "+1 x1 +1 x2 <= 9;"),
            (json!({"type": "upperbound", "var": "pine", "limit": "9"}), "+1 x2 <= 9;"),
            (json!({"type": "ratio", "var": "oak boards", "limit": "a quarter"}), "+0.75 x1 -0.25 x2 <= 0;"),
            (json!({"type": "ratio", "var": "oak", "limit": "25 percent"}), "+0.75 x1 -0.25 x2 <= 0;"),
            (json!({"type": "xby", "x_var": "pine", "y_var": "oak", "param": "twice"}), "-2 x1 +1 x2 <= 0;"),
            (json!({"type": "xy", "x_var": "oak", "y_var": "pine"}), "+1 x1 -1 x2 <= 0;"),
        ] {
            constraint["operator"] = "LESS_OR_EQUAL".into();
            let start = "// x1: the amount of oak boards\n// x2: the amount of pine\nmax: +0.025 x1 +3 x2;\n";
            assert_eq!(relaxation(&row(constraint)), Some(format!("{start}{expected}")));
        }
    }

    #[test]
    fn a_declaration_that_cannot_be_read_gives_no_model_at_all() {
        for mut constraint in [
            json!({"type": "sum", "limit": "plenty"}),
            json!({"type": "upperbound", "var": "birch", "limit": "9"}),
            json!({"type": "linear", "terms": {"oak": "1", "oak boards": "2"}, "limit": "9"}),
            json!({"type": "spiral"}),
        ] {
            constraint["operator"] = "LESS_OR_EQUAL".into();
            assert_eq!(relaxation(&row(constraint)), None);
        }
    }
}
