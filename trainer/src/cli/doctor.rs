use crate::{
    config::defaults,
    device::{Device, Precision, hardware},
};
use anyhow::{Result, ensure};
use std::io::Write;
use stretch_domains::sandbox::Sandbox;

/// What the default run needs on a CPU, and what a 7B run needs at least on a GPU.
const CPU_GIB: f64 = 4.0;
const GPU_GIB: f64 = 32.0;

fn check_device(device: Device, needed_gib: f64) -> Result<String> {
    let engine = device.open(Precision::Bf16)?;
    let free = hardware(&engine, Precision::Bf16)?.bytes as f64 / f64::from(1 << 30);
    let found = format!("{}, {free:.1} GiB of memory free", engine.describe());
    ensure!(
        free >= needed_gib,
        "{found}; the default run needs {needed_gib}. Free some, or try smaller settings with --dry-run"
    );
    Ok(found)
}

pub fn run() -> Result<()> {
    let sandbox = Sandbox::new(defaults()?.sandbox);
    let gpu = match cfg!(feature = "cuda") {
        true => check_device(Device::Cuda(0), GPU_GIB),
        false => Ok("none: to use one, build with `cargo build --release --features cuda`".into()),
    };
    let checks = [
        ("CPU", check_device(Device::Cpu, CPU_GIB)),
        ("GPU", gpu),
        ("Python and sandbox", sandbox.check().map(|()| "PuLP is installed, and programs are confined".into())),
    ];
    for (name, outcome) in &checks {
        match outcome {
            Ok(found) => writeln!(std::io::stdout(), "ok      {name}: {found}")?,
            Err(error) => writeln!(std::io::stdout(), "FAILED  {name}: {error:#}")?,
        }
    }
    ensure!(checks.iter().all(|(_, outcome)| outcome.is_ok()), "a check failed");
    Ok(())
}
