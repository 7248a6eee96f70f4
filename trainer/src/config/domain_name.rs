//! What `--domain` takes.

use serde::{Deserialize, Serialize};
use std::{
    path::{Path, PathBuf},
    str::FromStr,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum DomainName {
    Or,
    Negotiation,
    Math,
    /// A domain file that is built in.
    Code,
    /// Given prompts with a user's rewards, and no Scaffolder.
    Grpo,
    File(PathBuf),
}

impl DomainName {
    /// Of a file, its stem.
    pub fn name(&self) -> String {
        match self {
            Self::Or => "or".into(),
            Self::Negotiation => "negotiation".into(),
            Self::Math => "math".into(),
            Self::Code => "code".into(),
            Self::Grpo => "grpo".into(),
            Self::File(path) => path.file_stem().unwrap_or_default().to_string_lossy().into(),
        }
    }

    /// That of its own table of settings.
    pub fn table(&self) -> String {
        if self.is_domain_file() { "custom".into() } else { self.name() }
    }

    pub fn is_self_play(&self) -> bool {
        *self != Self::Grpo
    }

    pub fn has_users_rewards(&self) -> bool {
        *self == Self::Grpo || self.is_domain_file()
    }

    pub fn is_domain_file(&self) -> bool {
        matches!(self, Self::Code | Self::File(_))
    }

    pub fn file(&self) -> Option<&Path> {
        if let Self::File(path) = self { Some(path) } else { None }
    }

    /// The same from any working folder.
    pub fn absolute(self) -> std::io::Result<Self> {
        match self {
            Self::File(path) => Ok(Self::File(std::path::absolute(path)?)),
            built_in => Ok(built_in),
        }
    }
}

impl FromStr for DomainName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "or" => Ok(Self::Or),
            "negotiation" => Ok(Self::Negotiation),
            "math" => Ok(Self::Math),
            "code" => Ok(Self::Code),
            "grpo" => Ok(Self::Grpo),
            _ if text.to_lowercase().ends_with(".py") => Ok(Self::File(text.into())),
            _ => Err("expected `or`, `negotiation`, `math`, `code`, `grpo`, or a file whose name ends in .py".into()),
        }
    }
}

impl TryFrom<String> for DomainName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<DomainName> for String {
    fn from(domain: DomainName) -> Self {
        domain.file().map_or_else(|| domain.name(), |path| path.display().to_string())
    }
}
