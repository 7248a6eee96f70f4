//! Optimisation problems, each with its label if it has one.

use super::{
    declarations::relaxation,
    file::{read_rows, read_text},
    numbers::number,
    questions::questions,
    renaming::Renaming,
    rows::Rows,
    schema::{Schema, get, plain, tidy},
};
use anyhow::{Context, Result, bail, ensure};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use std::{fs, path::Path};

const FIELDS: [(&str, &[&str]); 2] = [
    (
        "question",
        &[
            "en_question",
            "problem",
            "document",
            "problem_description",
            "problem_statement",
            "text",
            "description",
            "prompt",
        ],
    ),
    (
        "answer",
        &[
            "en_answer",
            "optimal_value",
            "optimum",
            "objective_value",
            "ground_truth",
            "label",
            "reward_model.ground_truth",
            "results.*",
        ],
    ),
];
const MODEL_FIELDS: [(&str, &[&str]); 2] = [("program", &[]), ("relaxation", &[])];
/// Published sets write these where they have no label.
const NO_LABEL_NUMBERS: [f64; 2] = [-9999.0, -99999.0];
const NO_LABEL_WORDS: [&str; 6] = ["", "none", "null", "nan", "na", "unknown"];
const NO_OPTIMUM_WORDS: [&str; 6] =
    ["infeasible", "unbounded", "nobestsolution", "nosolution", "nooptimalsolution", "nofeasiblesolution"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Label {
    Optimum(f64),
    /// Infeasible or unbounded: published sets do not tell them apart.
    NoOptimum,
}

impl Serialize for Label {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Optimum(value) => serializer.serialize_f64(*value),
            Self::NoOptimum => serializer.serialize_str("infeasible"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct GivenProblem {
    pub question: String,
    pub answer: Option<Label>,
    /// Its model, in PuLP or as LP text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    /// Its model as LP text that leaves open which variables are whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub relaxation: Option<String>,
}

impl GivenProblem {
    pub fn new(question: impl Into<String>, answer: Option<Label>) -> Self {
        Self { question: question.into(), answer, program: None, relaxation: None }
    }

    pub fn optimum(&self) -> Option<f64> {
        if let Some(Label::Optimum(value)) = self.answer { Some(value) } else { None }
    }
}

fn label(answer: &Value) -> Result<Option<Label>> {
    match answer {
        Value::Null => Ok(None),
        Value::Object(map) if map.len() == 1 => map.values().next().map_or(Ok(None), label),
        Value::Array(items) => match &items[..] {
            [] => Ok(None),
            [only] => label(only),
            _ => bail!("its answer is a list of {} values", items.len()),
        },
        Value::String(text) if text.is_ascii() && NO_LABEL_WORDS.contains(&&*plain(text)) => Ok(None),
        Value::String(text) if NO_OPTIMUM_WORDS.contains(&&*plain(text)) => Ok(Some(Label::NoOptimum)),
        _ => {
            let list = answer.as_str().and_then(|text| serde_json::from_str(text).ok()).filter(Value::is_array);
            if let Some(list) = list {
                return label(&list);
            }
            let value = number(answer).context("its answer")?;
            Ok((!NO_LABEL_NUMBERS.contains(&value)).then_some(Label::Optimum(value)))
        }
    }
}

/// ComplexOR's layout: a folder for each problem, whose numbers are only in its sample.json.
fn folder_rows(path: &Path) -> Result<Rows> {
    let entries = fs::read_dir(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut folders = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    folders.sort();
    folders.push(path.into());
    folders.retain(|folder| ["description.txt", "sample.json"].iter().any(|name| folder.join(name).exists()));
    ensure!(!folders.is_empty(), "{} is a folder, but not of folders with a description.txt", path.display());
    let mut rows = Rows::default();
    for folder in folders {
        let (description, file) = (tidy(&read_text(&folder.join("description.txt"))?), folder.join("sample.json"));
        let samples = serde_json::from_str(&read_text(&file)?);
        let samples = match samples.with_context(|| format!("{} is not JSON", file.display()))? {
            Value::Array(samples) => samples,
            sample => vec![sample],
        };
        ensure!(!samples.is_empty(), "{} has no sample", file.display());
        for sample in samples {
            let input = get(&sample, "input")?.with_context(|| format!("{} has no `input`", file.display()))?;
            let record =
                json!({"question": format!("{description}\n\nData: {input}"), "answer": get(&sample, "output")?});
            rows.push(folder.file_name().unwrap_or_default().display().to_string(), record)?;
        }
    }
    Ok(rows)
}

fn problem(question: String, answer: Option<&Value>) -> Result<GivenProblem> {
    Ok(GivenProblem::new(question, answer.map(label).transpose()?.flatten()))
}

fn rows_and_schema(path: &Path, fields: &[(&'static str, &[&str])], renamings: &[Renaming]) -> Result<(Rows, Schema)> {
    let schema = Schema::new(fields, &[], renamings)?.with_numbers(&["answer"]);
    let rows = if path.is_dir() { folder_rows(path)? } else { read_rows(path, &schema)?.without_blanks(&schema) };
    Ok((rows, schema))
}

pub fn read_problems(path: &Path, renamings: &[Renaming]) -> Result<Vec<GivenProblem>> {
    let (rows, schema) = rows_and_schema(path, &FIELDS, renamings)?;
    questions(rows, path, &schema, false, |_, question, answer| problem(question, answer))
}

/// The file must have an answer column, though rows may leave it empty.
pub fn read_labelled_problems(path: &Path, renamings: &[Renaming]) -> Result<Vec<GivenProblem>> {
    let (rows, schema) = rows_and_schema(path, &FIELDS, renamings)?;
    questions(rows, path, &schema, true, |_, question, answer| problem(question, answer))
}

/// For training, with the models that come with them.
pub fn read_contexts(path: &Path, renamings: &[Renaming]) -> Result<Vec<GivenProblem>> {
    let (rows, schema) = rows_and_schema(path, &[FIELDS, MODEL_FIELDS].concat(), renamings)?;
    questions(rows, path, &schema, false, |row, question, answer| {
        let text_of = |field| {
            let text = schema.find(row, field)?.and_then(Value::as_str).map(tidy);
            anyhow::Ok(text.filter(|text| !text.is_empty()))
        };
        Ok(GivenProblem {
            program: text_of("program")?,
            relaxation: text_of("relaxation")?.or_else(|| relaxation(row)),
            ..problem(question, answer)?
        })
    })
}
