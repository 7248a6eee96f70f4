//! Built-in word problems: a chain of arithmetic, told as what happens to someone's things.

use super::chain::{Chain, Operation, Step};
use crate::Split;
use rand::Rng;
use std::fmt::Display;

const OWNERS: [&str; 6] = ["A shop", "A farm", "A school", "A club", "A museum", "A library"];
const THINGS: [&str; 8] = ["books", "boxes", "coins", "lamps", "maps", "pens", "plants", "tools"];

pub(super) fn sentence(operation: Operation, number: impl Display) -> String {
    match operation {
        Operation::Add => format!("It gets {number} more."),
        Operation::Subtract => format!("It gives away {number}."),
        Operation::Multiply => format!("Their number grows {number}-fold."),
        Operation::Divide => format!("It keeps one in {number}."),
    }
}

#[derive(Clone, Debug)]
pub struct Story {
    owner: &'static str,
    things: &'static str,
    pub chain: Chain,
}

impl Story {
    pub fn random(steps: usize, largest: u64, split: Split, random: &mut impl Rng) -> Self {
        let chain = loop {
            let chain = Chain::random(Operation::ALL[random.random_range(0..4)], steps, largest, random);
            if chain.split() == split {
                break chain;
            }
        };
        let (owner, things) = (random.random_range(0..OWNERS.len()), random.random_range(0..THINGS.len()));
        Self { owner: OWNERS[owner], things: THINGS[things], chain }
    }

    pub fn with(&self, chain: Chain) -> Self {
        Self { chain, ..*self }
    }

    pub fn text(&self) -> String {
        let told = |Step(operation, number): &Step| format!(" {}", sentence(*operation, number));
        let steps: String = self.chain.steps.iter().map(told).collect();
        format!("{} has {} {}.{steps} How many does it have now?", self.owner, self.chain.start, self.things)
    }
}
