//! A sweep's results, a row for each arm: as a table for people, and as CSV.

use super::results::ArmResults;
use crate::{report::Table, support::statistics::Estimate};
use anyhow::Result;
use serde::Serialize;
use std::io::Write;

const HEADER: [&str; 10] = [
    "Arm",
    "Seeds",
    "Warm-up",
    "Final",
    "Against the control",
    "Final by seed",
    "Kinds at zero",
    "Tokens",
    "Problems",
    "Solution tokens",
];
const NOTE: &str = "Held-out accuracy in %, as the mean over finished seeds with a 95% interval that allows for the seeds and \
    for the problems. \
    A difference is taken seed by seed. A kind is at zero if no attempt at it succeeded in some seed. \
    Solution tokens are those of authors' solutions that the Learner was trained on, besides the generated ones.";
const UNKNOWN: &str = "-";

fn or_unknown(text: Option<String>) -> String {
    text.unwrap_or_else(|| UNKNOWN.to_string())
}

fn points(share: f64) -> String {
    format!("{:.1}", 100.0 * share)
}

fn signed_points(share: f64) -> String {
    format!("{:+.1}", 100.0 * share)
}

fn with_interval(estimate: &Estimate, show: fn(f64) -> String) -> String {
    let Some(value) = estimate.value else { return UNKNOWN.to_string() };
    match estimate.interval {
        Some([low, high]) => format!("{} ± {}", show(value), points((high - low) / 2.0)),
        None => show(value),
    }
}

fn final_by_seed(results: &ArmResults) -> String {
    let mut cells = Vec::new();
    for seed in results.seeds() {
        if results.has_failed(seed) {
            cells.push("failed".to_string());
        } else {
            cells.push(or_unknown(results.final_accuracy_of(seed).map(points)));
        }
    }
    cells.join(", ")
}

fn against_the_control(results: &ArmResults, arms: &[ArmResults]) -> String {
    if results.is_control() {
        return "control".to_string();
    }
    with_interval(&results.difference(arms), signed_points)
}

fn row(results: &ArmResults, arms: &[ArmResults]) -> Vec<String> {
    vec![
        results.arm.name.clone(),
        format!("{} of {}", results.finished.len(), results.seeds().len()),
        or_unknown(results.after_warmup().map(points)),
        with_interval(&results.final_accuracy(), points),
        against_the_control(results, arms),
        final_by_seed(results),
        or_unknown(results.kinds_at_zero().map(|kinds| kinds.to_string())),
        or_unknown(results.generated_tokens().map(|tokens| format!("{tokens:.0}"))),
        or_unknown(results.problems().map(|problems| problems.to_string())),
        or_unknown(results.solution_tokens().map(|tokens| format!("{tokens:.0}"))),
    ]
}

pub fn table(arms: &[ArmResults]) -> Table {
    Table {
        header: HEADER.map(String::from).into(),
        rows: arms.iter().map(|results| row(results, arms)).collect(),
        note: NOTE.into(),
    }
}

fn column_widths(table: &Table) -> Vec<usize> {
    let mut widths: Vec<usize> = table.header.iter().map(|title| title.chars().count()).collect();
    for row in &table.rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    widths
}

fn markdown_line(cells: &[String], widths: &[usize]) -> String {
    let mut line = String::new();
    for (cell, &width) in cells.iter().zip(widths) {
        line += &format!("| {cell:width$} ");
    }
    line + "|\n"
}

/// With its columns aligned, so that it reads in a terminal too.
pub fn markdown(table: &Table) -> String {
    let widths = column_widths(table);
    let rule: Vec<String> = widths.iter().map(|&width| "-".repeat(width)).collect();
    let mut lines = markdown_line(&table.header, &widths);
    lines += &markdown_line(&rule, &widths);
    for row in &table.rows {
        lines += &markdown_line(row, &widths);
    }
    format!("{lines}\n{}\n", table.note)
}

const CSV_HEADER: [&str; 17] = [
    "arm",
    "control",
    "seeds",
    "finished",
    "after_warmup",
    "final",
    "final_low",
    "final_high",
    "pairs",
    "difference",
    "difference_low",
    "difference_high",
    "kinds_at_zero",
    "generated_tokens",
    "failed",
    "problems",
    "solution_tokens",
];

/// In the order of `CSV_HEADER`. Accuracies are from 0 to 1, and what is not known is empty.
#[derive(Serialize)]
struct CsvRow<'a> {
    arm: &'a str,
    control: &'a str,
    seeds: usize,
    finished: usize,
    after_warmup: Option<f64>,
    r#final: Option<f64>,
    final_low: Option<f64>,
    final_high: Option<f64>,
    pairs: usize,
    difference: Option<f64>,
    difference_low: Option<f64>,
    difference_high: Option<f64>,
    kinds_at_zero: Option<usize>,
    generated_tokens: Option<f64>,
    failed: usize,
    problems: Option<usize>,
    solution_tokens: Option<f64>,
}

pub fn write_csv(file: &mut dyn Write, arms: &[ArmResults]) -> Result<()> {
    let mut csv = csv::WriterBuilder::new().has_headers(false).from_writer(file);
    csv.write_record(CSV_HEADER)?;
    for results in arms {
        let accuracy = results.final_accuracy();
        let difference = results.difference(arms);
        csv.serialize(CsvRow {
            arm: &results.arm.name,
            control: &results.arm.control,
            seeds: results.seeds().len(),
            finished: results.finished.len(),
            after_warmup: results.after_warmup(),
            r#final: accuracy.value,
            final_low: accuracy.interval.map(|[low, _]| low),
            final_high: accuracy.interval.map(|[_, high]| high),
            pairs: difference.n,
            difference: difference.value,
            difference_low: difference.interval.map(|[low, _]| low),
            difference_high: difference.interval.map(|[_, high]| high),
            kinds_at_zero: results.kinds_at_zero(),
            generated_tokens: results.generated_tokens(),
            failed: results.failures(),
            problems: results.problems(),
            solution_tokens: results.solution_tokens(),
        })?;
    }
    Ok(csv.flush()?)
}
