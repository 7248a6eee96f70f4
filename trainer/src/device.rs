//! Chooses the device, and measures its memory.

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};
use stretch_model::{Engine, Hardware};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Device {
    Auto,
    Cpu,
    Cuda(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    F32,
    Bf16,
}

impl From<Precision> for stretch_model::Precision {
    fn from(precision: Precision) -> Self {
        if precision == Precision::F32 { Self::F32 } else { Self::Bf16 }
    }
}

impl FromStr for Device {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match (name, name.strip_prefix("cuda:").map(str::parse::<u16>)) {
            ("auto", _) => Self::Auto,
            ("cpu", _) => Self::Cpu,
            ("cuda", _) => Self::Cuda(0),
            (_, Some(Ok(ordinal))) => Self::Cuda(ordinal.into()),
            _ => bail!("unknown device `{name}`; use cpu, cuda, cuda:N or auto"),
        })
    }
}

impl TryFrom<String> for Device {
    type Error = anyhow::Error;

    fn try_from(name: String) -> Result<Self> {
        name.parse()
    }
}

impl From<Device> for String {
    fn from(device: Device) -> Self {
        device.to_string()
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Auto => write!(f, "auto"),
            Self::Cpu => write!(f, "cpu"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}

impl Device {
    /// Never `Auto`. A CUDA build says why it falls back to the CPU.
    pub fn resolved(self) -> Self {
        if self != Self::Auto {
            return self;
        }
        match Self::Cuda(0).open(Precision::Bf16) {
            Ok(_) => Self::Cuda(0),
            Err(error) => {
                if cfg!(feature = "cuda") {
                    eprintln!("Using the CPU: {error:#}");
                }
                Self::Cpu
            }
        }
    }

    pub fn default_backbone(self) -> &'static str {
        if self == Self::Cpu { "smollm2-135m" } else { "qwen2.5-7b" }
    }

    pub fn open(self, precision: Precision) -> Result<Engine> {
        match self.resolved() {
            Self::Cuda(ordinal) => {
                Engine::cuda(ordinal, precision.into()).with_context(|| format!("cannot use {self}"))
            }
            _ => Ok(Engine::cpu(precision.into())),
        }
    }
}

/// The engine's device, with the memory that is free on it now.
pub fn hardware(engine: &Engine, precision: Precision) -> Result<Hardware> {
    let gpu_bytes = engine.free_gpu_memory()?;
    let host_bytes = || {
        let mut system = sysinfo::System::new();
        system.refresh_memory();
        system.available_memory().min(system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory))
    };
    Ok(Hardware { gpu: gpu_bytes.is_some(), precision: precision.into(), bytes: gpu_bytes.unwrap_or_else(host_bytes) })
}
