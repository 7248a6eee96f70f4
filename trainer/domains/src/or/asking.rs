//! Asking for a kind of constraint, teaching a Scaffolder to write a valid one, and mending one that is not.

use super::{
    Format, OperationsResearch, Origin, Settings, Verifier,
    addition::Addition,
    constraint::Kind,
    families::{Problem, Split},
    prompts, reply,
};
use crate::{Demonstration, Prompt, Question};
use anyhow::Result;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

/// A kind is asked for only if one of so many random constraints is valid.
const DRAWS: usize = 8;
/// How far from a constraint's number others are tried. Each try is a solve.
const REACH: usize = 30;

impl OperationsResearch {
    /// The single constraints that the Scaffolder can write. Added LP text cannot change the objective.
    pub(super) fn writable_kinds(&self) -> Vec<Kind> {
        let Settings { format, verifier, kinds, .. } = &self.settings;
        let adds_lp_text = *format == Format::Lp && *verifier == Verifier::Reference;
        kinds.iter().copied().filter(|kind| !(adds_lp_text && *kind == Kind::PiecewiseCost)).collect()
    }

    /// Only a formal Scaffolder writes stacks.
    pub(super) fn kinds_to_ask_for(&self) -> Vec<String> {
        match self.settings.verifier {
            Verifier::Solver => self.settings.shape_names(),
            _ => self.writable_kinds().into_iter().map(Kind::name).collect(),
        }
    }

    fn is_valid(&self, problem: &Problem, addition: &Addition) -> bool {
        self.pose(problem, addition).is_ok()
    }

    pub(super) fn prompt_for_kind(&self, origin: &Origin, kind: &str, settings: &Settings, key: u64) -> Option<Prompt> {
        let shape = settings.shape_named(kind).filter(|_| !self.lacks_base_model(origin))?;
        if self.has_marked_parts() && !settings.short_prompts {
            return self.marked_prompt_for_kind(origin, *settings.kinds.get(shape)?);
        }
        let mut random = ChaCha8Rng::seed_from_u64(key);
        let takes_it = |problem: &Problem| {
            let mut draw = || Addition::random(shape, settings, problem, &mut random);
            problem.amounts.len() >= 2 && (0..DRAWS).any(|_| self.is_valid(problem, &draw()))
        };
        origin.modelled().is_none_or(takes_it).then(|| self.naming_prompt(origin, shape, settings))
    }

    /// The usual prompt, with the plan to rule out and the kind to do it with.
    fn naming_prompt(&self, origin: &Origin, shape: usize, settings: &Settings) -> Prompt {
        let chat = match origin.modelled().map(|problem| format!("Best: {}", prompts::best_plan(problem))) {
            // A very small model makes nothing of the rows, and without them an example costs half as much.
            Some(plan) if settings.short_prompts && settings.verifier == Verifier::Solver => {
                Prompt::pair(prompts::SHORT_ADD, plan)
            }
            Some(plan) => self.prompt_for(origin, settings).with_line(&plan),
            None => self.prompt_for(origin, settings),
        };
        chat.with_line(&prompts::request_for(shape, settings))
    }

    /// With the middle one of the valid numbers around its own, so that a slip leaves an imitation valid.
    fn centred(&self, problem: &Problem, addition: &Addition) -> Addition {
        let number = addition.number();
        let works = |number: &usize| self.is_valid(problem, &addition.with_number(*number));
        let lower = (number.saturating_sub(REACH).max(addition.least_number())..number).rev();
        let least = lower.take_while(works).last().unwrap_or(number);
        // Past some number, most constraints are all alike.
        let higher = number + 1..=(2 * least + 4).min(number + REACH);
        let most = higher.take_while(works).last().unwrap_or(number);
        addition.with_number(least.midpoint(most))
    }

    pub(super) fn demonstrate_a_kind(&self, index: usize, key: u64) -> Result<Option<Demonstration>> {
        let settings = &self.settings;
        let (problem, addition, _) = self.draw_question(index, Split::Training, key)?;
        let addition = self.centred(&problem, &addition);
        let shape = index % settings.shape_count();
        let origin = self.as_origin(&problem);
        let prompt = match settings.kinds.get(shape) {
            Some(kind) if self.has_marked_parts() && !settings.short_prompts => {
                self.marked_prompt_for_kind(&origin, *kind)
            }
            None if settings.verifier != Verifier::Solver => None,
            _ => Some(self.naming_prompt(&origin, shape, settings)),
        };
        let shown = self.scaffolder_demonstration(&problem, &addition).zip(prompt);
        Ok(shown.map(|(shown, prompt)| Demonstration { prompt, ..shown }))
    }

    pub(super) fn mend_formal(&self, problem: &Problem, text: &str) -> Option<Question> {
        let addition = Addition::parse(&reply::code_of(text, Format::Lp), &problem.model, &self.settings).ok()?;
        let number = addition.number();
        let nearby = (1..=REACH).flat_map(|distance| [number.checked_sub(distance), Some(number + distance)]).flatten();
        let mut allowed = nearby.filter(|number| *number >= addition.least_number());
        allowed.find_map(|number| self.pose(problem, &addition.with_number(number)).ok())
    }
}
