//! Finds problems that give their answer away, or repeat an earlier one.

use crate::record::Problem;
use std::collections::{HashMap, HashSet};
use stretch_domains::math::states_answer;

/// With one answer, problems that share this much of their runs of three symbols are one problem.
const ALIKE: f64 = 0.8;

/// Words, numbers and signs, without what only formats them.
fn symbols(text: &str) -> Vec<String> {
    let spaced = |c: char| match c {
        _ if c.is_alphanumeric() => c.to_lowercase().to_string(),
        _ if c.is_whitespace() || "$\\{}.,;:?".contains(c) => " ".into(),
        _ => format!(" {c} "),
    };
    text.chars().map(spaced).collect::<String>().split_whitespace().map(String::from).collect()
}

#[derive(Default)]
pub struct Screen {
    /// The name of the first problem with each text.
    texts: HashMap<Vec<String>, String>,
    by_answer: HashMap<String, Vec<(HashSet<String>, String)>>,
}

impl Screen {
    /// Why the problem is excluded, if it is. If not, later ones may not repeat it.
    pub fn objection(&mut self, problem: &Problem) -> Option<String> {
        if states_answer(&problem.text, &problem.authors_answer) {
            return Some("it states its own answer".into());
        }
        let symbols = symbols(&problem.text);
        let runs: HashSet<String> = symbols.windows(3).map(|run| run.join(" ")).collect();
        let others = self.by_answer.entry(problem.authors_answer.clone()).or_default();
        let is_alike =
            |other: &HashSet<_>| runs.intersection(other).count() as f64 > ALIKE * runs.union(other).count() as f64;
        let alike = others.iter().find(|(other, _)| is_alike(other)).map(|(_, name)| name);
        if let Some(earlier) = self.texts.get(&symbols).or(alike) {
            return Some(format!("it repeats {earlier}"));
        }
        let name = format!("problem {} of {}", problem.number, problem.author);
        others.push((runs, name.clone()));
        self.texts.insert(symbols, name);
        None
    }
}
