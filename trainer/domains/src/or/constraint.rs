//! The constraints that can be added to a problem: their formal text, their model and their words.

use super::{
    Format,
    families::{BIG_M, Problem, list},
    lp::{Lp, Relation, Relation::*, Row, Values, Variable},
};
use anyhow::{Context, Result, bail, ensure};
use rand::{Rng, seq::index};
use regex::Regex;
use serde::{Deserialize, Serialize};
use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    AtMost,
    AtLeast,
    Exactly,
    TotalAtMost,
    TotalAtLeast,
    Ratio,
    Gap,
    Budget,
    PiecewiseCost,
    Conditional,
    MinimumBatch,
}

impl Kind {
    pub(crate) fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().into()
    }

    /// Whether it is one row, with no helper variable.
    pub(crate) fn is_linear(self) -> bool {
        !matches!(self, Self::PiecewiseCost | Self::Conditional | Self::MinimumBatch)
    }

    /// What a Scaffolder that writes in words is asked for.
    pub(crate) fn description(self) -> &'static str {
        match self {
            Self::AtMost => "an upper limit on one amount",
            Self::AtLeast => "a lower limit on one amount",
            Self::Exactly => "a fixed value for one amount",
            Self::TotalAtMost => "an upper limit on the sum of several amounts",
            Self::TotalAtLeast => "a lower limit on the sum of several amounts",
            Self::Ratio => "a limit on one amount as a multiple of another",
            Self::Gap => "a limit on the difference between two amounts",
            Self::Budget => "a new resource with a limited budget",
            Self::PiecewiseCost => "a surcharge on the part of one amount above a threshold",
            Self::Conditional => "an if-then rule between two amounts",
            Self::MinimumBatch => "an amount that is either zero or at least a minimum",
        }
    }

    /// An instance of the formal text, for a prompt.
    pub(crate) fn example(self) -> &'static str {
        match self {
            Self::AtMost => "a <= 4;",
            Self::AtLeast => "a >= 4;",
            Self::Exactly => "a = 4;",
            Self::TotalAtMost => "a + b <= 9;",
            Self::TotalAtLeast => "a + b >= 9;",
            Self::Ratio => "a >= 2b;",
            Self::Gap => "a >= b + 3;",
            Self::Budget => "3a + 5b <= 40;",
            Self::PiecewiseCost => "a above 6 costs 2;",
            Self::Conditional => "if a > 0 then b >= 3;",
            Self::MinimumBatch => "a = 0 or a >= 5;",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Constraint {
    pub kind: Kind,
    /// Indices of the problem's variables.
    variables: Vec<usize>,
    /// A budget's weights, or a piecewise cost's extra price.
    factors: Vec<f64>,
    relation: Relation,
    number: f64,
    /// That of its problem. Its numbers are whole and below this.
    big_m: f64,
}

static LOGICAL: LazyLock<[(Kind, Regex); 3]> = LazyLock::new(|| {
    [
        (Kind::PiecewiseCost, r"^(?<a>\w+) above (?<number>[0-9]+) costs (?<factor>[0-9]+)$"),
        (Kind::Conditional, r"^if (?<a>\w+) ?> ?0 then (?<b>\w+) ?>= ?(?<number>[0-9]+)$"),
        (Kind::MinimumBatch, r"^(?<a>\w+) ?= ?0 or (?<b>\w+) ?>= ?(?<number>[0-9]+)$"),
    ]
    .map(|(kind, pattern)| (kind, Regex::new(pattern).expect("a fixed pattern")))
});

impl Constraint {
    pub fn parse(text: &str, base: &Lp) -> Result<Self> {
        let text = text.trim().trim_end_matches(';').split_whitespace().collect::<Vec<_>>().join(" ");
        let index = |name: &str| {
            base.variables.iter().position(|v| v.name == name).with_context(|| format!("there is no variable {name}"))
        };
        let constraint = match LOGICAL.iter().find_map(|(kind, pattern)| Some((*kind, pattern.captures(&text)?))) {
            Some((kind, found)) => {
                let mut variables = ["a", "b"]
                    .iter()
                    .filter_map(|key| found.name(key))
                    .map(|name| index(name.as_str()))
                    .collect::<Result<Vec<_>>>()?;
                variables.dedup();
                ensure!(
                    variables.len() == if kind == Kind::Conditional { 2 } else { 1 },
                    "it names the wrong variables"
                );
                let factors =
                    found.name("factor").map(|factor| factor.as_str().parse()).transpose()?.into_iter().collect();
                Self { kind, variables, factors, relation: AtLeast, number: found["number"].parse()?, big_m: BIG_M }
            }
            None => {
                let read = Lp::default().extended(&text)?;
                ensure!(read.rows.len() == 1 && !text.contains(';'), "it must be exactly one constraint");
                let shaped = |row: &Row| {
                    let mut terms = row
                        .terms
                        .iter()
                        .map(|(name, factor)| Ok((index(name)?, *factor)))
                        .collect::<Result<Vec<_>>>()?;
                    terms.sort_by_key(|(index, factor)| (*factor < 0.0, *index));
                    anyhow::Ok(Self::from_linear(&terms, row.relation, row.bound))
                };
                let Some(constraint) = shaped(&read.rows[0])?.or(shaped(&read.rows[0].negated())?) else {
                    bail!("it is of no known kind")
                };
                constraint
            }
        };
        let whole = |number: &f64| number.fract() == 0.0 && (0.0..BIG_M).contains(number);
        ensure!(
            constraint.factors.iter().chain([&constraint.number]).all(whole),
            "its numbers must be whole and below {BIG_M}"
        );
        Ok(constraint)
    }

    /// `terms` has the positive ones first.
    fn from_linear(terms: &[(usize, f64)], relation: Relation, bound: f64) -> Option<Self> {
        let (variables, factors): (Vec<usize>, Vec<f64>) = terms.iter().copied().unzip();
        let all_ones = factors.len() > 1 && factors.iter().all(|factor| *factor == 1.0);
        let (kind, number) = match (&factors[..], relation) {
            _ if bound < 0.0 => return None,
            ([1.0], AtMost) => (Kind::AtMost, bound),
            ([1.0], AtLeast) => (Kind::AtLeast, bound),
            ([1.0], Equal) => (Kind::Exactly, bound),
            (_, AtMost) if all_ones => (Kind::TotalAtMost, bound),
            (_, AtLeast) if all_ones => (Kind::TotalAtLeast, bound),
            (&[1.0, times], AtMost | AtLeast) if times < 0.0 && bound == 0.0 => (Kind::Ratio, -times),
            ([1.0, -1.0], AtMost | AtLeast) => (Kind::Gap, bound),
            ([_, _, ..], AtMost) if factors.iter().all(|factor| *factor > 0.0) => (Kind::Budget, bound),
            _ => return None,
        };
        let factors = if kind == Kind::Budget { factors } else { vec![] };
        Some(Self { kind, variables, factors, relation, number, big_m: BIG_M })
    }

    /// Numbers are drawn near the base optimum's, where they have a chance to change it. The problem needs two amounts.
    pub fn random(kind: Kind, problem: &Problem, random: &mut impl Rng) -> Self {
        let all = &problem.model.variables[..problem.amounts.len()];
        let count = match kind {
            Kind::TotalAtMost | Kind::TotalAtLeast | Kind::Budget => random.random_range(2..=all.len().min(4)),
            Kind::Ratio | Kind::Gap | Kind::Conditional => 2,
            _ => 1,
        };
        let mut variables = index::sample(random, all.len(), count).into_vec();
        let binary = variables.iter().all(|index| all[*index].is_binary());
        let scale = if binary {
            1
        } else {
            problem.optimum.point.values().fold(4.0, |top, value| value.max(top)).ceil() as usize
        };
        let either = if random.random() { AtMost } else { AtLeast };
        let mut draw =
            |low: usize, high: usize| random.random_range(low..=high.max(low)).min(problem.big_m as usize - 1) as f64;
        let (relation, number, factors) = match kind {
            Kind::AtMost => (AtMost, draw(usize::from(!binary), scale), vec![]),
            Kind::AtLeast | Kind::Conditional => (AtLeast, draw(1, scale), vec![]),
            Kind::Exactly => (Equal, draw(1, scale), vec![]),
            Kind::TotalAtMost => (AtMost, draw(scale / 2 + 1 - usize::from(binary), 2 * scale), vec![]),
            Kind::TotalAtLeast => (AtLeast, draw(scale, 2 * scale), vec![]),
            Kind::Ratio => (either, draw(2, 5), vec![]),
            Kind::Gap => (either, draw(1, scale), vec![]),
            Kind::Budget => (AtMost, draw(2 * scale, 9 * scale), (0..count).map(|_| draw(2, 9)).collect()),
            Kind::PiecewiseCost => (AtLeast, draw(1, scale), vec![draw(1, 9)]),
            Kind::MinimumBatch => (AtLeast, draw(2, 2 * scale), vec![]),
        };
        if matches!(kind, Kind::TotalAtMost | Kind::TotalAtLeast | Kind::Budget) {
            variables.sort_unstable();
        }
        Self { kind, variables, factors, relation, number, big_m: problem.big_m }
    }

    /// The same constraint on the next variables: in a problem of two, on the other one.
    pub fn shifted(&self, base: &Lp) -> Self {
        let variables = self.variables.iter().map(|index| (index + 1) % base.variables.len()).collect();
        Self { variables, ..self.clone() }
    }

    pub fn number(&self) -> usize {
        self.number as usize
    }

    pub fn with_number(&self, number: usize) -> Self {
        Self { number: (number as f64).min(self.big_m - 1.0), ..self.clone() }
    }

    /// With one detail changed, as by a slip of the pen: its number, its variables, its direction or a factor.
    pub fn slipped(&self, base: &Lp, random: &mut impl Rng) -> Self {
        let mut slipped = self.clone();
        match random.random_range(0..5) {
            0 => slipped.number += 1.0,
            1 => slipped.number = (self.number - 1.0).max(0.0),
            2 => slipped = self.shifted(base),
            3 if self.kind.is_linear() => slipped.relation = self.relation.flipped(),
            _ => slipped.factors.iter_mut().take(1).for_each(|factor| *factor += 1.0),
        }
        slipped
    }

    fn names<'a>(&self, base: &'a Lp) -> Vec<&'a String> {
        self.variables.iter().map(|index| &base.variables[*index].name).collect()
    }

    pub fn apply(&self, base: &Lp) -> Lp {
        let (mut lp, names, number, helper) = (base.clone(), self.names(base), self.number, "t".to_string());
        let row =
            |factors: &[f64], bound| Row::new(names.iter().copied().zip(factors.iter().copied()), self.relation, bound);
        let with_helper =
            |name, factor: f64, relation, bound| Row::new([(name, 1.0), (&helper, -factor)], relation, bound);
        match self.kind {
            Kind::Ratio => lp.rows.push(row(&[1.0, -number], 0.0)),
            Kind::Gap => lp.rows.push(row(&[1.0, -1.0], number)),
            Kind::Budget => lp.rows.push(row(&self.factors, number)),
            Kind::PiecewiseCost => {
                lp.variables.push(Variable::new(&helper, Values::Continuous));
                lp.objective.insert(helper.clone(), base.cost_sign() * self.factors[0]);
                lp.rows.push(with_helper(names[0], 1.0, AtMost, number));
            }
            Kind::Conditional | Kind::MinimumBatch => {
                lp.variables.push(Variable::new(&helper, Values::Binary));
                lp.rows.extend([
                    with_helper(names[0], self.big_m, AtMost, 0.0),
                    with_helper(names[names.len() - 1], number, AtLeast, 0.0),
                ]);
            }
            _ => lp.rows.push(row(&vec![1.0; names.len()], number)),
        }
        lp
    }

    /// What `parse` reads.
    pub fn formal(&self, base: &Lp) -> String {
        let (names, number) = (self.names(base), self.number);
        match self.kind {
            Kind::PiecewiseCost => format!("{} above {number} costs {};", names[0], self.factors[0]),
            Kind::Conditional => format!("if {} > 0 then {} >= {number};", names[0], names[1]),
            Kind::MinimumBatch => format!("{0} = 0 or {0} >= {number};", names[0]),
            _ => base.write_row(&self.apply(base).rows[base.rows.len()], Format::Lp),
        }
    }

    /// One of two wordings. The choice follows from the problem and the constraint, so equal texts pose equal questions.
    pub fn words(&self, problem: &Problem) -> String {
        let amounts: Vec<&String> = self.variables.iter().map(|index| &problem.amounts[*index]).collect();
        let (a, b, all, number) = (amounts[0], amounts[amounts.len() - 1], list(&amounts), self.number);
        let (must, cannot) = if self.relation == AtMost { ("at most", "exceed") } else { ("at least", "fall below") };
        let wordings = match self.kind {
            Kind::AtMost | Kind::AtLeast => {
                [format!("{a} must be {must} {number}"), format!("{a} cannot {cannot} {number}")]
            }
            Kind::Exactly => [format!("{a} must be exactly {number}"), format!("{a} is fixed at {number}")],
            Kind::TotalAtMost | Kind::TotalAtLeast => {
                [format!("{all} must total {must} {number}"), format!("the sum of {all} cannot {cannot} {number}")]
            }
            Kind::Ratio => {
                [format!("{a} must be {must} {number} times {b}"), format!("{a} cannot {cannot} {number} times {b}")]
            }
            Kind::Gap => {
                [format!("{a} must be {must} {b} plus {number}"), format!("{a} minus {b} cannot {cannot} {number}")]
            }
            Kind::Budget => {
                let points = list(&self.factors);
                [
                    format!("{all} use {points} permit points a unit, and the budget is {number} points"),
                    format!(
                        "only {number} credits can be spent, and each unit of {all} takes {points} of them, in that order"
                    ),
                ]
            }
            Kind::PiecewiseCost => [
                format!("each unit by which {a} exceeds {number} costs an extra ${}", self.factors[0]),
                format!("a surcharge of ${} a unit is paid on the part of {a} above {number}", self.factors[0]),
            ],
            Kind::Conditional => [
                format!("if {a} is above zero, {b} must be at least {number}"),
                format!("{a} must be zero unless {b} reaches {number}"),
            ],
            Kind::MinimumBatch => [
                format!("{a} must be either zero or at least {number}"),
                format!("{a} cannot be positive yet below {number}"),
            ],
        };
        format!("Also, {}.", wordings[(problem.text.len() + number as usize) % 2])
    }

    /// Plainer words than `words`, with the variables' names, and `number` in place of its own.
    pub fn statement(&self, problem: &Problem, number: &str) -> String {
        let named = |index: &usize| match (&problem.amounts[*index], &problem.model.variables[*index].name) {
            (amount, name) if amount == name => format!("the value of {name}"),
            (amount, name) => format!("{amount} ({name})"),
        };
        let amounts: Vec<String> = self.variables.iter().map(named).collect();
        let (a, b) = (&amounts[0], &amounts[amounts.len() - 1]);
        let limit = match self.relation {
            AtMost => "at most",
            AtLeast => "at least",
            Equal => "exactly",
        };
        match self.kind {
            Kind::AtMost | Kind::AtLeast | Kind::Exactly => format!("{a} must be {limit} {number}"),
            Kind::TotalAtMost | Kind::TotalAtLeast => format!("the sum of {} must be {limit} {number}", list(&amounts)),
            Kind::Ratio => format!("{a} must be {limit} {number} times {b}"),
            Kind::Gap => format!("{a} must be {limit} {b} plus {number}"),
            Kind::Budget => {
                let terms: Vec<_> = self.factors.iter().zip(&amounts).map(|(w, a)| format!("{w} times {a}")).collect();
                format!("{} must be at most {number}", terms.join(" plus "))
            }
            Kind::PiecewiseCost if problem.is_given => {
                let effect = if problem.model.maximise { "taken off" } else { "added to" };
                let penalty = self.factors[0];
                format!("a penalty of {penalty} is {effect} the objective for each unit by which {a} exceeds {number}")
            }
            Kind::PiecewiseCost => {
                format!("a surcharge of ${} is paid for each unit by which {a} exceeds {number}", self.factors[0])
            }
            Kind::Conditional => format!("if {a} is above zero, then {b} must be at least {number}"),
            Kind::MinimumBatch => format!("{a} must be either zero or at least {number}"),
        }
    }
}
