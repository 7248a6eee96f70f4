//! What each role is told. Short prompts name the task and leave the format to a warm-up.

pub(super) mod marked;
pub(super) mod modelling;

use super::{Format, Settings, families::Problem};
use crate::{Prompt, judge};
use serde_json::json;

pub(super) fn fenced(code: &str, format: Format) -> String {
    format!("```{}\n{code}\n```", if format == Format::Python { "python" } else { "lp" })
}

fn language(format: Format) -> &'static str {
    match format {
        Format::Python => "Python with PuLP",
        Format::Lp => "lp_solve's LP format, as in `max: 3a + 5b; 2a + 8b <= 35; b >= 3; int a;`",
    }
}

pub fn learner(settings: &Settings, question: String) -> Prompt {
    let ending = match settings.format {
        Format::Python => "It may import pulp and the standard library, and must call solve() on the model.",
        Format::Lp => "Where the problem names its variables, use those names.",
    };
    let system = match (settings.short_prompts, settings.format) {
        (true, Format::Lp) => "Write the linear program.".into(),
        (true, Format::Python) => "Write the PuLP program.".into(),
        (false, format) => format!(
            "You solve optimization problems. Work out the variables, the objective and every constraint. \
             Then give the complete model in one fenced code block, in {}. {ending}",
            language(format)
        ),
    };
    Prompt::pair(&system, question)
}

pub(super) const SHORT_ADD: &str = "Add a constraint.";
const AIM: &str = "You set exercises in optimization for a student who should solve about half of them. \
    Add one new condition to the problem. It must change the optimal value and leave the problem feasible.";

pub(super) fn formal_scaffolder(settings: &Settings, problem: &Problem) -> Prompt {
    let model = problem.model.write(Format::Lp);
    if settings.short_prompts {
        return Prompt::pair(SHORT_ADD, model);
    }
    let forms: Vec<&str> = settings.kinds.iter().map(|kind| kind.example()).collect();
    let mut task = format!(
        "{AIM} Reply with that condition alone, using the problem's variables and whole numbers, in one of these forms:\n{}",
        forms.join("\n")
    );
    if !settings.stacks.is_empty() {
        task += &format!("\nOr join several linear ones; their number may be {:?}.", settings.stacks);
    }
    Prompt::pair(&task, model)
}

pub(super) fn short_with_program(settings: &Settings, problem: &Problem) -> Prompt {
    let model = fenced(&problem.model.write(settings.format), settings.format);
    Prompt::pair("Add a constraint, in words and in code.", format!("{}\n{model}", problem.text))
}

pub(super) fn short_in_words(text: &str) -> Prompt {
    Prompt::pair("Add a constraint, in words.", text)
}

/// The largest amount comes first, so that a small model finds it by its place.
pub(super) fn best_plan(problem: &Problem) -> String {
    let value_of = |name: &String| marked::rounded(problem.optimum.point.get(name).copied().unwrap_or(0.0));
    let mut amounts: Vec<_> = problem.model.variables.iter().map(|v| (&v.name, value_of(&v.name))).collect();
    amounts.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    amounts.iter().map(|(name, value)| format!("{name} = {value}")).collect::<Vec<_>>().join(", ")
}

/// `shape` counts through `or.kinds`, and then `or.stacks`.
pub(super) fn request_for(shape: usize, settings: &Settings) -> String {
    match settings.kinds.get(shape) {
        _ if settings.short_prompts => format!("Kind: {}", settings.shape_names()[shape]),
        Some(kind) => format!("Use this form: {}", kind.example()),
        None => format!("Join {} linear conditions.", settings.stacks[shape - settings.kinds.len()]),
    }
}

pub(super) fn auditor(problem: &str, paragraph: &str, program: &str) -> Prompt {
    judge::request(
        "You check exercises in optimization. You get a JSON object with a problem, a condition added to it, and a program. \
         Decide whether the condition has a single reading, and the program models the problem with exactly that condition.",
        &json!({"problem": problem, "condition": paragraph, "program": program}),
    )
}

pub(super) fn paragraph_auditor(problem: &str, paragraph: &str) -> Prompt {
    judge::request(
        "You check exercises in optimization. You get a JSON object with a problem and a condition added to it. Decide whether \
         the condition is a real addition with a single reading and every number that it needs, which neither limits the \
         objective itself nor gives away the optimal value, and which speaks only of the problem.",
        &json!({"problem": problem, "condition": paragraph}),
    )
}

pub(super) fn judge(problem: &str, program: &str, optimum: f64) -> Prompt {
    judge::request(
        "You mark solutions to optimization problems. You get a JSON object with a problem, a student's program, and the optimal \
         value that a solver found for the last model which the program solves. Decide whether that model has exactly the \
         problem's objective and constraints. Go by the code, not by its comments or by what it prints.",
        &json!({"problem": problem, "program": program, "optimal_value": optimum}),
    )
}
