//! `stretch sweep`: the same command starts a sweep and resumes it.

use crate::{
    config::Device,
    report,
    support::{
        exit::checking_input,
        output::Stdout,
        signals::{check_interrupt, defer_interrupts},
    },
    sweep::{self, Arm, Choices, SweepFolder},
};
use anyhow::{Context, Result, ensure};
use std::{io::Write, path::PathBuf};

#[derive(clap::Args)]
pub struct Sweep {
    /// TOML with `ablations`, `seeds`, an optional [grid], and the settings of any run
    file: PathBuf,
    /// In place of the file's
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    ablations: Vec<String>,
    /// In place of the file's
    #[arg(long, value_name = "1,2", value_delimiter = ',')]
    seeds: Vec<u32>,
    /// One setting for every run, such as backbone=smollm2-360m; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// The sweep's folder; finished runs in it are not repeated
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Runs at a time [default: one for each visible GPU, or one on a CPU]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: Option<u16>,
    /// Check every arm's settings and list the runs, without starting any
    #[arg(long)]
    dry_run: bool,
}

fn common_device(arms: &[Arm]) -> Result<Device> {
    let device = arms[0].runs[0].device;
    for arm in arms {
        ensure!(arm.runs.iter().all(|run| run.device == device), "all arms of a sweep must have the same `device`");
    }
    Ok(device)
}

fn print_runs(arms: &[Arm]) -> Result<()> {
    for arm in arms {
        for run in &arm.runs {
            writeln!(Stdout, "{}", sweep::run_name(&arm.name, run.seed))?;
        }
    }
    Ok(())
}

impl Sweep {
    fn choices(&self) -> Choices {
        Choices { ablations: self.ablations.clone(), seeds: self.seeds.clone(), set: self.set.clone() }
    }

    /// A device for each of the runs that go at one time.
    fn slots(&self, device: Device) -> Vec<Device> {
        let devices = sweep::devices(device);
        let jobs = self.jobs.map_or(devices.len(), usize::from);
        devices.into_iter().cycle().take(jobs).collect()
    }

    pub fn run(&self) -> Result<()> {
        let arms = checking_input(|| sweep::read_arms(&self.file, &self.choices()))?;
        let device = checking_input(|| common_device(&arms))?;
        if self.dry_run {
            return print_runs(&arms);
        }
        let mut folder = checking_input(|| SweepFolder::open(&self.out, &arms))?;
        let pending = checking_input(|| folder.prepare(&arms))?;
        let slots = self.slots(device);
        let runs: usize = arms.iter().map(|arm| arm.runs.len()).sum();
        log::info!("{} of {runs} runs are still to do, {} at a time", pending.len(), slots.len());

        defer_interrupts()?;
        let failures = sweep::work(&mut folder, pending, slots)?;
        let table = sweep::write_report(&self.out)?;
        writeln!(Stdout, "{table}\nReport: {}", self.out.join(report::FILE).display())?;
        check_interrupt().context("the sweep stopped; the same command continues it")?;
        ensure!(
            failures == 0,
            "{failures} of the runs failed, as the log and the report say; the same command tries them again"
        );
        Ok(())
    }
}
