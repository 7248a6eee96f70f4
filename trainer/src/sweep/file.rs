//! From a sweep file to each arm's settings: the file's, the ablation's, `[arms.NAME]`, `--set`, and last the grid.

use super::{
    grid::{GridPoint, MAX_RUNS, grid_points},
    layout::{OWN_NAMES, is_safe_in_a_name},
};
use crate::{
    config::{Config, Layers, ablation_names, flatten},
    run::job::{Job, Purpose},
};
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};
use stretch_domains::data::read_text;
use toml::{Table, Value};

const MAX_NAME_BYTES: usize = 200;
const USUAL_CONTROL: &str = "static";

#[derive(Deserialize)]
struct SweepFile {
    #[serde(default)]
    ablations: Vec<String>,
    #[serde(default)]
    seeds: Vec<u32>,
    control: Option<String>,
    #[serde(default)]
    grid: Table,
    #[serde(default)]
    arms: BTreeMap<String, Table>,
    #[serde(flatten)]
    settings: Table,
}

/// What the command line adds to the file, or takes in its place.
pub struct Choices {
    /// In place of the file's, unless empty.
    pub ablations: Vec<String>,
    /// In place of the file's, unless empty.
    pub seeds: Vec<u32>,
    /// `KEY=VALUE`, for every run.
    pub set: Vec<String>,
}

pub struct Arm {
    /// Also its folder's.
    pub name: String,
    /// The arm that it is compared with.
    pub control: String,
    /// One for each seed.
    pub runs: Vec<Config>,
}

/// An arm before it has its settings: an entry of `ablations` at a point of the grid.
struct Cell<'a> {
    entry: &'a str,
    point: &'a GridPoint,
    arm_name: String,
}

fn cells_of<'a>(entries: &'a [String], points: &'a [GridPoint]) -> Vec<Cell<'a>> {
    let mut cells = Vec::new();
    for point in points {
        for entry in entries {
            let arm_name = format!("{entry}{}", point.suffix());
            cells.push(Cell { entry, point, arm_name });
        }
    }
    cells
}

fn first_repeated<T: Ord>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let mut seen = BTreeSet::new();
    for item in items {
        if seen.contains(&item) {
            return Some(item);
        }
        seen.insert(item);
    }
    None
}

fn check_lists(path: &Path, entries: &[String], seeds: &[u32]) -> Result<()> {
    ensure!(
        !entries.is_empty(),
        "{} needs `ablations = [\"full\", \"static\"]` above its first table, or --ablations",
        path.display()
    );
    ensure!(!seeds.is_empty(), "{} needs `seeds = [1, 2, 3]` above its first table, or --seeds", path.display());
    if let Some(seed) = first_repeated(seeds) {
        bail!("seed {seed} comes twice");
    }
    Ok(())
}

fn check_arm_names(cells: &[Cell]) -> Result<()> {
    if let Some(name) = first_repeated(cells.iter().map(|cell| &cell.arm_name)) {
        bail!("the arm `{name}` comes twice");
    }
    ensure!(
        cells.iter().all(|cell| cell.arm_name.len() <= MAX_NAME_BYTES),
        "the grid makes a folder name of over {MAX_NAME_BYTES} bytes; use [arms.NAME] tables"
    );
    Ok(())
}

impl SweepFile {
    fn read(path: &Path) -> Result<Self> {
        let text = read_text(path)?;
        toml::from_str(&text).with_context(|| format!("{} is not a sweep file", path.display()))
    }

    /// Whether `name` is in the file's `ablations`, or among the `entries` that are to run.
    fn is_listed(&self, name: &str, entries: &[String]) -> bool {
        self.ablations.iter().chain(entries).any(|listed| listed == name)
    }

    fn check_arm_tables(&self, entries: &[String]) -> Result<()> {
        for name in self.arms.keys() {
            let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
            ensure!(
                starts_well && name.chars().all(is_safe_in_a_name),
                "an arm's name is a letter or digit, then any of those and . _ -; not {name:?}"
            );
            ensure!(!OWN_NAMES.contains(&name.as_str()), "a sweep uses the name `{name}` itself; rename that arm");
            ensure!(self.is_listed(name, entries), "[arms.{name}] is not listed in `ablations`");
        }
        Ok(())
    }

    /// An entry of `ablations`, or one arm's whole name.
    fn choose_control(&self, entries: &[String], cells: &[Cell]) -> Result<String> {
        let control = match &self.control {
            Some(control) => control.clone(),
            None if self.is_listed(USUAL_CONTROL, entries) => USUAL_CONTROL.to_string(),
            None => cells[0].arm_name.clone(),
        };
        let is_an_arm = cells.iter().any(|cell| cell.arm_name == control);
        ensure!(self.is_listed(&control, entries) || is_an_arm, "the control `{control}` is none of the sweep's arms");
        Ok(control)
    }

    /// The ablation that an entry of `ablations` builds on.
    fn ablation_of<'a>(&'a self, entry: &'a str) -> &'a str {
        let Some(table) = self.arms.get(entry) else { return entry };
        if let Some(named) = table.get("ablation").and_then(Value::as_str) {
            return named;
        }
        if ablation_names().contains(&entry) { entry } else { "full" }
    }

    fn config(&self, cell: &Cell, assignments: &[String]) -> Result<Config> {
        let ablation = self.ablation_of(cell.entry);
        let mut layers = Layers::default();
        layers.extend(flatten(self.settings.clone(), ""));
        layers.add_ablation(ablation)?;
        layers.set("ablation", ablation);
        if let Some(table) = self.arms.get(cell.entry) {
            layers.extend(flatten(table.clone(), ""));
        }
        layers.add_arguments(&[], assignments)?;
        layers.extend(cell.point.settings.clone());
        Ok(Job::new(&layers, Purpose::Start, 1)?.config)
    }
}

pub fn read_arms(path: &Path, choices: &Choices) -> Result<Vec<Arm>> {
    let file = SweepFile::read(path)?;
    let entries = if choices.ablations.is_empty() { &file.ablations } else { &choices.ablations };
    let seeds = if choices.seeds.is_empty() { &file.seeds } else { &choices.seeds };
    check_lists(path, entries, seeds)?;

    let points = grid_points(file.grid.clone())?;
    let run_count = entries.len() * points.len() * seeds.len();
    ensure!(run_count <= MAX_RUNS, "{run_count} runs are more than a sweep's limit of {MAX_RUNS}");
    let cells = cells_of(entries, &points);
    file.check_arm_tables(entries)?;
    check_arm_names(&cells)?;

    let control = file.choose_control(entries, &cells)?;
    let mut arms = Vec::new();
    for cell in cells {
        let config = file.config(&cell, &choices.set).with_context(|| format!("in the arm `{}`", cell.arm_name))?;
        let runs = seeds.iter().map(|&seed| Config { seed: seed.into(), ..config.clone() }).collect();
        // An entry has an arm at each point of the grid, which is the control there.
        let suffix = if file.is_listed(&control, entries) { cell.point.suffix() } else { String::new() };
        arms.push(Arm { name: cell.arm_name, control: format!("{control}{suffix}"), runs });
    }
    Ok(arms)
}
