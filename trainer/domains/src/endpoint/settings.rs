//! An endpoint's table in the settings. configs/defaults.toml explains each key.

use anyhow::{Context, Result, bail, ensure};
use reqwest::Url;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::env;

/// Local servers need no key, so this variable alone may be unset.
const USUAL_KEY_VARIABLE: &str = "OPENAI_API_KEY";
/// That variable's key for OpenAI's own server, and none for any other.
const AUTO: &str = "auto";
const OPENAI: &str = "https://api.openai.com/";
/// Fields that `extra_body` may not set: a key would be written to files, and the rest would change what a reply is.
const OWN_FIELDS: [&str; 5] = ["api_key", "model", "messages", "n", "stream"];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LimitField {
    MaxTokens,
    MaxCompletionTokens,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub base_url: String,
    pub model: String,
    pub api_key_env: String,
    pub temperature: f64,
    pub send_temperature: bool,
    pub max_tokens: u32,
    pub max_tokens_field: LimitField,
    pub extra_body: String,
    pub concurrency: usize,
    pub timeout_seconds: f64,
    pub retries: u32,
    pub retry_seconds: f64,
    pub call_limit: u64,
    pub token_limit: u64,
}

impl Settings {
    pub fn is_set(&self) -> bool {
        !self.base_url.is_empty()
    }

    /// `table` is its name in the settings. No message repeats a value that might be a key.
    pub fn check(&self, table: &str) -> Result<()> {
        let looks_like_key = self.api_key_env.len() > 24 && self.api_key_env.contains(char::is_lowercase);
        let is_variable = |c: char| c.is_ascii_alphanumeric() || c == '_';
        ensure!(
            self.api_key_env.chars().all(is_variable) && !looks_like_key,
            "{table}.api_key_env takes the name of an environment variable, such as {USUAL_KEY_VARIABLE}, never a key"
        );
        for (key, value, range) in [
            ("temperature", self.temperature, 0.0..=100.0),
            ("max_tokens", self.max_tokens.into(), 1.0..=1e6),
            ("concurrency", self.concurrency as f64, 1.0..=256.0),
            ("timeout_seconds", self.timeout_seconds, 0.01..=86400.0),
            ("retries", self.retries.into(), 0.0..=100.0),
            ("retry_seconds", self.retry_seconds, 0.0..=60.0),
        ] {
            ensure!(
                range.contains(&value),
                "{table}.{key} must be from {} to {}, not {value}",
                range.start(),
                range.end()
            );
        }
        self.extra_fields().with_context(|| format!("{table}.extra_body"))?;
        ensure!(self.is_set() != self.model.is_empty(), "{table}.base_url and {table}.model go together");
        if self.is_set() {
            self.url().with_context(|| format!("{table}.base_url"))?;
        }
        Ok(())
    }

    pub(super) fn url(&self) -> Result<Url> {
        const ROUTE: &str = "/chat/completions";
        let url = Url::parse(&self.base_url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let mut url = url.context("it must be an address such as http://localhost:8000/v1")?;
        ensure!(
            url.username().is_empty()
                && url.password().is_none()
                && url.query_pairs().all(|(name, _)| name == "api-version"),
            "it is written to files, so it may hold no password and no query but api-version; use api_key_env"
        );
        url.set_path(&format!("{}{ROUTE}", url.path().trim_end_matches('/').trim_end_matches(ROUTE)));
        Ok(url)
    }

    fn extra_fields(&self) -> Result<Map<String, Value>> {
        let text = if self.extra_body.is_empty() { "{}" } else { &self.extra_body };
        let fields: Map<_, _> = serde_json::from_str(text).context("it must be a JSON object")?;
        if let Some(field) = OWN_FIELDS.iter().find(|field| fields.contains_key(**field)) {
            bail!("it may not set `{field}`");
        }
        Ok(fields)
    }

    /// All of a request but its messages.
    pub fn request(&self) -> Result<Map<String, Value>> {
        let limit = match self.max_tokens_field {
            LimitField::MaxTokens => "max_tokens",
            LimitField::MaxCompletionTokens => "max_completion_tokens",
        };
        let mut body =
            Map::from_iter([("model".into(), self.model.clone().into()), (limit.into(), self.max_tokens.into())]);
        if self.send_temperature {
            body.insert("temperature".into(), self.temperature.into());
        }
        body.extend(self.extra_fields()?);
        Ok(body)
    }

    fn key_variable(&self) -> Option<&str> {
        match &*self.api_key_env {
            "" => None,
            AUTO => self.url().is_ok_and(|url| url.as_str().starts_with(OPENAI)).then_some(USUAL_KEY_VARIABLE),
            named => Some(named),
        }
    }

    pub fn key(&self, table: &str) -> Result<Option<String>> {
        let Some(variable) = self.key_variable() else { return Ok(None) };
        let key = env::var(variable).ok().map(|key| key.trim().to_string()).filter(|key| !key.is_empty());
        ensure!(
            key.is_some() || variable == USUAL_KEY_VARIABLE,
            "the environment variable that {table}.api_key_env names is not set"
        );
        ensure!(
            key.iter().all(|key| key.chars().all(|c| c.is_ascii_graphic())),
            "the key in {variable} has spaces or odd characters"
        );
        Ok(key)
    }
}
