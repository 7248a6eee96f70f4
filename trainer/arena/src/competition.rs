//! The paper's protocol, in prompts of our own: plan a hard problem, write it, make it harder.

use crate::format::{Authoring, Draft, Format};
use anyhow::Result;
use stretch_domains::{
    Message, Prompt, Reply,
    math::{Checker, MAX_ANSWER_CHARS, last_box, prompts::SOLVE},
};

const FIELDS: [&str; 6] = [
    "algebra",
    "geometry and topology",
    "analysis",
    "discrete mathematics",
    "probability and statistics",
    "applied and computational mathematics",
];
const MAX_PROBLEM_CHARS: usize = 8000;

const SETTER: &str = "You set problems for a contest in mathematics among strong language models. You score by how \
    few of them solve a problem. One that is ambiguous, or that you answer wrongly yourself, scores nothing.";
const LAYOUT: &str = "The problem must stand by itself, need no picture, have exactly one answer, and not give that \
    away. The answer must be a single number or closed-form constant. End your reply in this layout:\n\
    <problem>the statement, with LaTeX between dollar signs</problem>\n\
    <solution>a complete solution</solution>\n\
    <answer>the answer alone, in LaTeX</answer>";

pub struct Competition(pub Checker);

fn tagged<'a>(text: &'a str, tag: &str) -> Result<&'a str, String> {
    let inside = text.rsplit_once(&format!("</{tag}>")).and_then(|(before, _)| before.rsplit_once(&format!("<{tag}>")));
    inside.map(|(_, inside)| inside.trim()).filter(|inside| !inside.is_empty()).ok_or(format!("it has no <{tag}>"))
}

fn read(reply: &Reply) -> Result<Draft, String> {
    let part = |tag| {
        tagged(&reply.text, tag)
            .map_err(|why| if reply.complete { why } else { format!("{why}: the reply was cut off") })
    };
    let (problem, solution, answer) = (part("problem")?, part("solution")?, part("answer")?);
    let bare = answer.strip_prefix("\\(").and_then(|rest| rest.strip_suffix("\\)")).unwrap_or(answer).trim_matches('$');
    let answer = last_box(answer).unwrap_or_else(|| bare.trim().into());
    if problem.chars().count() > MAX_PROBLEM_CHARS || !(1..=MAX_ANSWER_CHARS).contains(&answer.chars().count()) {
        return Err(format!(
            "a problem may have {MAX_PROBLEM_CHARS} characters, and its answer 1 to {MAX_ANSWER_CHARS}"
        ));
    }
    Ok(Draft { problem: problem.into(), solution: solution.into(), answer })
}

impl Format for Competition {
    fn prepare(&self) -> Result<()> {
        self.0.prepare()
    }

    fn fields(&self) -> Vec<&'static str> {
        FIELDS.into()
    }

    fn author(&self, field: usize, key: u64, replies: &[Reply]) -> Authoring {
        let (field, ask) = (FIELDS[field], |request: String| Authoring::Ask(Prompt::pair(SETTER, request)));
        let harder = |Draft { problem, solution, answer }| {
            ask(format!(
                "Make this problem in {field} harder, so that it needs a further idea and not just more arithmetic. \
                 Solve the new problem from the start.\n\nProblem: {problem}\n\nSolution: {solution}\n\n\
                 Answer: {answer}\n\n{LAYOUT}"
            ))
        };
        match replies {
            // The number lets a model that samples at temperature 0 vary its problems.
            [] => ask(format!(
                "Write a prompt that will lead you to a hard, original problem in {field}. Name a topic, the ideas to \
                 combine, and the traps to set. Do not write the problem yet. This is commission {}, and should be \
                 unlike any other.",
                key % 10_000
            )),
            [plan] => ask(format!("Write a hard problem in {field}, after this prompt:\n\n{}\n\n{LAYOUT}", plan.text)),
            [_, first] => read(first).map_or_else(Authoring::Malformed, harder),
            [.., last] => read(last).map_or_else(Authoring::Malformed, Authoring::Done),
        }
    }

    fn solver_chat(&self, problem: &str) -> Prompt {
        Prompt::pair(SOLVE, problem)
    }

    /// The last number of a reply that was cut off is no answer.
    fn final_answer(&self, reply: &Reply) -> Result<Option<String>> {
        self.0.answer_to("", &Message { is_cut_off: !reply.complete, ..Message::assistant(&reply.text) })
    }

    fn same(&self, one: &str, other: &str) -> Result<Option<bool>> {
        self.0.same(one, other)
    }
}
