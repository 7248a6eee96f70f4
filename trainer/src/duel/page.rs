//! A duel's report.html. report/page/duel.d.ts describes its data.

use super::Record;
use crate::report::{self, formulas};
use anyhow::Result;
use serde_json::{Value, json};
use std::path::Path;
use stretch_arena::{Problem, Ratings};
use stretch_domains::math::last_chars;

const SCRIPT: &str = concat!(
    include_str!("../report/page/dom.js"),
    include_str!("../report/page/formulas.js"),
    include_str!("../report/page/duel-ratings.js"),
    include_str!("../report/page/duel.js"),
);
/// Of a verifier's reply, and of a malformed problem. calls.jsonl has them whole.
const SHOWN_CHARS: usize = 8000;

fn shown(problem: &Problem) -> Value {
    let answer = |answer: &str| [formulas::formula(answer, false)];
    let attempt = |attempt: &stretch_arena::Attempt| json!({"solver": attempt.solver, "answer": attempt.answer.as_deref().map(answer), "correct": attempt.correct});
    json!({
        "author": problem.author,
        "number": problem.number,
        "field": problem.field,
        "status": problem.status,
        "reason": problem.reason,
        "text": formulas::pieces(last_chars(&problem.text, SHOWN_CHARS)),
        "authors_answer": (!problem.authors_answer.is_empty()).then(|| answer(&problem.authors_answer)),
        "answer": problem.answer.as_deref().map(answer),
        "verification": problem.verification.as_deref().map(|text| formulas::pieces(last_chars(text, SHOWN_CHARS))),
        "attempts": Vec::from_iter(problem.attempts.iter().map(attempt)),
    })
}

pub fn write(folder: &Path, record: &Record, ratings: &Ratings) -> Result<()> {
    let problems = formulas::with_deep_stack(|| Vec::from_iter(record.problems.iter().map(shown)))?;
    report::write_page(
        folder,
        SCRIPT,
        &json!({"title": report::title(folder)?, "ratings": ratings, "problems": problems}),
    )
}
