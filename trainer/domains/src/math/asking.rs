//! Asking for a kind of step, and mending a step whose number does not fit.

use super::{Mathematics, Operation, Origin, Settings, Step, Story, Verifier, prompts};
use crate::{Ask, Prompt, Question};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

impl Mathematics {
    /// A step that leaves a valid problem, if a few draws find any.
    pub(super) fn draw_step(&self, story: &Story, operation: Operation, key: u64) -> Option<(Step, Story)> {
        let mut random = ChaCha8Rng::seed_from_u64(key);
        let step = Step::random(operation, story.chain.value, self.settings.largest, &mut random)?;
        Some((step, self.harder(story, step).ok()?))
    }

    pub(super) fn prompt_for_ask(&self, origin: &Origin, ask: &Ask, settings: &Settings, key: u64) -> Option<Prompt> {
        let operation = Operation::named(ask.kind()).filter(|_| !self.lacks_base_model(origin))?;
        if let Origin::Generated(story) = origin {
            self.draw_step(story, operation, key)?;
        }
        Some(self.prompt_for_operation(origin, operation, settings))
    }

    pub(super) fn prompt_for_operation(&self, origin: &Origin, operation: Operation, settings: &Settings) -> Prompt {
        if self.has_marked_parts() && !settings.short_prompts {
            return self.marked_prompt(origin, Some(operation));
        }
        let mut chat = self.prompt_for(origin, settings);
        if let Some(answer) = origin.answer().filter(|_| settings.verifier == Verifier::Exact) {
            chat = chat.with_line(&format!("Value: {answer}"));
        }
        chat.with_line(&prompts::request_for(operation, settings))
    }

    pub(super) fn mend_step(&self, story: &Story, Step(operation, number): Step) -> Option<Question> {
        let numbers = 2..=operation.largest_operand(self.settings.largest);
        let fitting = numbers.filter_map(|other| Some((other, self.harder(story, Step(operation, other)).ok()?)));
        let (_, harder) = fitting.min_by_key(|(other, _)| other.abs_diff(number))?;
        Some(self.exact(operation.name(), &harder))
    }
}
