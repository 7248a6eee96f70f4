//! A sweep's table, in the terminal and as CSV and Markdown, and its report.

use super::folder::{CSV, ListedArm, MANIFEST, MARKDOWN, Manifest, run_name};
use crate::{
    evaluation::statistics::{Estimate, average},
    files,
    group::mean,
    report::{self, Arm, Page, RunData, Table},
    run_folder::Summary,
};
use anyhow::Result;
use std::{collections::BTreeMap, path::Path};

const NOTE: &str = "Held-out accuracy in %, as the mean over finished seeds with Student's 95% interval. \
    A difference is taken seed by seed. A kind is at zero if no attempt at it succeeded in some seed.";

/// An arm's finished runs, by seed.
struct Finished(BTreeMap<u64, Summary>);

struct Row<'a> {
    arm: &'a ListedArm,
    finished: &'a Finished,
    /// From the control, unless this is it.
    difference: Estimate,
}

fn last(run: &Summary) -> Option<f64> {
    run.heldout.r#final.as_ref()?.accuracy
}

impl Finished {
    fn read(folder: &Path, arm: &ListedArm) -> Result<Self> {
        let mut runs = BTreeMap::new();
        for &seed in arm.errors.keys() {
            let summary = Summary::read(&folder.join(run_name(&arm.name, seed)))?;
            runs.extend(summary.filter(|run| run.heldout.r#final.is_some()).map(|run| (seed, run)));
        }
        Ok(Self(runs))
    }

    fn after_warmup(&self) -> Option<f64> {
        mean(self.0.values().filter_map(|run| run.heldout.after_warmup.as_ref()?.accuracy))
    }

    fn accuracy(&self) -> Estimate {
        average(self.0.values().map(last))
    }

    fn tokens(&self) -> Option<f64> {
        mean(self.0.values().map(|run| run.generated_tokens as f64))
    }

    fn kinds_at_zero(&self) -> usize {
        let kinds = self.0.values().flat_map(|run| &run.heldout.r#final).flat_map(|accuracy| &accuracy.by_kind);
        kinds.filter(|(_, accuracy)| **accuracy == 0.0).collect::<BTreeMap<_, _>>().len()
    }
}

impl Row<'_> {
    const HEADER: [&'static str; 8] =
        ["Arm", "Seeds", "Warm-up", "Final", "Against the control", "Final by seed", "Kinds at zero", "Tokens"];
    const CSV_HEADER: [&'static str; 15] = [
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
    ];

    fn cells(&self) -> Vec<String> {
        let Self { arm, finished, difference } = self;
        let or_dash = |text: Option<String>| text.unwrap_or("-".into());
        let points = |share: f64| format!("{:.1}", 100.0 * share);
        let with_interval = |estimate: &Estimate, value: fn(f64) -> String| {
            let reach =
                estimate.interval.map_or(String::new(), |[low, high]| format!(" ± {}", points((high - low) / 2.0)));
            or_dash(estimate.value.map(|share| value(100.0 * share) + &reach))
        };
        let of_seed = |(seed, error): (_, &Option<String>)| match finished.0.get(seed) {
            None if error.is_some() => "failed".into(),
            run => or_dash(run.and_then(last).map(points)),
        };
        vec![
            arm.name.clone(),
            format!("{} of {}", finished.0.len(), arm.errors.len()),
            or_dash(finished.after_warmup().map(points)),
            with_interval(&finished.accuracy(), |value| format!("{value:.1}")),
            if arm.control == arm.name {
                "control".into()
            } else {
                with_interval(difference, |value| format!("{value:+.1}"))
            },
            arm.errors.iter().map(of_seed).collect::<Vec<_>>().join(", "),
            or_dash(finished.accuracy().value.map(|_| finished.kinds_at_zero().to_string())),
            or_dash(finished.tokens().map(|tokens| format!("{tokens:.0}"))),
        ]
    }

    /// Accuracies are from 0 to 1, and what is not known is empty.
    fn record(&self) -> impl serde::Serialize {
        let Self { arm, finished, difference } = self;
        let with_ends = |estimate: &Estimate| {
            (estimate.value, estimate.interval.map(|ends| ends[0]), estimate.interval.map(|ends| ends[1]))
        };
        let failed =
            arm.errors.iter().filter(|(seed, error)| error.is_some() && !finished.0.contains_key(seed)).count();
        (
            (&arm.name, &arm.control, arm.errors.len(), finished.0.len(), finished.after_warmup()),
            (with_ends(&finished.accuracy()), difference.n, with_ends(difference)),
            (finished.accuracy().value.map(|_| finished.kinds_at_zero()), finished.tokens(), failed),
        )
    }
}

/// With its columns aligned, so that it reads in a terminal too.
fn markdown(table: &Table) -> String {
    let width = |column: usize| table.rows.iter().chain([&table.header]).map(|row| row[column].chars().count()).max();
    let widths: Vec<usize> = (0..table.header.len()).filter_map(width).collect();
    let line = |cells: &Vec<String>| {
        cells.iter().zip(&widths).map(|(cell, width)| format!("| {cell:width$} ")).collect::<String>() + "|\n"
    };
    let rule = widths.iter().map(|width| "-".repeat(*width)).collect();
    format!("{}\n{}\n", [&table.header, &rule].into_iter().chain(&table.rows).map(line).collect::<String>(), table.note)
}

pub fn is_sweep(folder: &Path) -> bool {
    folder.join(MANIFEST).is_file()
}

/// Writes the tables and the report from the runs as they now are, and returns the Markdown.
pub fn write_report(folder: &Path) -> Result<String> {
    let arms = Manifest::read(folder)?.arms;
    let finished =
        arms.iter().map(|arm| Ok((&arm.name, Finished::read(folder, arm)?))).collect::<Result<BTreeMap<_, _>>>()?;
    let difference = |ListedArm { name, control, .. }: &ListedArm| {
        let control = finished.get(control).filter(|_| control != name);
        average(finished[name].0.iter().map(|(seed, run)| Some(last(run)? - last(control?.0.get(seed)?)?)))
    };
    let rows: Vec<Row> =
        arms.iter().map(|arm| Row { arm, finished: &finished[&arm.name], difference: difference(arm) }).collect();
    files::replace_with(&folder.join(CSV), |file| {
        let mut csv = csv::WriterBuilder::new().has_headers(false).from_writer(file);
        csv.write_record(Row::CSV_HEADER)?;
        rows.iter().try_for_each(|row| csv.serialize(row.record()))?;
        Ok(csv.flush()?)
    })?;
    let table = Table {
        header: Row::HEADER.map(String::from).into(),
        rows: rows.iter().map(Row::cells).collect(),
        note: NOTE.into(),
    };
    let text = markdown(&table);
    files::replace(&folder.join(MARKDOWN), &text)?;

    let runs = arms.iter().map(|arm| arm.errors.len()).sum();
    let with_runs = |arm: &ListedArm| {
        let read = |(seed, error): (&u64, &Option<String>)| {
            Ok(RunData::read(&folder.join(run_name(&arm.name, *seed)), runs)?.with_error(error.clone()))
        };
        // A run whose folder was removed will be made again.
        let present = arm.errors.iter().filter(|(seed, _)| folder.join(run_name(&arm.name, **seed)).exists());
        Ok(Arm { name: arm.name.clone(), runs: present.map(read).collect::<Result<_>>()? })
    };
    let arms = arms.iter().map(with_runs).collect::<Result<_>>()?;
    Page { title: report::title(folder)?, table: Some(table), arms }.write(folder)?;
    Ok(text)
}
