//! A duel's file, read and checked before anything is paid for.

use crate::{
    config::{check_temperature, defaults},
    device::{Device, Precision},
    job::SMALL_BACKBONE,
    local_model::Model,
};
use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use stretch_arena::{Arithmetic, Competition, Format, Scale, VERIFIER};
use stretch_domains::{data::read_text, endpoint, math::Checker, sandbox};
use stretch_model::{ChatTokenizer, Clock};
use toml::Table;

const MAX_PLAYERS: usize = 100;
const MAX_PROBLEMS_PER_AUTHOR: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Problems {
    Competition,
    Arithmetic,
}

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
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenLocal {
    backbone: Option<String>,
    adapter: Option<PathBuf>,
    run: Option<PathBuf>,
    temperature: f64,
    max_tokens: Option<usize>,
}

pub struct Local {
    pub model: Model,
    pub tokenizer: ChatTokenizer,
    pub temperature: f64,
    max_tokens: Option<usize>,
}

impl Local {
    pub fn max_tokens(&self, problems: Problems) -> usize {
        let usual = if problems == Problems::Arithmetic { 40 } else { 2048 };
        self.max_tokens.unwrap_or(usual).min(self.model.architecture.max_positions / 2).max(1)
    }
}

pub enum Kind {
    Endpoint(endpoint::Settings),
    Local(Box<Local>),
}

pub struct Player {
    pub name: String,
    pub kind: Kind,
}

fn laid_over<T: Serialize + for<'a> Deserialize<'a>>(base: &T, changes: Table) -> Result<T> {
    let mut table = Table::try_from(base)?;
    table.extend(changes);
    table.try_into().map_err(|error| anyhow::anyhow!("{}", error.message()))
}

/// A template that can do without a date keeps its own, as in every stored duel.
fn with_fixed_date(mut model: Model) -> Result<Model> {
    model.template.clock = Clock::Absent;
    if model.tokenizer()?.prompt(&[("user", "?")]).is_err() {
        model.template = defaults()?.sampling.template();
    }
    Ok(model)
}

impl Player {
    /// Authors must vary, so only the verifier's default temperature is 0.
    fn read(name: &str, mut table: Table) -> Result<Self> {
        table.entry("temperature").or_insert(f64::from(name != VERIFIER).into());
        if table.contains_key("base_url") || table.contains_key("model") {
            let settings = laid_over(&endpoint::Settings { max_tokens: 8192, ..defaults()?.judge }, table)?;
            ensure!(settings.is_set(), "it needs a base_url");
            settings.check(name)?;
            return Ok(Self { name: name.into(), kind: Kind::Endpoint(settings) });
        }
        let WrittenLocal { backbone, adapter, run, temperature, max_tokens } =
            table.try_into().map_err(|error| anyhow::anyhow!("{}", error.message()))?;
        check_temperature("temperature", temperature)?;
        let model = match (backbone, adapter, run) {
            (Some(backbone), adapter, None) => with_fixed_date(Model::open(&backbone, adapter.as_deref())?)?,
            (None, None, Some(run)) => Model::of_run(&run)?,
            _ => bail!("give it base_url and model, or backbone (and adapter), or run"),
        };
        let tokenizer = model.tokenizer()?;
        Ok(Self { name: name.into(), kind: Kind::Local(Box::new(Local { model, tokenizer, temperature, max_tokens })) })
    }

    /// What its replies depend on. An address is left out: a server may move.
    pub fn identity(&self, problems: Problems) -> Result<Value> {
        Ok(match &self.kind {
            Kind::Endpoint(settings) => settings.request()?.into(),
            Kind::Local(local) => {
                let mut identity = local.model.describe()?;
                (identity["temperature"], identity["max_tokens"]) =
                    (json!(local.temperature), json!(local.max_tokens(problems)));
                identity
            }
        })
    }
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
    sandbox: sandbox::Settings,
}

fn take_name(table: &mut Table) -> Result<String> {
    let name =
        table.remove("name").and_then(|name| name.as_str().map(String::from)).context("every player needs a name")?;
    let is_plain =
        !name.is_empty() && name.trim() == name && name.chars().count() <= 100 && !name.contains(char::is_control);
    ensure!(is_plain && name != VERIFIER, "{name:?} cannot be a player's name");
    Ok(name)
}

impl DuelFile {
    /// `begun` is the kind of problem of a duel that this file is to go on with.
    pub fn read(path: &Path, begun: Option<Problems>) -> Result<Self> {
        let text = read_text(path)?;
        // A TOML error quotes its line, which could hold a key.
        let written: Written = toml::from_str(&text).map_err(|error| {
            let line =
                error.span().and_then(|span| text.get(..span.start)).map_or(1, |before| before.split('\n').count());
            anyhow::anyhow!("{}, line {line}: {}", path.display(), error.message())
        })?;
        ensure!((2..=MAX_PLAYERS).contains(&written.players.len()), "a duel needs 2 to {MAX_PLAYERS} [[players]]");
        ensure!(
            (1..=MAX_PROBLEMS_PER_AUTHOR).contains(&written.problems_per_author),
            "problems_per_author must be from 1 to {MAX_PROBLEMS_PER_AUTHOR}"
        );
        let mut players: Vec<Player> = Vec::new();
        for mut table in written.players {
            let name = take_name(&mut table)?;
            ensure!(players.iter().all(|player| player.name != name), "two players are called `{name}`");
            players.push(Player::read(&name, table).with_context(|| format!("player `{name}`"))?);
        }
        let scale = Scale { prior_sd: written.prior_sd.unwrap_or(Scale::default().prior_sd), anchor: written.anchor };
        scale.check()?;
        ensure!(scale.anchor.iter().all(|name| players.iter().any(|p| p.name == *name)), "the anchor is no player");

        let is_small = |player: &Player| matches!(&player.kind, Kind::Local(local) if local.model.architecture.parameters() < SMALL_BACKBONE);
        let by_size = if players.iter().all(is_small) { Problems::Arithmetic } else { Problems::Competition };
        let problems = written.problems.or(begun).unwrap_or(by_size);
        if problems == Problems::Competition {
            let mut table = written.verifier.context("a duel needs a [verifier]")?;
            table.remove("name");
            players.push(Player::read(VERIFIER, table).context("[verifier]")?);
        } else if written.verifier.is_some() {
            log::info!("The problems are arithmetic, so a calculator verifies them, and [verifier] is not used");
        }
        let sandbox = laid_over(&defaults()?.sandbox, written.sandbox).context("[sandbox]")?;
        sandbox.check()?;
        let (device, precision) =
            (written.device.unwrap_or(Device::Auto), written.precision.unwrap_or(Precision::Bf16));
        let (problems_per_author, seed) = (written.problems_per_author, written.seed);
        Ok(Self { problems_per_author, players, problems, seed, scale, device, precision, sandbox })
    }

    pub fn format(&self) -> Box<dyn Format> {
        match self.problems {
            Problems::Arithmetic => Box::new(Arithmetic),
            Problems::Competition => Box::new(Competition(Checker::new(self.sandbox.clone()))),
        }
    }
}
