//! The Scaffolder's prompts for a reply in marked parts, and the auditor's for a restatement.
//!
//! At temperature 1 a 3B model follows an example much better than a description, and rambles if asked to reason.

use super::{fenced, language};
use crate::{
    Prompt,
    or::{Format, Settings, Verifier, constraint::Constraint, families::Problem},
};
use std::ops::RangeInclusive;

pub const CONDITION: &str = "Condition";

/// To two places, as a label would be.
pub(super) fn rounded(value: f64) -> f64 {
    (value * 100.0).round() / 100.0 + 0.0
}

/// Without a program, the reply is its paragraph alone.
pub fn reply(paragraph: &str, program: Option<&str>, format: Format) -> String {
    let program = program.map(|code| format!("\n{}", fenced(code, format)));
    format!("{CONDITION}: {paragraph}{}", program.unwrap_or_default())
}

pub fn instructions(settings: &Settings) -> String {
    let program = match (settings.verifier, settings.format) {
        (Verifier::Consensus | Verifier::Judge, _) => String::new(),
        (_, Format::Python) => ", and then the PuLP code that adds it to the model m".into(),
        (_, format) => format!(", and then the lines that add it to the model, in {}", language(format)),
    };
    format!(
        "You add one condition to an optimization problem, for a student who should solve about half of them. \
         Reply exactly as in the example: the condition in one sentence{program}. Write nothing else."
    )
}

pub fn given_problem(text: &str, optimum: Option<f64>) -> String {
    let value = optimum.map(|optimum| format!("The best value is now {}. ", rounded(optimum)));
    format!(
        "{text}\n{}The condition must change the best value, and leave some plan possible.",
        value.unwrap_or_default()
    )
}

/// A line for each variable that has other words than its name.
fn legend(problem: &Problem) -> String {
    let meanings = problem.model.variables.iter().zip(&problem.amounts).filter(|(v, amount)| v.name != **amount);
    meanings.map(|(v, amount)| format!("\n{} is {amount}.", v.name)).collect()
}

/// With the model and its best plan, for a Scaffolder that finds a condition by itself.
pub fn problem_with_plan(problem: &Problem, format: Format) -> String {
    let value_of = |name: &String| rounded(problem.optimum.point.get(name).copied().unwrap_or(0.0));
    let plan: Vec<_> = problem.model.variables.iter().map(|v| format!("{} = {}", v.name, value_of(&v.name))).collect();
    format!(
        "{}{}\n{}\nThe best value is now {}, at {}. The condition must rule that plan out, and leave another possible.",
        problem.text,
        if problem.is_given { legend(problem) } else { String::new() },
        fenced(&problem.model.write(format), format),
        rounded(problem.optimum.value),
        plan.join(", ")
    )
}

/// The best plan is left out: beside an idea, models copy its values for N.
pub fn problem_with_idea(problem: &Problem, idea: &Constraint, numbers: &RangeInclusive<usize>) -> String {
    let (least, most) = (numbers.start(), numbers.end());
    format!(
        "{}\nThe best value is now {}.\nIdea: {}. It changes the best value if N is {}.",
        problem.text,
        rounded(problem.optimum.value),
        idea.statement(problem, "N"),
        if least == most { least.to_string() } else { format!("from {least} to {most}") }
    )
}

pub const ALLOWED: &str = "Allowed";
pub const EXTRA_COST: &str = "Extra cost";

const RESTATE: &str = "You translate one condition into two Python expressions over a problem's variables. \
    Allowed: whether a plan meets the condition. Extra cost: any cost that the condition adds. \
    Translate the condition alone, and never solve the problem.";
const POTTERY: &str = "Problem: A shop makes x1 cups, x2 plates and x3 bowls, which earn $2, $9 and $4 each. \
    They take 1, 5 and 3 kg of clay, out of 38. Maximize profit.\n\n";
/// Conditions on `POTTERY`, each with its test and its extra cost.
const RESTATEMENTS: [[&str; 3]; 4] = [
    ["No cups may be made unless there are 7 bowls or more.", "x1 == 0 or x3 >= 7", "0"],
    ["A fee of $4 is due for each plate by which their number exceeds 20.", "True", "4*max(0, x2 - 20)"],
    ["If bowls are made, then cups must number at least 12.", "x3 == 0 or x1 >= 12", "0"],
    ["Plates and bowls need 6 and 8 tokens each, and there are 50.", "6*x2 + 8*x3 <= 50", "0"],
];

pub fn restatement(problem: &Problem, paragraph: &str) -> Prompt {
    let ask = |about: &str, condition: &str| format!("{about}Condition to translate: {condition}");
    let examples = RESTATEMENTS.into_iter().enumerate().map(|(index, [condition, allowed, extra_cost])| {
        (
            ask(if index == 0 { POTTERY } else { "" }, condition),
            format!("{ALLOWED}: {allowed}\n{EXTRA_COST}: {extra_cost}"),
        )
    });
    let mut about = format!("Problem: {}{}", problem.text, legend(problem));
    // Where variables have no words, only the base model shows what they are.
    if problem.amounts.len() < problem.model.variables.len() {
        about += &format!("\nIts model: {}", problem.model.write(Format::Lp));
    }
    let request = ask(&format!("{about}\n\n"), paragraph);
    Prompt::with_examples(RESTATE, examples, request).with_prefill(format!("{ALLOWED}:"))
}
