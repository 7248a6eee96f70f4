//! The seeded generator of base problems. Each has words, and the formal model that they describe.

mod networks;
mod resources;

use super::lp::{Lp, Optimum, Relation, Row, Unsolved, Values, Variable};
pub(super) use crate::Split;
use crate::or::Format;
use anyhow::{Result, bail};
use rand::{Rng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};
use std::ops::RangeInclusive;

/// Size 0 has two variables where the family allows; this size has up to 42.
pub const MAX_SIZE: usize = 5;
/// That of every built-in problem.
pub const BIG_M: f64 = 1000.0;
const MAX_DRAWS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Family {
    Production,
    Diet,
    Knapsack,
    Blending,
    Transport,
    Assignment,
    Scheduling,
    FacilityLocation,
}

impl Split {
    pub(crate) fn of(model: &Lp) -> Self {
        // FNV-1a, written out because the split must never change with a library's version.
        let bytes = model.write(Format::Lp).into_bytes();
        let hash = bytes
            .iter()
            .fold(0xcbf2_9ce4_8422_2325u64, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3));
        match (hash >> 32) % 10 {
            0 => Self::Test,
            1 => Self::Dev,
            _ => Self::Training,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub text: String,
    pub model: Lp,
    pub optimum: Optimum,
    /// How a sentence refers to each variable, such as "the number of chairs". A given problem may lack the last ones.
    pub amounts: Vec<String>,
    /// No variable needs to reach it.
    pub big_m: f64,
    /// It is a user's. Its text need not name the variables, and its objective need not be in dollars.
    pub is_given: bool,
    /// Models of a given problem that differ from `model`, and that its label does not rule out.
    pub other_readings: Vec<Lp>,
}

/// A problem being written.
struct Draft<'a> {
    random: &'a mut ChaCha8Rng,
    size: usize,
    sentences: Vec<String>,
    model: Lp,
    amounts: Vec<String>,
}

impl Draft<'_> {
    fn number(&mut self, range: RangeInclusive<usize>) -> f64 {
        self.random.random_range(range) as f64
    }

    fn numbers(&mut self, count: usize, range: RangeInclusive<usize>) -> Vec<f64> {
        (0..count).map(|_| self.number(range.clone())).collect()
    }

    fn pick(&mut self, words: &[&'static str], count: usize) -> Vec<&'static str> {
        words.choose_multiple(self.random, count).copied().collect()
    }

    /// Adds one of several wordings.
    fn say<const N: usize>(&mut self, wordings: [String; N]) {
        let chosen = self.random.random_range(0..N);
        self.sentences.extend(wordings.into_iter().nth(chosen));
    }

    /// Declares variables with their objective coefficients.
    fn declare(&mut self, names: &[String], values: Values, factors: &[f64]) {
        for (name, factor) in names.iter().zip(factors) {
            self.model.variables.push(Variable::new(name, values));
            self.model.objective.insert(name.clone(), *factor);
            self.amounts.push(name.clone());
        }
    }

    fn limit(&mut self, names: &[String], factors: &[f64], relation: Relation, bound: f64) {
        self.model.rows.push(Row::new(names.iter().zip(factors.iter().copied()), relation, bound));
    }

    fn limit_total(&mut self, names: &[String], relation: Relation, bound: f64) {
        self.limit(names, &vec![1.0; names.len()], relation, bound);
    }
}

fn variable_names(count: usize) -> Vec<String> {
    (0..count).map(|i| if count <= 3 { ["x", "y", "z"][i].into() } else { format!("x{}", i + 1) }).collect()
}

/// "a, b and c"
pub(crate) fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let mut items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}

fn dollars(prices: &[f64]) -> String {
    list(prices.iter().map(|price| format!("${price}")))
}

impl Problem {
    pub fn built_in(text: String, model: Lp, amounts: Vec<String>) -> Result<Self, Unsolved> {
        let optimum = model.solve()?;
        Ok(Self { text, model, optimum, amounts, big_m: BIG_M, is_given: false, other_readings: Vec::new() })
    }

    /// A feasible, bounded problem of the split.
    pub fn generate(family: Family, size: usize, split: Split, random: &mut ChaCha8Rng) -> Result<Self> {
        for _ in 0..MAX_DRAWS {
            let mut draft = Draft { random, size, sentences: vec![], model: Lp::default(), amounts: vec![] };
            match family {
                Family::Production => draft.production(),
                Family::Diet => draft.diet(),
                Family::Knapsack => draft.knapsack(),
                Family::Blending => draft.blending(),
                Family::Transport => draft.transport(),
                Family::Assignment => draft.assignment(),
                Family::Scheduling => draft.scheduling(),
                Family::FacilityLocation => draft.facility_location(),
            }
            let Draft { sentences, model, amounts, .. } = draft;
            if Split::of(&model) == split
                && let Ok(problem) = Self::built_in(sentences.join(" "), model, amounts)
            {
                return Ok(problem);
            }
        }
        bail!("no solvable {family:?} problem of size {size} came up in {MAX_DRAWS} draws")
    }
}
