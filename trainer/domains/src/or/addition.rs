//! What a question adds to a built-in problem: one constraint, or a stack of linear ones.

use super::{
    Settings,
    constraint::{Constraint, Kind},
    families::Problem,
    lp::Lp,
    settings::stack_name,
};
use anyhow::{Context, Result, ensure};
use rand::Rng;

#[derive(Debug)]
pub(super) struct Addition(Vec<Constraint>);

impl From<Constraint> for Addition {
    fn from(constraint: Constraint) -> Self {
        Self(vec![constraint])
    }
}

impl Addition {
    /// Refuses what the settings do not allow.
    pub fn parse(text: &str, base: &Lp, settings: &Settings) -> Result<Self> {
        let pieces: Vec<&str> = text.split(';').filter(|piece| !piece.trim().is_empty()).collect();
        let pieces = if settings.stacks.contains(&pieces.len()) { pieces } else { vec![text] };
        let parts = pieces.iter().map(|piece| Constraint::parse(piece, base)).collect::<Result<Vec<_>>>();
        let addition = Self(parts.context("not a constraint")?);
        for Constraint { kind, .. } in &addition.0 {
            ensure!(settings.kinds.contains(kind), "`{}` is not in or.kinds", kind.name());
            ensure!(pieces.len() == 1 || kind.is_linear(), "`{}` cannot be stacked", kind.name());
        }
        Ok(addition)
    }

    /// `shape` counts through `or.kinds`, and then `or.stacks`.
    pub fn random(shape: usize, settings: &Settings, problem: &Problem, random: &mut impl Rng) -> Self {
        let Some(stack) = shape.checked_sub(settings.kinds.len()) else {
            return Self(vec![Constraint::random(settings.kinds[shape], problem, random)]);
        };
        let linear: Vec<_> = settings.kinds.iter().filter(|kind| kind.is_linear()).collect();
        let part = |_| Constraint::random(*linear[random.random_range(0..linear.len())], problem, random);
        Self((0..settings.stacks[stack]).map(part).collect())
    }

    pub fn kind(&self) -> String {
        match &self.0[..] {
            [only] => only.kind.name(),
            stack => stack_name(stack.len()),
        }
    }

    /// That of its first constraint.
    pub fn number(&self) -> usize {
        self.0[0].number()
    }

    /// With a smaller one, its first constraint would say nothing, or be of another kind.
    pub fn least_number(&self) -> usize {
        if matches!(self.0[0].kind, Kind::Ratio | Kind::MinimumBatch) { 2 } else { 1 }
    }

    pub fn with_number(&self, number: usize) -> Self {
        Self([&[self.0[0].with_number(number)], &self.0[1..]].concat())
    }

    pub fn repeats_itself(&self) -> bool {
        (1..self.0.len()).any(|index| self.0[..index].contains(&self.0[index]))
    }

    pub fn shifted(&self, base: &Lp) -> Self {
        Self(self.0.iter().map(|part| part.shifted(base)).collect())
    }

    /// With a slip in its first constraint.
    pub fn slipped(&self, base: &Lp, random: &mut impl Rng) -> Self {
        Self([&[self.0[0].slipped(base, random)], &self.0[1..]].concat())
    }

    pub fn apply(&self, base: &Lp) -> Lp {
        self.0.iter().fold(base.clone(), |model, part| part.apply(&model))
    }

    /// What `parse` reads.
    pub fn formal(&self, base: &Lp) -> String {
        self.0.iter().map(|part| part.formal(base)).collect::<Vec<_>>().join(" ")
    }

    pub fn words(&self, problem: &Problem) -> String {
        self.0.iter().map(|part| part.words(problem)).collect::<Vec<_>>().join(" ")
    }
}
