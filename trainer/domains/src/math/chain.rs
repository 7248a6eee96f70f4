//! Arithmetic on whole numbers, done from left to right: the formal side of the built-in problems.

use crate::{Split, data::sha256};
use anyhow::{Context, Result, ensure};
use rand::Rng;
use std::fmt;

/// No number on the way may be larger.
const MAX_VALUE: u64 = 1_000_000_000_000;
const MAX_FACTOR: u64 = 12;

patterns! {
    STEP = r"^[\s)]*([-+*/x×÷−])\s*([0-9]{1,9})";
    START = r"^[\s(]*([0-9]{1,9})";
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
}

impl Operation {
    pub const ALL: [Self; 4] = [Self::Add, Self::Subtract, Self::Multiply, Self::Divide];

    pub fn name(self) -> &'static str {
        ["addition", "subtraction", "multiplication", "division"][self as usize]
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|operation| operation.name() == name)
    }

    pub(super) fn scales(self) -> bool {
        matches!(self, Self::Multiply | Self::Divide)
    }

    /// Built-in steps take numbers from 2 to this.
    pub(super) fn largest_operand(self, largest: u64) -> u64 {
        if self.scales() { MAX_FACTOR } else { largest }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step(pub Operation, pub u64);

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", ["+", "-", "*", "/"][self.0 as usize], self.1)
    }
}

impl Step {
    /// The step that `text` starts with, and the rest.
    fn take(text: &str) -> Option<(Self, &str)> {
        let found = STEP.captures(text)?;
        let operation = ["+", "-−", "*x×", "/÷"].iter().position(|signs| signs.contains(&found[1]))?;
        Some((Self(Operation::ALL[operation], found[2].parse().ok()?), &text[found[0].len()..]))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let whole = Self::take(text).filter(|(_, rest)| rest.trim().is_empty());
        whole.map(|(step, _)| step).context("it is not one step, such as `+ 12`")
    }

    fn apply(self, value: u64) -> Option<u64> {
        match self.0 {
            Operation::Add => value.checked_add(self.1),
            Operation::Subtract => value.checked_sub(self.1),
            Operation::Multiply => value.checked_mul(self.1),
            Operation::Divide => value.checked_div(self.1).filter(|quotient| quotient * self.1 == value),
        }
        .filter(|value| *value <= MAX_VALUE)
    }

    /// One that leaves a whole number above 0, if a few draws find any.
    pub fn random(operation: Operation, value: u64, largest: u64, random: &mut impl Rng) -> Option<Self> {
        let draws = (0..40).map(|_| Self(operation, random.random_range(2..=operation.largest_operand(largest))));
        draws.into_iter().find(|step| step.apply(value) > Some(0))
    }
}

/// Every step of it leaves a whole number.
#[derive(Clone, Debug, PartialEq)]
pub struct Chain {
    pub start: u64,
    pub steps: Vec<Step>,
    pub value: u64,
}

impl fmt::Display for Chain {
    /// With the brackets that the usual order of operations needs.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (mut text, mut is_sum) = (self.start.to_string(), false);
        for step in &self.steps {
            text = if is_sum && step.0.scales() { format!("({text}) {step}") } else { format!("{text} {step}") };
            is_sum = !step.0.scales();
        }
        f.write_str(&text)
    }
}

impl Chain {
    fn of(start: u64) -> Self {
        Self { start, steps: Vec::new(), value: start }
    }

    /// A chain belongs to one split, however it is told.
    pub(super) fn split(&self) -> Split {
        match sha256(self.to_string()).as_bytes()[0] {
            b'0' | b'1' => Split::Test,
            b'2' | b'3' => Split::Dev,
            _ => Split::Training,
        }
    }

    pub(super) fn in_python(&self) -> String {
        self.to_string().replace('/', "//")
    }

    pub fn then(&self, step: Step) -> Result<Self> {
        let value = step.apply(self.value).context("it leaves a fraction, a negative number or too large a one")?;
        Ok(Self { start: self.start, steps: [&self.steps[..], &[step]].concat(), value })
    }

    /// Reads what `to_string` writes, with any spacing and signs. Other brackets would change the meaning.
    pub fn parse(text: &str) -> Result<Self> {
        const NO_CHAIN: &str = "it is not arithmetic on whole numbers, such as `23 + 17`";
        let start = START.captures(text).context(NO_CHAIN)?;
        let (mut chain, mut rest) = (Self::of(start[1].parse()?), &text[start[0].len()..]);
        while let Some((step, after)) = Step::take(rest).filter(|_| chain.steps.len() < 20) {
            (chain, rest) = (chain.then(step)?, after);
        }
        let shape = |text: &str| text.replace(|c: char| !c.is_ascii_digit() && !"()".contains(c), "");
        ensure!(
            !chain.steps.is_empty() && rest.trim().is_empty() && shape(text) == shape(&chain.to_string()),
            NO_CHAIN
        );
        Ok(chain)
    }

    /// `first` is its first operation.
    pub fn random(first: Operation, steps: usize, largest: u64, random: &mut impl Rng) -> Self {
        let mut chain = Self::of(random.random_range(2..=largest));
        while chain.steps.len() < steps {
            let operation = if chain.steps.is_empty() { first } else { Operation::ALL[random.random_range(0..4)] };
            let next = Step::random(operation, chain.value, largest, random).and_then(|step| chain.then(step).ok());
            chain = next.unwrap_or_else(|| Self::of(random.random_range(2..=largest)));
        }
        chain
    }

    /// What follows "`self` =": the expression again after each step.
    pub fn working(&self) -> String {
        let mut value = self.start;
        let after = |(done, step): (usize, &Step)| {
            value = step.apply(value).unwrap_or_default();
            format!(" {}", Self { start: value, steps: self.steps[done + 1..].into(), value: self.value })
        };
        self.steps.iter().enumerate().map(after).collect::<Vec<_>>().join(" =")
    }
}
