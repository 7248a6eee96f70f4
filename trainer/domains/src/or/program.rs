//! From code to the model that it states, solved.

use super::{
    Format,
    lp::{Lp, MAX_TIME, Optimum, Unsolved},
};
use crate::{
    Rejection,
    sandbox::{Ending, Sandbox},
};
use anyhow::Result;
use serde_json::{Value, json};
use std::time::{Duration, Instant};

impl From<Unsolved> for Rejection {
    fn from(unsolved: Unsolved) -> Self {
        // A model that no solver can finish is the policy's doing. Unscored, it would dodge the penalty.
        match unsolved {
            Unsolved::NoSolver(_) => Self::Unscored(unsolved.to_string()),
            _ => Self::Invalid(unsolved.to_string()),
        }
    }
}

pub(super) type Solved = Result<(Lp, Optimum), Rejection>;

pub(super) fn solved(model: Lp) -> Solved {
    let optimum = model.solve()?;
    Ok((model, optimum))
}

/// The outer error is code that states no model; the inner one is a model without an optimum.
pub(super) type Executed = Result<Result<(Lp, Optimum), Unsolved>, Rejection>;

pub(super) fn execute(code: &str, format: Format, sandbox: &Sandbox) -> Result<Executed> {
    match format {
        Format::Lp => Ok(Lp::parse(code)
            .map(|model| model.solve_or_ask_cbc(sandbox).map(|optimum| (model, optimum)))
            .map_err(|error| Rejection::Invalid(format!("not LP text: {error}")))),
        Format::Python => run_pulp(code, sandbox),
    }
}

pub(super) fn run(code: &str, format: Format, sandbox: &Sandbox) -> Result<Solved> {
    Ok(execute(code, format, sandbox)?.and_then(|outcome| Ok(outcome?)))
}

/// Answers the `solve()` calls of one program, and hands each outcome to `note`.
pub(crate) fn solving_for_pulp(
    sandbox: &Sandbox,
    mut note: impl FnMut(Result<(Lp, Optimum), Unsolved>),
) -> impl FnMut(&str) -> Value {
    let mut solving = Duration::ZERO;
    move |request| {
        let model = serde_json::from_str::<Lp>(request)
            .map_err(|error| Unsolved::Malformed(format!("cannot be read: {error}")));
        let start = Instant::now();
        let outcome = match solving < MAX_TIME {
            true => model.and_then(|model| Ok((model.solve_or_ask_cbc(sandbox)?, model))),
            false => Err(Unsolved::Undecided("the program's earlier models used up its time".into())),
        };
        solving += start.elapsed();
        let reply = match &outcome {
            Ok((optimum, _)) => json!({"status": "Optimal", "values": optimum.point}),
            Err(Unsolved::Infeasible) => json!({"status": "Infeasible"}),
            Err(Unsolved::Unbounded) => json!({"status": "Unbounded"}),
            Err(_) => json!({"status": "Not Solved"}),
        };
        note(outcome.map(|(optimum, model)| (model, optimum)));
        reply
    }
}

/// PuLP solves a model without variables by adding one of its own.
fn states_nothing(model: &Lp) -> bool {
    model.variables.iter().all(|variable| variable.name == "__dummy")
}

/// Each `solve()` in the program sends its model here, and the last one counts. Nothing it prints or sets is believed.
fn run_pulp(code: &str, sandbox: &Sandbox) -> Result<Executed> {
    let mut last = None;
    let ending = sandbox.run(code, solving_for_pulp(sandbox, |outcome| last = Some(outcome)))?;
    let last = last.filter(|outcome| !outcome.as_ref().is_ok_and(|(model, _)| states_nothing(model)));
    let last: Executed = last.ok_or_else(|| Rejection::Invalid("the program solves no model".into()));
    Ok(match ending {
        Ending::Finished => last,
        // Without an answer from the solver, a sound program may well fail.
        Ending::Failed(_) if matches!(last, Ok(Err(Unsolved::Undecided(_) | Unsolved::NoSolver(_)))) => last,
        Ending::Failed(why) => Err(Rejection::Invalid(why)),
        Ending::Unscored(why) => Err(Rejection::Unscored(why)),
    })
}
