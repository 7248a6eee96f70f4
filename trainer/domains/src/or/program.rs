//! From a reply to the model that it states, solved.

use super::{
    Format,
    lp::{Lp, MAX_TIME, Optimum, Unsolved},
};
use crate::{
    Rejection,
    sandbox::{Ending, Sandbox},
};
use anyhow::Result;
use serde_json::json;
use std::time::{Duration, Instant};

/// The text before the first fenced block, and the code: the last block that holds a whole model, or else the
/// last. A block that was cut off runs to the end. Without a fence there is no code.
pub(super) fn split_reply(reply: &str, format: Format) -> (&str, Option<String>) {
    let mut parts = reply.split("```");
    let before = parts.next().unwrap_or_default().trim();
    let blocks = parts.step_by(2).map(|block| block.split_once('\n').map_or(block, |(_language, code)| code));
    let signs_of_a_model = |block: &&str| match format {
        Format::Python => ["LpProblem(", "solve("].iter().filter(|sign| block.contains(**sign)).count(),
        Format::Lp => usize::from(block.contains(';')) + usize::from(Lp::parse(block).is_ok()),
    };
    (before, blocks.max_by_key(signs_of_a_model).map(unindented))
}

/// A block inside a list item is indented as a whole.
fn unindented(block: &str) -> String {
    let indent = |line: &str| line.len() - line.trim_start_matches([' ', '\t']).len();
    let common = block.lines().filter(|line| !line.trim().is_empty()).map(indent).min().unwrap_or(0);
    block.trim_end().lines().map(|line| &line[common.min(indent(line))..]).collect::<Vec<_>>().join("\n")
}

/// The code of a reply that may also be bare code.
pub(super) fn code_of(reply: &str, format: Format) -> String {
    split_reply(reply, format).1.unwrap_or_else(|| reply.into())
}

impl From<Unsolved> for Rejection {
    fn from(unsolved: Unsolved) -> Self {
        match unsolved {
            Unsolved::Undecided(_) => Self::Unscored(unsolved.to_string()),
            _ => Self::Invalid(unsolved.to_string()),
        }
    }
}

pub(super) type Solved = Result<(Lp, Optimum), Rejection>;

pub(super) fn solved(model: Lp) -> Solved {
    let optimum = model.solve()?;
    Ok((model, optimum))
}

pub(super) fn run(code: &str, format: Format, sandbox: &Sandbox) -> Result<Solved> {
    match format {
        Format::Lp => {
            Ok(Lp::parse(code).map_err(|error| Rejection::Invalid(format!("not LP text: {error}"))).and_then(solved))
        }
        Format::Python => run_pulp(code, sandbox),
    }
}

/// Each `solve()` in the program sends its model here, and the last one counts. Nothing it prints or sets is believed.
fn run_pulp(code: &str, sandbox: &Sandbox) -> Result<Solved> {
    let mut last: Solved = Err(Rejection::Invalid("the program solves no model".into()));
    let mut solving = Duration::ZERO;
    let ending = sandbox.run(code, |request| {
        let model = serde_json::from_str::<Lp>(request)
            .map_err(|error| Unsolved::Malformed(format!("cannot be read: {error}")));
        let start = Instant::now();
        let outcome = match solving < MAX_TIME {
            true => model.and_then(|model| Ok((model.solve()?, model))),
            false => Err(Unsolved::Undecided("the program's earlier models used up its time".into())),
        };
        solving += start.elapsed();
        let reply = match &outcome {
            Ok((optimum, _)) => json!({"status": "Optimal", "values": optimum.point}),
            Err(Unsolved::Infeasible) => json!({"status": "Infeasible"}),
            Err(Unsolved::Unbounded) => json!({"status": "Unbounded"}),
            Err(_) => json!({"status": "Not Solved"}),
        };
        last = outcome.map(|(optimum, model)| (model, optimum)).map_err(Rejection::from);
        reply
    })?;
    Ok(match ending {
        Ending::Finished => last,
        // Without an answer from the solver, a sound program may well fail.
        Ending::Failed(_) if matches!(last, Err(Rejection::Unscored(_))) => last,
        Ending::Failed(why) => Err(Rejection::Invalid(why)),
        Ending::Unscored(why) => Err(Rejection::Unscored(why)),
    })
}
