//! The Scaffolder's prompt in marked parts: a worked example, and then its problem.
//!
//! Left to itself at temperature 1, a 3B model adds what no program can compute. So a built-in problem comes with an
//! idea, one more step with its number left open. Nothing holds the Scaffolder to it.

use super::{
    Mathematics, Operation, Origin, Step, Story, Verifier,
    prompts::{self, PROBLEM},
    story::sentence,
};
use crate::{Prompt, Split};
use rand::{Rng, SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;
use sha2::{Digest, Sha256};

const ROLLS: &str = "A baker has 48 rolls. She bakes 24 more. How many does she have now?";
const HARDER_ROLLS: &str = "A baker has 48 rolls. She bakes 24 more. Then she sells a quarter of them, and packs the \
    rest in bags of 6. How many bags does she fill?";
const EASY_ROLLS_PROGRAM: &str = "answer = 48 + 24";
const ROLLS_PROGRAM: &str = "rolls = 48 + 24\nanswer = (rolls - rolls // 4) // 6";

fn with_answer(problem: &str, answer: Option<&str>) -> String {
    let answer = answer.map(|answer| format!("\nIts answer is {answer}. The new problem must have another."));
    format!("{problem}{}", answer.unwrap_or_default())
}

fn its_program(program: &str) -> String {
    format!("\nIts program:\n```python\n{program}\n```")
}

impl Mathematics {
    /// The program is left out unless the verifier runs one.
    pub(super) fn marked_reply(&self, problem: &str, program: &str) -> String {
        match self.settings.verifier {
            Verifier::Reference => format!("{PROBLEM}: {problem}\n```python\n{program}\n```"),
            _ => format!("{PROBLEM}: {problem}"),
        }
    }

    fn instructions(&self) -> String {
        let program = match self.settings.verifier {
            Verifier::Reference => ", and then a Python program that computes `answer`. It may import sympy",
            _ => "",
        };
        format!(
            "You make a problem of mathematics harder, for a student who should solve about half of them. Reply \
             exactly as in the example: the whole new problem in one paragraph, with one short answer that it does \
             not give away{program}. Write nothing else."
        )
    }

    fn with_idea(&self, story: &Story, Step(operation, drawn): Step) -> String {
        let largest = operation.largest_operand(self.settings.largest);
        let numbers = match operation {
            Operation::Divide => drawn.to_string(),
            Operation::Subtract => format!("from 2 to {}", largest.min(story.chain.value - 1)),
            Operation::Add | Operation::Multiply => format!("from 2 to {largest}"),
        };
        format!(
            "{}\nIts answer is {} = {}.\nIdea: add the step \"{}\" before the question, where N is {numbers}.",
            story.text(),
            story.chain.in_python(),
            story.chain.value,
            sentence(operation, "N")
        )
    }

    /// An example's problem and reply, and the story itself, each with an idea of one operation.
    fn suggestion(&self, story: &Story, asked: Option<Operation>) -> Option<[String; 3]> {
        let mut random = ChaCha8Rng::from_seed(Sha256::digest(story.text()).into());
        let mut kinds = [0, 1, 2, 3];
        kinds.shuffle(&mut random);
        let mut allowed = kinds.into_iter().filter(|kind| asked.is_none_or(|asked| asked == Operation::ALL[*kind]));
        let (kind, step) = allowed.find_map(|kind| {
            Some((kind, Step::random(Operation::ALL[kind], story.chain.value, self.settings.largest, &mut random)?))
        })?;
        let (example, example_step, harder) = self.draw(kind, Split::Training, random.random());
        let reply = self.marked_reply(&harder.text(), &format!("answer = {}", harder.chain.in_python()));
        Some([self.with_idea(&example, example_step), reply, self.with_idea(story, step)])
    }

    fn chat_with_example(&self, [example, reply, problem]: [String; 3]) -> Prompt {
        Prompt::with_examples(&self.instructions(), [(example, reply)], problem)
    }

    pub(super) fn marked_prompt(&self, origin: &Origin, asked: Option<Operation>) -> Prompt {
        if let Origin::Generated(story) = origin
            && self.settings.suggest
            && let Some(suggestion) = self.suggestion(story, asked)
        {
            return self.chat_with_example(suggestion);
        }
        let mut example = with_answer(ROLLS, Some("72"));
        let mut problem = with_answer(&origin.text(), origin.answer().as_deref());
        if let Some(program) = origin.program() {
            example += &its_program(EASY_ROLLS_PROGRAM);
            problem += &its_program(program);
        }
        let reply = self.marked_reply(HARDER_ROLLS, ROLLS_PROGRAM);
        let chat = self.chat_with_example([example, reply, problem]);
        let Some(operation) = asked else { return chat };
        let with_instructions = super::Settings { short_prompts: false, ..self.settings.clone() };
        chat.with_line(&prompts::request_for(operation, &with_instructions))
    }
}
