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
    File(PathBuf),
}

impl DomainName {
    /// Of a file, its stem.
    pub fn name(&self) -> String {
        match self {
            Self::Or => "or".into(),
            Self::Negotiation => "negotiation".into(),
            Self::Math => "math".into(),
            Self::File(path) => path.file_stem().unwrap_or_default().to_string_lossy().into(),
        }
    }

    pub fn file(&self) -> Option<&Path> {
        if let Self::File(path) = self { Some(path) } else { None }
    }

    /// The same from any working folder.
    pub fn absolute(self) -> std::io::Result<Self> {
        Ok(self.file().map(std::path::absolute).transpose()?.map_or(self, Self::File))
    }
}

impl FromStr for DomainName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let built_in = [Self::Or, Self::Negotiation, Self::Math].into_iter().find(|domain| domain.name() == text);
        built_in
            .or_else(|| text.to_lowercase().ends_with(".py").then(|| Self::File(text.into())))
            .ok_or_else(|| "expected `or`, `negotiation`, `math`, or a file whose name ends in .py".into())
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
