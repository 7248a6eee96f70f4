//! `stretch sweep`: the same command starts a sweep and resumes it.

use crate::{
    exit::{check_interrupt, checking_input, defer_interrupts},
    output::Stdout,
    report,
    sweep::{self, Choices, SweepFolder},
};
use anyhow::{Context, Result, ensure};
use std::{io::Write, path::PathBuf};

#[derive(clap::Args)]
pub struct Sweep {
    /// TOML with `ablations`, `seeds`, an optional [grid], and the settings of any run
    file: PathBuf,
    #[command(flatten)]
    choices: Choices,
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

impl Sweep {
    pub fn run(&self) -> Result<()> {
        let (arms, mut out) = (checking_input(|| sweep::read_arms(&self.file, &self.choices, &self.out))?, Stdout);
        let (device, mut runs) =
            (arms[0].runs[0].device, arms.iter().flat_map(|arm| arm.runs.iter().map(|run| (&arm.name, run))));
        checking_input(|| {
            ensure!(
                runs.clone().all(|(_, run)| run.device == device),
                "all arms of a sweep must have the same `device`"
            );
            Ok(())
        })?;
        if self.dry_run {
            return Ok(runs.try_for_each(|(arm, run)| writeln!(out, "{}", sweep::run_name(arm, run.seed)))?);
        }
        let mut folder = checking_input(|| SweepFolder::open(&self.out, &arms))?;
        let (pending, devices) = (checking_input(|| folder.prepare(&arms))?, sweep::devices(device));
        let slots: Vec<_> =
            devices.iter().copied().cycle().take(self.jobs.map_or(devices.len(), usize::from)).collect();
        log::info!("{} of {} runs are still to do, {} at a time", pending.len(), runs.count(), slots.len());
        defer_interrupts()?;
        let failures = sweep::work(&mut folder, pending, slots)?;
        writeln!(out, "{}\nReport: {}", sweep::write_report(&self.out)?, self.out.join(report::FILE).display())?;
        check_interrupt().context("the sweep stopped; the same command continues it")?;
        ensure!(
            failures == 0,
            "{failures} of the runs failed, as the log and the report say; the same command tries them again"
        );
        Ok(())
    }
}
