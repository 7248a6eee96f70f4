//! Who solved whose problem: the rows that `stretch rank` reads.

use super::{
    file::read_rows,
    numbers::number,
    renaming::Renaming,
    schema::{Schema, listed, plain},
};
use anyhow::{Result, bail, ensure};
use icu_normalizer::ComposingNormalizerBorrowed;
use serde_json::Value;
use std::{
    collections::{BTreeSet, HashMap},
    path::Path,
};

const FIELDS: [(&str, &[&str]); 5] = [
    ("solver", &["solver_name", "person"]),
    ("author", &["author_name"]),
    ("problem", &["problem_id", "item"]),
    ("correct", &["is_correct", "solved"]),
    ("overruled", &[]),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub solver: String,
    /// Empty where the problem has none.
    pub author: String,
    /// Its name among that author's problems.
    pub problem: String,
    /// `None` is unscored.
    pub correct: Option<bool>,
    /// The author's answer was wrong.
    pub overruled: bool,
}

fn flag(record: &Value, name: &str, schema: &Schema) -> Result<Option<bool>> {
    let Some(value) = schema.find(record, name)? else { return Ok(None) };
    let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().into());
    Ok(match (&*plain(&text), number(value).ok()) {
        ("true" | "yes" | "y" | "correct", _) | (_, Some(1.0)) => Some(true),
        ("false" | "no" | "n" | "wrong" | "incorrect", _) | (_, Some(0.0)) => Some(false),
        ("na" | "nan" | "null" | "none" | "unscored", _) => None,
        _ if text.is_empty() => None,
        _ => {
            bail!("its `{name}` is \"{}\"; write 1, 0, true or false, or leave it empty", listed([&*text].into_iter()))
        }
    })
}

/// What two spellings of one name have in common.
fn as_read_aloud(name: &str) -> String {
    ComposingNormalizerBorrowed::new_nfkc().normalize(name.trim_end_matches('.')).to_lowercase()
}

pub fn read_outcomes(path: &Path, renamings: &[Renaming]) -> Result<Vec<Outcome>> {
    let schema = Schema::new(&FIELDS, &[], renamings)?;
    let outcomes = read_rows(path, &schema)?.without_blanks(&schema).parse(path, |record| {
        let [solver, author, problem] = ["solver", "author", "problem"].map(|name| schema.text(&record, name));
        let (solver, author, problem) = (solver?, author?, problem?);
        ensure!(!solver.is_empty() && !problem.is_empty(), "it names no solver, or no problem");
        schema.required(&record, "correct")?;
        let (correct, overruled) = (flag(&record, "correct", &schema)?, flag(&record, "overruled", &schema)?);
        Ok(Outcome { solver, author, problem, correct, overruled: overruled.unwrap_or(false) })
    })?;
    check_names(&outcomes, path)?;
    Ok(outcomes)
}

fn check_names(outcomes: &[Outcome], path: &Path) -> Result<()> {
    let names: BTreeSet<&String> = outcomes.iter().flat_map(|outcome| [&outcome.solver, &outcome.author]).collect();
    let mut spellings: HashMap<String, Vec<&String>> = HashMap::new();
    for name in names {
        let alike = spellings.entry(as_read_aloud(name)).or_default();
        for other in alike.iter() {
            let differ = format!("{}: {other:?} and {name:?} differ only in", path.display());
            let advice = "if they are one player, spell them alike";
            ensure!(other.to_lowercase() != name.to_lowercase(), "{differ} case; {advice}");
            log::warn!("warning: {differ} their encoding or a full stop; {advice}");
        }
        alike.push(name);
    }
    Ok(())
}
