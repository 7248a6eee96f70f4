//! `stretch doctor`.

use crate::{
    config::{Config, Device, Layers, Precision, hardware},
    support::{exit::checking_input, output::Stdout},
    task::{
        presets::{self, BackboneSize},
        tools,
    },
};
use anyhow::{Context, Result, ensure};
use std::{
    io::Write,
    path::{Path, PathBuf},
    time::Instant,
};
use stretch_domains::{
    Chat, Message, Prompt,
    endpoint::{self, Endpoint},
    printable,
};
use stretch_model::{Activation, Engine, Finding, Heads, Widths};

/// What the default run needs on a CPU, and what a 7B run needs at least on a GPU.
const CPU_GIB: f64 = 4.0;
const GPU_GIB: f64 = 23.0;
/// Qwen2.5-7B's. A run tries the fast paths again, at its own backbone's.
const WIDTHS: Widths = Widths {
    heads: Heads::new(4, 7, 128),
    turned: 128,
    hidden: 3584,
    feed_forward: 18_944,
    activation: Activation::SILU,
    delta_heads: None,
};

fn check_device(device: Device, needed_gib: f64) -> Result<String> {
    let engine = device.open(Precision::Bf16)?;
    let free = hardware(&engine, Precision::Bf16, 1)?.bytes as f64 / f64::from(1 << 30);
    let found = format!("{}, {free:.1} GiB of memory free", engine.describe());
    ensure!(
        free >= needed_gib,
        "{found}; the default run needs {needed_gib}. Free some, or try smaller settings with --dry-run"
    );
    Ok(found)
}

/// Opening the card loads our kernels, and runs one of candle's.
fn check_gpu(asked: Device) -> Result<String> {
    if !cfg!(feature = "cuda") {
        return Ok("none: to use one, build with `cargo build --release --features cuda`".into());
    }
    let is_wanted = matches!(asked, Device::Gpus | Device::Cuda(_)) || Path::new("/dev/nvidiactl").exists();
    if !is_wanted && !Engine::has_driver() {
        return Ok("none: there is no NVIDIA driver here, as on a login node; check a node that has a card too".into());
    }
    check_device(card(asked), GPU_GIB)
}

fn card(asked: Device) -> Device {
    if let Device::Cuda(_) = asked { asked } else { Device::Cuda(0) }
}

fn check_fast_paths(engine: Engine, config: &Config) -> Result<String> {
    let started = Instant::now();
    let (_, findings) = engine.with_fast_paths(config.gpu.fast_paths()).checked(WIDTHS)?;
    let mut found = format!("tried in {:.1} s", started.elapsed().as_secs_f64());
    for (path, finding) in &findings {
        found += &format!("\n          gpu.{} {finding}", path.name());
    }
    ensure!(!findings.iter().any(|(_, finding)| matches!(finding, Finding::Failed(_))), "{found}");
    Ok(found)
}

fn check_endpoint(name: &'static str, settings: &endpoint::Settings) -> Result<String> {
    if !settings.is_set() {
        return Ok(format!("none: to check one, give {name}.base_url and {name}.model with --set or --config"));
    }
    let ledger = tempfile::NamedTempFile::new()?;
    let endpoint = Endpoint::open(name, &endpoint::Settings { retries: 1, ..settings.clone() }, ledger.path())?;
    let reply = endpoint.replies(&[(Prompt::new(vec![Message::user("Say hello.")]), 0)])?.pop().flatten();
    let reply = reply.context("it does not answer; check that the server is running, and its base_url")?;
    ensure!(reply.complete, "its reply was cut off; raise {name}.max_tokens");
    Ok(format!("{} answers", printable(&settings.model)))
}

#[derive(clap::Args)]
pub struct Doctor {
    /// A TOML file of settings, such as a run's config.toml; may be repeated
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// One setting, such as judge.model=NAME; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl Doctor {
    pub fn run(&self) -> Result<()> {
        let config = checking_input(|| {
            let mut layers = Layers::default();
            layers.add_arguments(&self.config, &self.set)?;
            presets::resolve(&layers, BackboneSize::Large)
        })?;
        let mut checks = vec![("CPU", check_device(Device::Cpu, CPU_GIB)), ("GPU", check_gpu(config.device))];
        if let Ok(engine) = card(config.device).open(config.precision) {
            checks.push(("Fast paths", check_fast_paths(engine, &config)));
        }
        checks.extend(tools::check_all(&config));
        checks.push(("Judge", check_endpoint("judge", &config.judge)));
        checks.push(("Seller", check_endpoint("seller", &config.seller)));
        for (name, outcome) in &checks {
            match outcome {
                Ok(found) => writeln!(Stdout, "ok      {name}: {found}")?,
                Err(error) => writeln!(Stdout, "FAILED  {name}: {error:#}")?,
            }
        }
        ensure!(checks.iter().all(|(_, outcome)| outcome.is_ok()), "a check failed");
        Ok(())
    }
}
