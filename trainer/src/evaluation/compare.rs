//! The paired difference of two finished evaluations.

use super::{
    folder::{RESULTS, SUMMARY, read_json},
    statistics::{average, difference},
};
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use std::path::Path;
use stretch_domains::data::read_text;

fn finished(folder: &Path) -> Result<(Value, Vec<Value>)> {
    let read = || {
        let (summary, results) = (read_json(&folder.join(SUMMARY))?, read_text(&folder.join(RESULTS))?);
        let lines: Vec<Value> = serde_json::Deserializer::from_str(&results).into_iter().collect::<Result<_, _>>()?;
        ensure!(summary["n"] == lines.len(), "its {RESULTS} and its {SUMMARY} count different rows");
        Ok((summary, lines))
    };
    read().with_context(|| format!("{} is not a finished evaluation", folder.display()))
}

pub fn compare(a: &Path, b: &Path) -> Result<Value> {
    let ((first, first_lines), (second, second_lines)) = (finished(a)?, finished(b)?);
    let records = |summary: &Value| format!("{} of {}", summary["n"], summary["data"]);
    ensure!(
        first["data_sha256"] == second["data_sha256"],
        "the two are of different records: {}, and {}",
        records(&first),
        records(&second)
    );
    ensure!(first["rule"] == second["rule"], "the two use different rules: {} and {}", first["rule"], second["rule"]);
    let side = |folder: &Path, summary: &Value| {
        let mut side = json!({"folder": folder.display().to_string()});
        ["model", "sampling", "seed", "unscored"].into_iter().for_each(|key| side[key] = summary[key].clone());
        side
    };
    let mut report = json!({"data": first["data"], "rule": first["rule"], "a": side(a, &first), "b": side(b, &second)});

    let pairs = |field: &'static str| first_lines.iter().zip(&second_lines).map(move |(a, b)| (&a[field], &b[field]));
    let (shares, means): (&[_], &[_]) = match first["domain"].as_str() {
        Some("or") => (&[("er", "executed"), ("sa", "correct")], &[]),
        Some("math") => (&[("accuracy", "correct")], &[]),
        Some("custom") => (&[("accuracy", "correct")], &[("score", "score")]),
        _ => (&[("sr", "correct"), ("met_target", "met_target")], &[("at", "turns"), ("pg", "pg"), ("sl", "sl")]),
    };
    for (figure, field) in shares {
        report[*figure] = json!(difference(pairs(field).map(|(a, b)| (a.as_bool(), b.as_bool()))));
    }
    for (figure, field) in means {
        let over_both =
            |of: fn(f64, f64) -> f64| average(pairs(field).map(|(a, b)| Some(of(a.as_f64()?, b.as_f64()?))));
        let [a, b, gain] = [over_both(|a, _| a), over_both(|_, b| b), over_both(|a, b| b - a)];
        report[*figure] =
            json!({"n": gain.n, "a": a.value, "b": b.value, "difference": gain.value, "interval": gain.interval});
    }
    Ok(report)
}
