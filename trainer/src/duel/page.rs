//! A duel's report.html. report/page/duel.d.ts describes its data.

use crate::report::{self, formulas};
use anyhow::Result;
use serde_json::{Value, json};
use std::path::Path;
use stretch_arena::{Attempt, Problem, Ratings};
use stretch_domains::math::last_chars;

const SCRIPT: &str = concat!(
    include_str!("../report/page/dom.js"),
    include_str!("../report/page/address.js"),
    include_str!("../report/page/tables.js"),
    include_str!("../report/page/canvas.js"),
    include_str!("../report/page/formulas.js"),
    include_str!("../report/page/duel-tags.js"),
    include_str!("../report/page/duel-ratings.js"),
    include_str!("../report/page/duel-chart.js"),
    include_str!("../report/page/duel.js"),
);
/// Of a verifier's reply, and of a malformed problem. calls.jsonl has them whole.
const SHOWN_CHARS: usize = 8000;

fn shown_text(text: &str) -> Vec<formulas::Piece> {
    formulas::pieces(last_chars(text, SHOWN_CHARS))
}

fn shown_answer(answer: &str) -> Vec<formulas::Piece> {
    let displayed = false;
    vec![formulas::formula(answer, displayed)]
}

fn shown_attempt(attempt: &Attempt) -> Value {
    json!({
        "solver": attempt.solver,
        "answer": attempt.answer.as_deref().map(shown_answer),
        "correct": attempt.correct,
    })
}

fn shown_problem(problem: &Problem) -> Value {
    let authors_answer =
        if problem.authors_answer.is_empty() { None } else { Some(shown_answer(&problem.authors_answer)) };
    let attempts: Vec<Value> = problem.attempts.iter().map(shown_attempt).collect();
    json!({
        "author": problem.author,
        "number": problem.number,
        "field": problem.field,
        "status": problem.status,
        "reason": problem.reason,
        "text": shown_text(&problem.text),
        "authors_answer": authors_answer,
        "answer": problem.answer.as_deref().map(shown_answer),
        "verification": problem.verification.as_deref().map(shown_text),
        "attempts": attempts,
    })
}

pub fn write(folder: &Path, problems: &[Problem], ratings: &Ratings) -> Result<()> {
    let shown: Vec<Value> = formulas::with_deep_stack(|| problems.iter().map(shown_problem).collect())?;
    let title = report::title(folder)?;
    let data = json!({"title": title, "ratings": ratings, "problems": shown});
    report::write_page(folder, SCRIPT, &data)
}
