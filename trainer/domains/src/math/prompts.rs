//! What each role is told.

use super::{Chain, Operation, Settings, Verifier};
use crate::{Prompt, judge::request};
use serde_json::json;

pub(super) const PROBLEM: &str = "Problem";
pub(super) const OPEN_FENCE: &str = "```python\n";
pub const SHORT_SOLVE: &str = "Work it out.";
pub const SHORT_HARDEN: &str = "Add one step.";
pub const SOLVE: &str = "Solve the problem. Reason step by step, then give the final answer alone in \\boxed{}.";
const HARDEN: &str = "You write problems of mathematics for a student, who should solve yours about half of the time. \
    Make the problem that you are given harder, by adding a condition or a step.";

pub fn learner(settings: &Settings, problem: String) -> Prompt {
    Prompt::pair(if settings.short_prompts { SHORT_SOLVE } else { SOLVE }, problem)
}

/// Asked for the number alone, a very small model almost always fails. It can go on from the expression.
pub fn prefill(chain: &Chain) -> String {
    format!("{chain} =")
}

/// For a formal step, or after a warm-up. marked.rs has the prompts with a worked example.
pub(super) fn scaffolder(settings: &Settings, problem: &str, chain: Option<&Chain>) -> Prompt {
    let shown = chain.filter(|_| settings.verifier == Verifier::Exact).map_or(problem.into(), Chain::to_string);
    if settings.short_prompts {
        return Prompt::pair(SHORT_HARDEN, shown);
    }
    let task = format!(
        "{HARDEN} Reply with one more step alone, such as `+ 12`, `- 5`, `* 3` or `/ 4`. Add or subtract 2 to {}; \
         multiply or divide by 2 to 12. The result must be a whole number above 0.",
        settings.largest
    );
    Prompt::pair(&task, shown)
}

pub(super) fn request_for(operation: Operation, settings: &Settings) -> String {
    let kind = operation.name();
    if settings.short_prompts { format!("Kind: {kind}") } else { format!("What you add must call for {kind}.") }
}

pub(super) fn auditor(problem: &str, program: Option<&str>) -> Prompt {
    const SOUND: &str = "Is this a complete problem of mathematics, with one reading and one answer?";
    match program {
        Some(program) => request(
            &format!("{SOUND} And does the program compute that answer?"),
            &json!({"problem": problem, "program": program}),
        ),
        None => request(SOUND, &json!({"problem": problem})),
    }
}

/// `base` is a problem with its checked program, as a second example.
pub(super) fn restatement(problem: &str, base: Option<(String, &str)>) -> Prompt {
    let task = "You turn a problem of mathematics into a Python program that computes `answer`. It may import sympy. \
        Reply with the program alone, as in the example.";
    let example = "A zoo has 40 birds. It gives away 12. Their number grows 3-fold. It keeps one in 4. It gets 9 more. \
        How many does it have now?";
    let program = "```python\nn = 40\nn -= 12\nn *= 3\nn //= 4\nn += 9\nanswer = n\n```";
    let mut examples = vec![(example.into(), program.into())];
    examples.extend(base.map(|(text, program)| (text, format!("{OPEN_FENCE}{program}\n```"))));
    Prompt::with_examples(task, examples, problem).with_prefill(OPEN_FENCE)
}

pub(super) fn judge(problem: &str, solution: &str, answer: &str) -> Prompt {
    let task = "Solve the problem yourself. Is the student's final answer right?";
    request(task, &json!({"problem": problem, "solution": solution, "final_answer": answer}))
}
