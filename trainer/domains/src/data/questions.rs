//! A row's question, whole: it may be a chat, or be spread over several columns.

use super::{
    rows::Rows,
    schema::{Schema, get, tidy},
};
use anyhow::{Result, bail, ensure};
use serde_json::Value;
use std::path::Path;

/// Columns that hold what a question asks about.
const LEADS: [&str; 4] = ["body", "context", "passage", "table"];
/// Columns that hold choices. How those are lettered, and whether the answer is a letter, only the user knows.
const CHOICES: [&str; 5] = ["options", "choices", "answer_choices", "option_a", "choice_a"];

patterns! {
    pub(super) TOTALS = r"(?i)^(grand ?|sub-?)?(totals?|sum|average|mean|count)\W*(\(.*\))?$";
}

/// The column that holds a question's choices, if one does.
pub(super) fn separate_choices(row: &Value) -> Option<&'static str> {
    let is_filled = |column: &&str| match get(row, column).ok().flatten() {
        None | Some(Value::Null) => false,
        Some(choices) => choices.to_string().contains(char::is_alphanumeric),
    };
    let lettered = ["A", "B", "C"].iter().all(is_filled).then_some("A+B+C");
    CHOICES.into_iter().find(is_filled).or(lettered)
}

/// The question after what it asks about.
pub(super) fn with_leads(row: &Value, mut question: String) -> Result<String> {
    for column in LEADS {
        let lead = get(row, column)?.and_then(Value::as_str).map(tidy).unwrap_or_default();
        // One word is only a tag.
        if lead.contains(char::is_whitespace) && !question.contains(&lead) {
            question = if lead.contains(&question) { lead } else { format!("{lead}\n{question}") };
        }
    }
    Ok(question)
}

pub(super) fn check_is_problem(question: &str) -> Result<()> {
    ensure!(!question.trim().is_empty(), "its question is empty");
    ensure!(!TOTALS.is_match(question.trim()), "it is a row of totals, not a problem; remove it");
    Ok(())
}

fn question(row: &Value, schema: &Schema) -> Result<String> {
    if let Some(text) = row.as_str() {
        return Ok(tidy(text));
    }
    let question = schema.text(row, "question")?;
    if schema.is_renamed("question") || question.is_empty() {
        return Ok(question);
    }
    if let Some(column) = separate_choices(row) {
        bail!(
            "its choices are apart from its question; join them with --columns question=COLUMN+{column}, \
             or leave them out with --columns question=COLUMN"
        );
    }
    with_leads(row, question)
}

/// `record` takes each row, its question, and its answer if it has one.
pub(super) fn questions<T>(
    rows: Rows,
    path: &Path,
    schema: &Schema,
    needs_answers: bool,
    record: impl Fn(&Value, String, Option<&Value>) -> Result<T>,
) -> Result<Vec<T>> {
    let has_answers = rows.values().any(|row| !matches!(schema.find(&row, "answer"), Ok(None)));
    rows.parse(path, |row| {
        let question = question(&row, schema)?;
        check_is_problem(&question)?;
        if !has_answers && (needs_answers || schema.is_renamed("answer")) {
            schema.required(&row, "answer")?;
        }
        record(&row, question, schema.find(&row, "answer")?)
    })
}
