//! Chooses the device, and measures its memory.

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr, sync::Once};
use stretch_model::{Engine, FastPaths, Finding, Hardware, Widths};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Device {
    Auto,
    Cpu,
    /// Every visible GPU, or the first where a command uses one.
    Gpus,
    Cuda(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    F32,
    Bf16,
}

impl From<Precision> for stretch_model::Precision {
    fn from(precision: Precision) -> Self {
        match precision {
            Precision::F32 => Self::F32,
            Precision::Bf16 => Self::Bf16,
        }
    }
}

impl FromStr for Device {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Gpus),
            _ => match name.strip_prefix("cuda:").map(str::parse::<u16>) {
                Some(Ok(ordinal)) => Ok(Self::Cuda(ordinal.into())),
                _ => bail!("unknown device `{name}`; use cpu, cuda, cuda:N or auto"),
            },
        }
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
            Self::Gpus => write!(f, "cuda"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}

impl Device {
    /// The replies that `stretch eval` and duels ask for at once, and so between two saves.
    pub fn replies_at_once(self) -> usize {
        // A GPU runs as many of them together as its memory allows. A CPU gains nothing from more, and saves sooner.
        if self.resolved() == Self::Cpu { 64 } else { 2048 }
    }

    /// Never `Auto`. A CUDA build says why it falls back to the CPU.
    pub fn resolved(self) -> Self {
        if self != Self::Auto {
            return self;
        }
        // Opening a card to find out would leave a context of every rank on the first.
        if Engine::visible_gpus() > 0 {
            return Self::Gpus;
        }
        if cfg!(feature = "cuda")
            && let Err(error) = Self::Gpus.open(Precision::Bf16)
        {
            static SAID: Once = Once::new();
            SAID.call_once(|| log::info!("Using the CPU: {error:#}"));
        }
        Self::Cpu
    }

    pub fn default_backbone(self) -> &'static str {
        if self == Self::Cpu { "smollm2-135m" } else { "qwen2.5-7b" }
    }

    pub fn open(self, precision: Precision) -> Result<Engine> {
        let ordinal = match self.resolved() {
            Self::Cuda(ordinal) => ordinal,
            Self::Gpus => 0,
            _ => return Ok(Engine::cpu(precision.into())),
        };
        Engine::cuda(ordinal, precision.into()).with_context(|| format!("cannot use {self}"))
    }
}

/// With those of `asked` that agree with their twins on its card, at these widths. A CPU takes none.
pub fn with_sound_paths(engine: Engine, asked: FastPaths, widths: Widths) -> Result<Engine> {
    let asked = if engine.is_gpu() { asked } else { FastPaths::NONE };
    let (engine, findings) = engine.with_fast_paths(asked).checked(widths)?;
    for (path, finding) in findings {
        match finding {
            Finding::Failed(_) => log::warn!("warning: gpu.{} {finding}", path.name()),
            Finding::Unsuited(_) => log::info!("gpu.{} {finding}", path.name()),
            Finding::Agrees | Finding::SwitchedOff => {}
        }
    }
    Ok(engine)
}

fn free_host_bytes() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let container_limit = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory);
    system.available_memory().min(container_limit)
}

/// The engine's device, with the memory that is free on it now. A CPU's is shared by the `processes` on it.
pub fn hardware(engine: &Engine, precision: Precision, processes: usize) -> Result<Hardware> {
    let gpu_bytes = engine.available_gpu_memory()?;
    let bytes = gpu_bytes.unwrap_or_else(|| free_host_bytes() / processes as u64);
    Ok(Hardware { gpu: gpu_bytes.is_some(), precision: precision.into(), fast: engine.fast_paths(), bytes })
}
