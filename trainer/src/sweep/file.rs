//! From a sweep file to each arm's settings: the file's, the ablation's, `[arms.NAME]`, `--set`, and last the grid.

use crate::{
    config::{Config, Layers, ablation_names, flatten},
    job::{Job, Purpose},
};
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};
use stretch_domains::data::read_text;
use toml::{Table, Value};

const MAX_RUNS: usize = 1000;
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
#[derive(clap::Args)]
pub struct Choices {
    /// In place of the file's
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    ablations: Vec<String>,
    /// In place of the file's
    #[arg(long, value_name = "1,2", value_delimiter = ',')]
    seeds: Vec<u32>,
    /// One setting for every run, such as backbone=smollm2-360m; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

pub struct Arm {
    /// Also its folder's.
    pub name: String,
    /// The arm that it is compared with.
    pub control: String,
    /// One for each seed.
    pub runs: Vec<Config>,
}

/// A value for each of the grid's keys.
type GridPoint = Vec<(String, Value)>;

fn is_safe_in_a_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || "._-".contains(c)
}

fn grid_points(grid: Table) -> Result<Vec<GridPoint>> {
    let mut points = vec![GridPoint::new()];
    for (key, values) in flatten(grid, "") {
        ensure!(!["seed", "ablation"].contains(&key.as_str()), "list those under `{key}s`, not in the grid");
        let values = values.as_array().filter(|values| !values.is_empty());
        let values = values.with_context(|| format!("grid.{key} must be a list of values to try"))?;
        ensure!(points.len() * values.len() <= MAX_RUNS, "the grid has more points than the limit of {MAX_RUNS} runs");
        let extend = |point: &GridPoint, value: &Value| [&point[..], &[(key.clone(), value.clone())]].concat();
        points = points.iter().flat_map(|point| values.iter().map(move |value| extend(point, value))).collect();
    }
    Ok(points)
}

fn suffix(point: &GridPoint) -> String {
    let part = |(key, value): &(String, Value)| {
        let text = value.as_str().map_or(value.to_string(), String::from);
        let words: Vec<&str> = text.split(|c| !is_safe_in_a_name(c)).filter(|word| !word.is_empty()).collect();
        format!(",{key}={}", words.join("_"))
    };
    point.iter().map(part).collect()
}

fn repeated<T: Ord>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let mut seen = BTreeSet::new();
    items.into_iter().find_map(|item| seen.replace(item))
}

impl SweepFile {
    fn config(&self, name: &str, point: &GridPoint, assignments: &[String], inherited: &Layers) -> Result<Config> {
        let (mut layers, own) = (inherited.clone(), self.arms.get(name).cloned());
        let unless_named = if own.is_none() || ablation_names().contains(&name) { name } else { "full" };
        let own = own.unwrap_or_default();
        let ablation = own.get("ablation").and_then(Value::as_str).unwrap_or(unless_named);
        layers.extend(flatten(self.settings.clone(), ""));
        layers.add_ablation(ablation)?;
        layers.set("ablation", ablation);
        layers.extend(flatten(own, ""));
        layers.add_arguments(&[], assignments)?;
        layers.extend(point.clone());
        Ok(Job::new(&layers, Purpose::Start, 1)?.config)
    }

    fn check_names(&self, names: &[String], all: &[String]) -> Result<()> {
        for name in self.arms.keys() {
            let plain = name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_safe_in_a_name);
            ensure!(plain, "an arm's name is a letter or digit, then any of those and . _ -; not {name:?}");
            ensure!(
                !super::folder::OWN_NAMES.contains(&name.as_str()),
                "a sweep uses the name `{name}` itself; rename that arm"
            );
            ensure!(
                self.ablations.contains(name) || names.contains(name),
                "[arms.{name}] is not listed in `ablations`"
            );
        }
        if let Some(name) = repeated(all) {
            bail!("the arm `{name}` comes twice");
        }
        ensure!(
            all.iter().all(|name| name.len() <= MAX_NAME_BYTES),
            "the grid makes a folder name of over {MAX_NAME_BYTES} bytes; use [arms.NAME] tables"
        );
        Ok(())
    }
}

/// `out` is the sweep's folder. A run that it already holds keeps the behaviour that it began with.
pub fn read_arms(path: &Path, choices: &Choices, out: &Path) -> Result<Vec<Arm>> {
    let file: SweepFile =
        toml::from_str(&read_text(path)?).with_context(|| format!("{} is not a sweep file", path.display()))?;
    let names = if choices.ablations.is_empty() { &file.ablations } else { &choices.ablations };
    let seeds = if choices.seeds.is_empty() { &file.seeds } else { &choices.seeds };
    ensure!(
        !names.is_empty(),
        "{} needs `ablations = [\"full\", \"static\"]` above its first table, or --ablations",
        path.display()
    );
    ensure!(!seeds.is_empty(), "{} needs `seeds = [1, 2, 3]` above its first table, or --seeds", path.display());
    if let Some(seed) = repeated(seeds) {
        bail!("seed {seed} comes twice");
    }
    let points = grid_points(file.grid.clone())?;
    let runs = names.len() * points.len() * seeds.len();
    ensure!(runs <= MAX_RUNS, "{runs} runs are more than a sweep's limit of {MAX_RUNS}");
    let cells: Vec<_> = points.iter().flat_map(|point| names.iter().map(move |name| (name, point))).collect();
    let all: Vec<String> = cells.iter().map(|(name, point)| format!("{name}{}", suffix(point))).collect();
    file.check_names(names, &all)?;

    let is_listed = |name: &str| file.ablations.iter().chain(names).any(|listed| listed == name);
    let control = file.control.as_deref().unwrap_or(if is_listed(USUAL_CONTROL) { USUAL_CONTROL } else { &all[0] });
    ensure!(
        is_listed(control) || all.iter().any(|name| name == control),
        "the control `{control}` is none of the sweep's arms"
    );
    let inherited = super::folder::older_behaviour(out)?;
    let arm = |((ablation, point), name): ((&String, &GridPoint), &String)| {
        let config =
            file.config(ablation, point, &choices.set, &inherited).with_context(|| format!("in the arm `{name}`"))?;
        Ok(Arm {
            name: name.clone(),
            control: if is_listed(control) { format!("{control}{}", suffix(point)) } else { control.into() },
            runs: seeds.iter().map(|seed| Config { seed: (*seed).into(), ..config.clone() }).collect(),
        })
    };
    cells.into_iter().zip(&all).map(arm).collect()
}
