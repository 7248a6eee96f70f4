//! The tables of a user's own rewards: `[reward]`, and `[grpo]` for plain GRPO.

use super::ranges::check_number;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::path::{self, PathBuf};
use stretch_domains::custom::{Functions, MATH};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reward {
    pub success: Success,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a number, or the name of a reward function")]
pub enum Success {
    AtLeast(f64),
    /// Empty leaves it to the rewards.
    Function(String),
}

impl Reward {
    pub(super) fn check(&self) -> Result<()> {
        check_number("reward.success", self.threshold(), -1e15..=1e15)
    }

    /// The least reward that succeeds in self-play.
    pub fn threshold(&self) -> f64 {
        if let Success::AtLeast(least) = self.success { least } else { 1.0 }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grpo {
    /// The validation rows, or empty. `contexts` names those for training.
    pub eval_data: String,
    /// `FILE.py:NAME,NAME`, or `math`.
    pub reward: String,
    /// One for each reward. Empty is 1 for all.
    pub weights: Vec<f64>,
    /// `FILE.py:NAME,NAME`, or empty.
    pub tools: String,
    /// `FILE.py:NAME`, or empty.
    pub environment: String,
    /// Empty looks for the usual names.
    pub prompt_column: String,
    /// For each prompt that has none, or empty.
    pub system_prompt: String,
}

fn file_and_names<'a>(key: &str, text: &'a str) -> Result<(Option<&'a str>, Vec<String>)> {
    if text.is_empty() || text == MATH {
        return Ok((None, Vec::from_iter((text == MATH).then(|| MATH.into()))));
    }
    let (file, names) = text.rsplit_once(':').with_context(|| format!("{key} takes FILE.py:NAME, not `{text}`"))?;
    let names: Vec<String> = names.split(',').map(|name| name.trim().into()).collect();
    for (place, name) in names.iter().enumerate() {
        ensure!(!name.is_empty(), "{key} has an empty name");
        ensure!(!names[..place].contains(name), "{key} names `{name}` twice");
    }
    Ok((Some(file), names))
}

impl Grpo {
    /// The one that holds the user's rewards and tools, if there are any.
    pub fn file(&self) -> Result<Option<PathBuf>> {
        let mut files = Vec::new();
        for (key, text) in
            [("grpo.reward", &self.reward), ("grpo.tools", &self.tools), ("grpo.environment", &self.environment)]
        {
            files.extend(file_and_names(key, text)?.0.map(path::absolute).transpose()?);
        }
        files.dedup();
        ensure!(files.len() <= 1, "the rewards and the tools must come from one file, which may import them");
        Ok(files.pop())
    }

    pub fn functions(&self) -> Result<Functions> {
        let (_, rewards) = file_and_names("grpo.reward", &self.reward)?;
        let (_, tools) = file_and_names("grpo.tools", &self.tools)?;
        let (_, mut environments) = file_and_names("grpo.environment", &self.environment)?;
        let may_have_own_reward = !tools.is_empty() || !environments.is_empty();
        ensure!(!rewards.is_empty() || may_have_own_reward, "plain GRPO needs --reward FILE.py:NAME, or --reward math");
        ensure!(self.environment != MATH && environments.len() <= 1, "grpo.environment takes one FILE.py:NAME");
        ensure!(self.tools != MATH, "grpo.tools takes FILE.py:NAME");
        let weights = if self.weights.is_empty() { vec![1.0; rewards.len()] } else { self.weights.clone() };
        ensure!(weights.len() == rewards.len(), "grpo.weights needs one number for each of {} rewards", rewards.len());
        weights.iter().try_for_each(|weight| check_number("each of grpo.weights", *weight, -1e6..=1e6))?;
        Ok(Functions { rewards, weights, tools, environment: environments.pop() })
    }
}
