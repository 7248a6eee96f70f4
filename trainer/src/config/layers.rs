//! Lays settings over each other: defaults, presets, the ablation, `--config`, `--set`, flags.

use super::{Config, DomainName};
use anyhow::{Context, Result, bail, ensure};
use std::path::{Path, PathBuf};
use stretch_domains::{data::read_text, math, or};
use toml::{Table, Value};

macro_rules! preset {
    ($name:literal) => {
        include_str!(concat!("../../../configs/", $name, ".toml"))
    };
}

const ABLATIONS: [(&str, &str); 13] = [
    ("full", ""),
    ("paper", preset!("paper")),
    ("static", preset!("ablations/static")),
    ("frozen-scaffolder", preset!("ablations/frozen-scaffolder")),
    ("sft-frozen-scaffolder", preset!("ablations/sft-frozen-scaffolder")),
    ("external-scaffolder", preset!("ablations/external-scaffolder")),
    ("binary-reward", preset!("ablations/binary-reward")),
    ("separate-adapters", preset!("ablations/separate-adapters")),
    ("no-replay", preset!("ablations/no-replay")),
    ("target-0.2", preset!("ablations/target-0.2")),
    ("target-0.8", preset!("ablations/target-0.8")),
    ("azr", preset!("ablations/azr")),
    ("r-zero", preset!("ablations/r-zero")),
];

pub fn ablation_names() -> [&'static str; ABLATIONS.len()] {
    ABLATIONS.map(|(name, _)| name)
}

/// Values by dotted key. A later one replaces an earlier one.
#[derive(Clone, Default)]
pub struct Layers(Vec<(String, Value)>);

pub fn defaults() -> Result<Config> {
    Layers::default().resolve(false)
}

pub fn flatten(table: Table, prefix: &str) -> Vec<(String, Value)> {
    let entries = |(key, value): (String, Value)| match value {
        Value::Table(inner) => flatten(inner, &format!("{prefix}{key}.")),
        value => vec![(format!("{prefix}{key}"), value)],
    };
    table.into_iter().flat_map(entries).collect()
}

fn nearest<'a>(wrong: &str, known: impl Iterator<Item = &'a str>) -> &'a str {
    let wrong = wrong.to_lowercase();
    // A key given without its table is as near as can be.
    let distance =
        |key: &&str| if key.ends_with(&format!(".{wrong}")) { 0 } else { strsim::damerau_levenshtein(&wrong, key) };
    known.min_by_key(distance).unwrap_or_default()
}

impl Layers {
    /// `--config` files, then `--set` assignments.
    pub fn add_arguments(&mut self, files: &[PathBuf], assignments: &[String]) -> Result<()> {
        files.iter().try_for_each(|path| self.add_file(path))?;
        assignments.iter().try_for_each(|assignment| self.add_assignment(assignment))
    }

    pub fn add_file(&mut self, path: &Path) -> Result<()> {
        self.add_toml(&read_text(path)?).with_context(|| format!("{} is not TOML", path.display()))
    }

    pub fn add_ablation(&mut self, name: &str) -> Result<()> {
        let Some((_, settings)) = ABLATIONS.iter().find(|(known, _)| *known == name) else {
            bail!("unknown ablation `{name}`; choose from {}", ablation_names().join(", "));
        };
        self.add_toml(settings)
    }

    fn add_toml(&mut self, text: &str) -> Result<()> {
        self.0.extend(flatten(text.parse()?, ""));
        Ok(())
    }

    /// `KEY=VALUE`, where a value that is not TOML is a string.
    pub fn add_assignment(&mut self, assignment: &str) -> Result<()> {
        let (key, text) =
            assignment.split_once('=').with_context(|| format!("--set takes KEY=VALUE, not `{assignment}`"))?;
        let text = text.trim();
        self.set(key.trim(), text.parse::<Value>().ok().or(text.parse().ok().map(Value::Float)).unwrap_or(text.into()));
        Ok(())
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.0.push((key.into(), value.into()));
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.iter().any(|(name, _)| name == key)
    }

    pub fn holds(&self, setting: &(String, Value)) -> bool {
        self.0.contains(setting)
    }

    pub fn extend(&mut self, values: Vec<(String, Value)>) {
        self.0.extend(values);
    }

    /// The newer settings, with the values that give the behaviour before them.
    pub fn of_format_1() -> Result<Self> {
        let mut layers = Self::default();
        layers.add_toml(preset!("format-1"))?;
        Ok(layers)
    }

    /// A run's own config.toml. No preset applies: a key that it lacks is newer than the run, and means what was done then.
    pub fn resolve_stored(&self) -> Result<Config> {
        let config = self.over(&Self::of_format_1()?)?;
        config.check()?;
        Ok(config)
    }

    /// The user's layers over the presets that they call for.
    pub fn resolve(&self, small_backbone: bool) -> Result<Config> {
        let (mut presets, mut chosen) = (Self::default(), Self::default());
        chosen.add_ablation(&self.over(&presets)?.ablation)?;
        chosen.0.extend_from_slice(&self.0);
        let asked = chosen.over(&presets)?;
        match asked.domain {
            DomainName::Or => chosen.add_or_presets(&mut presets, small_backbone, !asked.contexts.is_empty())?,
            DomainName::Math => chosen.add_math_presets(&mut presets, small_backbone, !asked.contexts.is_empty())?,
            DomainName::Negotiation if small_backbone => presets.add_toml(preset!("negotiation/small"))?,
            DomainName::Negotiation => presets.add_toml(preset!("negotiation/large"))?,
            DomainName::File(_) => {
                presets.add_toml(if small_backbone { preset!("custom/small") } else { preset!("custom/large") })?;
                presets.0.retain(|(key, _)| key != "steps" || !(self.has("epochs") || self.has("budget_tokens")));
            }
        }
        if !asked.adapter.is_empty() {
            presets.set("warmup.steps", 0);
        }
        let config = chosen.over(&presets)?;
        config.check()?;
        Ok(config)
    }

    fn add_or_presets(&self, presets: &mut Self, small_backbone: bool, given_contexts: bool) -> Result<()> {
        if small_backbone {
            presets.add_toml(preset!("or/small"))?;
        }
        if given_contexts {
            presets.add_toml(preset!("or/given-contexts"))?;
        }
        let task = self.over(presets)?.or;
        if small_backbone && (task.format == or::Format::Python || task.verifier != or::Verifier::Solver) {
            presets.add_toml(preset!("or/small-long-replies"))?;
        }
        Ok(())
    }

    fn add_math_presets(&self, presets: &mut Self, small_backbone: bool, given_contexts: bool) -> Result<()> {
        if small_backbone {
            presets.add_toml(preset!("math/small"))?;
        }
        if given_contexts {
            presets.add_toml(preset!("math/given-contexts"))?;
        }
        if small_backbone && self.over(presets)?.math.verifier != math::Verifier::Exact {
            presets.add_toml(preset!("math/small-written"))?;
        }
        Ok(())
    }

    /// The user's layers over what `stretch eval` starts from. A run's adapter is asked as it was trained.
    pub fn resolve_for_evaluation(&self, run: Option<&Config>) -> Result<Config> {
        let mut presets = Self::default();
        let domain = self.over(&presets)?.domain;
        presets.add_toml(match domain {
            DomainName::File(_) => preset!("custom/eval"),
            DomainName::Or | DomainName::Math => preset!("or/eval"),
            DomainName::Negotiation => preset!("negotiation/eval"),
        })?;
        if let Some(run) = run {
            presets.set("sampling.thinking", run.sampling.thinking);
            presets.set("sampling.date", run.sampling.date);
            presets.set("or.format", Value::try_from(run.or.format)?);
            presets.set("or.short_prompts", run.or.short_prompts);
            presets.set("math.short_prompts", run.math.short_prompts);
            presets.set("negotiation.short_prompts", run.negotiation.short_prompts);
        }
        // Only its run knows how long a reply in a user's domain should be, and which Python it needs.
        if let Some(run) = run.filter(|run| run.domain.file().and(domain.file()).is_some()) {
            presets.set("sampling.max_new_tokens", run.sampling.max_new_tokens as i64);
            presets.extend(flatten(Table::try_from(&run.custom)?, "custom."));
        }
        let asked = self.over(&presets)?;
        asked.check()?;
        presets.set("endpoint.temperature", asked.eval.temperature);
        presets.set("endpoint.max_tokens", asked.sampling.max_new_tokens as i64);
        let config = self.over(&presets)?;
        config.check()?;
        Ok(config)
    }

    /// The user's layers over `presets` and the defaults, with the ranges not yet checked.
    fn over(&self, presets: &Self) -> Result<Config> {
        let mut table: Table = preset!("defaults").parse()?;
        for name in ["seller", "endpoint", "scaffolder"] {
            table.insert(name.into(), table["judge"].clone());
        }
        table["scaffolder"]["temperature"] = 1.0.into();
        let known = flatten(table.clone(), "");
        for (key, value) in presets.0.iter().chain(&self.0) {
            let names = || known.iter().map(|(name, _)| name.as_str());
            ensure!(
                names().any(|name| name == key),
                "unknown setting `{key}`; did you mean `{}`?",
                nearest(key, names())
            );
            let slot = match key.split_once('.') {
                Some((section, name)) => &mut table[section][name],
                None => &mut table[key],
            };
            *slot = value.clone();
            // Read after each change, so that an error can name its key.
            table
                .clone()
                .try_into::<Config>()
                .map_err(|error| anyhow::anyhow!("{key} cannot be {value}: {}", error.message()))?;
        }
        Ok(table.try_into()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(small: bool, assignments: &[&str]) -> Config {
        let mut layers = Layers::default();
        assignments.iter().for_each(|assignment| layers.add_assignment(assignment).unwrap());
        layers.resolve(small).unwrap()
    }

    #[test]
    fn the_users_settings_win_over_the_ablation_and_that_over_the_preset() {
        assert_eq!(resolve(true, &["ablation=target-0.2"]).stretch.target, 0.2);
        assert_eq!(resolve(true, &["stretch.target=.3", "ablation=target-0.2"]).stretch.target, 0.3);
        assert_eq!(resolve(true, &["stretch.n=5", "stretch.n = 7"]).stretch.n, 7);
        assert_eq!(resolve(false, &["stretch.alpha=2"]).stretch.alpha, 2.0);
    }

    #[test]
    fn presets_follow_the_backbone_the_format_and_the_contexts() {
        assert_eq!([true, false].map(|small| resolve(small, &[]).or.format), [or::Format::Lp, or::Format::Python]);
        assert!(
            resolve(true, &["or.format=python"]).sampling.max_new_tokens > resolve(true, &[]).sampling.max_new_tokens
        );
        assert_eq!(resolve(true, &["contexts=mine.jsonl"]).or.verifier, or::Verifier::Reference);
    }
}
