//! A sweep's report: report.html, and the tables beside it.

use super::{
    layout::{CSV, MARKDOWN, run_name},
    manifest::{ListedArm, Manifest},
    results::ArmResults,
    tables,
};
use crate::{
    report::{self, Arm, Page, RunData, Table},
    support::files,
};
use anyhow::Result;
use std::path::Path;

fn read_runs(folder: &Path, arm: &ListedArm, runs_on_page: usize) -> Result<Vec<RunData>> {
    let mut runs = Vec::new();
    for (&seed, error) in &arm.errors {
        let path = folder.join(run_name(&arm.name, seed));
        // A run whose folder was removed will be made again.
        if path.exists() {
            let run = RunData::read(&path, runs_on_page)?;
            runs.push(run.with_error(error.clone()));
        }
    }
    Ok(runs)
}

fn write_page(folder: &Path, all_results: &[ArmResults], table: Table) -> Result<()> {
    let runs_on_page: usize = all_results.iter().map(|results| results.seeds().len()).sum();
    let mut arms = Vec::new();
    for results in all_results {
        let runs = read_runs(folder, &results.arm, runs_on_page)?;
        arms.push(Arm { name: results.arm.name.clone(), runs });
    }
    let page = Page { title: report::title(folder)?, table: Some(table), arms };
    page.write(folder)
}

/// Writes the tables and the report from the runs as they now are, and returns the Markdown.
pub fn write_report(folder: &Path) -> Result<String> {
    let manifest = Manifest::read(folder)?;
    let mut results = Vec::new();
    for arm in manifest.arms {
        results.push(ArmResults::read(folder, arm)?);
    }
    files::replace_with(&folder.join(CSV), |file| tables::write_csv(file, &results))?;
    let table = tables::table(&results);
    let markdown = tables::markdown(&table);
    files::replace(&folder.join(MARKDOWN), &markdown)?;
    write_page(folder, &results, table)?;
    Ok(markdown)
}
