//! A duel's file, read and checked before anything is paid for.

use super::{
    player::Player,
    problems::Problems,
    toml_tables::{from_file, laid_over},
};
use crate::config::{Device, Gpu, Precision, defaults};
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use std::path::Path;
use stretch_arena::{Arithmetic, Competition, Format, Scale, VERIFIER};
use stretch_domains::{math::Checker, sandbox};
use toml::{Table, Value};

const MAX_PLAYERS: usize = 100;
const MAX_PROBLEMS_PER_AUTHOR: usize = 1000;
const MAX_NAME_CHARS: usize = 100;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    problems_per_author: usize,
    players: Vec<Table>,
    verifier: Option<Table>,
    problems: Option<Problems>,
    #[serde(default)]
    seed: u64,
    prior_sd: Option<f64>,
    anchor: Option<String>,
    device: Option<Device>,
    precision: Option<Precision>,
    #[serde(default)]
    sandbox: Table,
    #[serde(default)]
    gpu: Table,
}

pub struct DuelFile {
    pub problems_per_author: usize,
    /// With the verifier, if one is used.
    pub players: Vec<Player>,
    pub problems: Problems,
    pub seed: u64,
    pub scale: Scale,
    pub device: Device,
    pub precision: Precision,
    pub gpu: Gpu,
    sandbox: sandbox::Settings,
}

fn is_plain(name: &str) -> bool {
    !name.is_empty()
        && name.trim() == name
        && name.chars().count() <= MAX_NAME_CHARS
        && !name.contains(char::is_control)
}

fn take_name(table: &mut Table) -> Result<String> {
    let Some(Value::String(name)) = table.remove("name") else {
        bail!("every player needs a name");
    };
    ensure!(is_plain(&name) && name != VERIFIER, "{name:?} cannot be a player's name");
    Ok(name)
}

fn read_players(tables: Vec<Table>) -> Result<Vec<Player>> {
    let mut players: Vec<Player> = Vec::new();
    for mut table in tables {
        let name = take_name(&mut table)?;
        ensure!(players.iter().all(|player| player.name != name), "two players are called `{name}`");
        let player = Player::read(&name, table).with_context(|| format!("player `{name}`"))?;
        players.push(player);
    }
    Ok(players)
}

fn read_verifier(table: Option<Table>) -> Result<Player> {
    let mut table = table.context("a duel needs a [verifier]")?;
    table.remove("name");
    Player::read(VERIFIER, table).context("[verifier]")
}

fn check_scale(scale: &Scale, players: &[Player]) -> Result<()> {
    scale.check()?;
    if let Some(anchor) = &scale.anchor {
        ensure!(players.iter().any(|player| player.name == *anchor), "the anchor is no player");
    }
    Ok(())
}

impl DuelFile {
    /// `begun` is the kind of problem of a duel that this file is to go on with.
    pub fn read(path: &Path, begun: Option<Problems>) -> Result<Self> {
        let written: Written = from_file(path)?;
        ensure!((2..=MAX_PLAYERS).contains(&written.players.len()), "a duel needs 2 to {MAX_PLAYERS} [[players]]");
        ensure!(
            (1..=MAX_PROBLEMS_PER_AUTHOR).contains(&written.problems_per_author),
            "problems_per_author must be from 1 to {MAX_PROBLEMS_PER_AUTHOR}"
        );
        let mut players = read_players(written.players)?;

        let prior_sd = written.prior_sd.unwrap_or(Scale::default().prior_sd);
        let scale = Scale { prior_sd, anchor: written.anchor };
        check_scale(&scale, &players)?;

        let by_size = if players.iter().all(Player::is_small) { Problems::Arithmetic } else { Problems::Competition };
        let problems = written.problems.or(begun).unwrap_or(by_size);
        if problems == Problems::Competition {
            players.push(read_verifier(written.verifier)?);
        } else if written.verifier.is_some() {
            log::info!("The problems are arithmetic, so a calculator verifies them, and [verifier] is not used");
        }

        let sandbox = laid_over(&defaults()?.sandbox, written.sandbox).context("[sandbox]")?;
        sandbox.check()?;
        Ok(Self {
            problems_per_author: written.problems_per_author,
            players,
            problems,
            seed: written.seed,
            scale,
            device: written.device.unwrap_or(Device::Auto),
            precision: written.precision.unwrap_or(Precision::Bf16),
            gpu: laid_over(&defaults()?.gpu, written.gpu).context("[gpu]")?,
            sandbox,
        })
    }

    pub fn format(&self) -> Box<dyn Format> {
        match self.problems {
            Problems::Arithmetic => Box::new(Arithmetic),
            Problems::Competition => Box::new(Competition(Checker::new(self.sandbox.clone()))),
        }
    }
}
