//! The Scaffolder's prompt in marked parts: a worked example, and then its problem with an idea to start from.
//!
//! Shown the best plan alone, a 3B model seldom finds a condition that rules it out. Nothing holds it to the idea.

use super::{
    OperationsResearch, Origin,
    addition::Addition,
    constraint::{Constraint, Kind},
    families::{Family, Problem, Split},
    prompts::marked,
};
use crate::Prompt;
use rand::{SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;
use sha2::{Digest, Sha256};
use std::ops::RangeInclusive;

/// Constraints drawn for a kind on one problem, and problems drawn for an example.
const DRAWS: usize = 8;
/// A given problem's numbers are of any size, and its other readings rule many out.
const DRAWS_IF_GIVEN: usize = 32;
/// How far from a drawn number others are tried. Each try is a solve.
const REACH: usize = 3;

pub(super) struct Idea {
    pub constraint: Constraint,
    /// Each of these, as the constraint's number, gives a valid question.
    pub numbers: RangeInclusive<usize>,
}

impl OperationsResearch {
    pub(super) fn draw_idea(&self, problem: &Problem, kind: Kind, random: &mut ChaCha8Rng) -> Option<Idea> {
        if problem.amounts.len() < 2 {
            return None;
        }
        let is_valid = |constraint: &Constraint| self.pose(problem, &Addition::from(constraint.clone())).is_ok();
        let draws = if problem.is_given { DRAWS_IF_GIVEN } else { DRAWS };
        let constraint = (0..draws).map(|_| Constraint::random(kind, problem, random)).find(is_valid)?;
        let number = constraint.number();
        let works = |number: &usize| is_valid(&constraint.with_number(*number));
        // With 0, a ratio or a batch would be another kind of condition.
        let lower = (number.saturating_sub(REACH).max(1)..number).rev();
        let least = lower.take_while(works).last().unwrap_or(number);
        let most = (number + 1..=number + REACH).take_while(works).last().unwrap_or(number);
        Some(Idea { constraint, numbers: least..=most })
    }

    /// How the problem is put to the Scaffolder, in the form that the run's contexts have.
    fn shown(&self, origin: &Origin, idea: Option<&Idea>) -> String {
        match (origin.modelled(), idea.filter(|_| self.settings.suggest)) {
            (None, _) => marked::given_problem(origin.text(), origin.optimum()),
            (Some(problem), Some(idea)) => marked::problem_with_idea(problem, &idea.constraint, &idea.numbers),
            (Some(problem), None) => marked::problem_with_plan(problem, self.settings.format),
        }
    }

    /// On a problem of two variables. It shares with `like` all that a reply copies: a cost's sign and words, and big M.
    fn worked_example(&self, kind: Kind, like: Option<&Problem>, random: &mut ChaCha8Rng) -> Option<(String, String)> {
        let family = if like.is_none_or(|like| like.model.maximise) { Family::Production } else { Family::Diet };
        let (problem, idea) = (0..DRAWS).find_map(|_| {
            let mut problem = Problem::generate(family, 0, Split::Training, random).ok()?;
            if let Some(like) = like {
                problem.big_m = like.big_m;
                problem.is_given = like.is_given;
            }
            self.draw_idea(&problem, kind, random).map(|idea| (problem, idea))
        })?;
        let statement = idea.constraint.statement(&problem, &idea.constraint.number().to_string());
        let paragraph = format!("{}{}.", statement[..1].to_uppercase(), &statement[1..]);
        let program = self.reference_program(&problem, &idea.constraint.clone().into());
        let reply = marked::reply(&paragraph, program.as_deref(), self.settings.format);
        let shown = self.shown(&self.as_origin(&problem), Some(&idea));
        Some((shown, reply))
    }

    /// The example and the idea are of one kind, and follow from the problem alone.
    pub(super) fn marked_prompt(&self, origin: &Origin) -> Prompt {
        let mut random = randomness_of(origin);
        let mut kinds = self.writable_kinds();
        kinds.shuffle(&mut random);
        let problem = origin.modelled();
        let idea =
            problem.and_then(|problem| kinds.iter().find_map(|kind| self.draw_idea(problem, *kind, &mut random)));
        let example_kinds = idea.iter().map(|idea| idea.constraint.kind).chain(kinds);
        self.chat_with_example(origin, idea.as_ref(), example_kinds, &mut random)
    }

    /// `None` if no idea of that kind is found for a problem with a model.
    pub(super) fn marked_prompt_for_kind(&self, origin: &Origin, kind: Kind) -> Option<Prompt> {
        let mut random = randomness_of(origin);
        let idea = match origin.modelled() {
            Some(problem) => Some(self.draw_idea(problem, kind, &mut random)?),
            None => None,
        };
        let example_kinds = [kind].into_iter().chain(self.writable_kinds());
        let chat = self.chat_with_example(origin, idea.as_ref(), example_kinds, &mut random);
        if idea.is_some() && self.settings.suggest {
            return Some(chat);
        }
        Some(chat.with_line(&format!("The condition must be {}.", kind.description())))
    }

    /// The example is of the first of `example_kinds` that gives one.
    fn chat_with_example(
        &self,
        origin: &Origin,
        idea: Option<&Idea>,
        mut example_kinds: impl Iterator<Item = Kind>,
        random: &mut ChaCha8Rng,
    ) -> Prompt {
        let example = example_kinds.find_map(|kind| self.worked_example(kind, origin.modelled(), random));
        Prompt::with_examples(&marked::instructions(&self.settings), example, self.shown(origin, idea))
    }
}

fn randomness_of(origin: &Origin) -> ChaCha8Rng {
    ChaCha8Rng::from_seed(Sha256::digest(origin.text()).into())
}
