//! One player of a duel, read from its table: an endpoint, or a local model.

use super::{
    problems::Problems,
    toml_tables::{from_table, laid_over},
};
use crate::{
    config::{check_temperature, defaults},
    export::local_model::Model,
    task::presets::BackboneSize,
};
use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use std::path::PathBuf;
use stretch_arena::VERIFIER;
use stretch_domains::endpoint;
use stretch_model::ChatTokenizer;
use toml::Table;

const USUAL_ENDPOINT_MAX_TOKENS: u32 = 8192;

pub struct Player {
    pub name: String,
    pub kind: Kind,
}

pub enum Kind {
    Endpoint(endpoint::Settings),
    Local(Box<Local>),
}

pub struct Local {
    pub model: Model,
    pub tokenizer: ChatTokenizer,
    pub temperature: f64,
    max_tokens: Option<usize>,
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

impl Local {
    fn read(table: Table) -> Result<Self> {
        let WrittenLocal { backbone, adapter, run, temperature, max_tokens } = from_table(table)?;
        check_temperature("temperature", temperature)?;
        let model = match (backbone, adapter, run) {
            (Some(backbone), adapter, None) => Model {
                // The default date is fixed, so a duel repeats on any day.
                template: defaults()?.sampling.template(),
                ..Model::open(&backbone, adapter.as_deref())?
            },
            (None, None, Some(run)) => Model::of_run(&run)?,
            _ => bail!("give it base_url and model, or backbone (and adapter), or run"),
        };
        let tokenizer = model.tokenizer()?;
        Ok(Self { model, tokenizer, temperature, max_tokens })
    }

    pub fn max_tokens(&self, problems: Problems) -> usize {
        let wanted = self.max_tokens.unwrap_or(problems.usual_max_tokens());
        let half_the_context = self.model.architecture.max_positions / 2;
        wanted.min(half_the_context).max(1)
    }

    fn identity(&self, problems: Problems, is_fp8: bool) -> Result<Value> {
        let mut identity = self.model.describe()?;
        identity["temperature"] = json!(self.temperature);
        identity["max_tokens"] = json!(self.max_tokens(problems));
        if is_fp8 {
            identity["fp8"] = json!(true);
        }
        Ok(identity)
    }
}

fn read_endpoint(name: &str, table: Table) -> Result<endpoint::Settings> {
    let usual = endpoint::Settings { max_tokens: USUAL_ENDPOINT_MAX_TOKENS, ..defaults()?.judge };
    let settings = laid_over(&usual, table)?;
    ensure!(settings.is_set(), "it needs a base_url");
    settings.check(name)?;
    Ok(settings)
}

impl Player {
    pub fn read(name: &str, mut table: Table) -> Result<Self> {
        // Authors must vary, so only the verifier's is 0.
        let usual_temperature = if name == VERIFIER { 0.0 } else { 1.0 };
        table.entry("temperature").or_insert(toml::Value::Float(usual_temperature));
        let kind = if table.contains_key("base_url") || table.contains_key("model") {
            Kind::Endpoint(read_endpoint(name, table)?)
        } else {
            Kind::Local(Box::new(Local::read(table)?))
        };
        Ok(Self { name: name.into(), kind })
    }

    pub fn is_small(&self) -> bool {
        match &self.kind {
            Kind::Endpoint(_) => false,
            Kind::Local(local) => BackboneSize::of(&local.model.architecture) == BackboneSize::Small,
        }
    }

    /// Of a backbone in a folder.
    pub fn fingerprint(&self) -> Result<Option<String>> {
        match &self.kind {
            Kind::Endpoint(_) => Ok(None),
            Kind::Local(local) => stretch_model::fingerprint(&local.model.source),
        }
    }

    /// What its replies depend on. An address is left out: a server may move.
    pub fn identity(&self, problems: Problems, is_fp8: bool) -> Result<Value> {
        match &self.kind {
            Kind::Endpoint(settings) => Ok(Value::Object(settings.request()?)),
            Kind::Local(local) => local.identity(problems, is_fp8),
        }
    }
}
