//! `stretch probe`: takes a run's flags, and writes nothing.

use super::settings::SettingArgs;
use crate::{
    probe::{Effort, probe},
    ranks::Ranks,
    rollout::Rollout,
    run::job::{Job, Purpose},
    selfplay::state::State,
    store::layout::ADAPTER,
    support::{exit::checking_input, output::Stdout, signals::PROCESS_STOP},
    task::endpoints::endpoints_in_use,
};
use anyhow::Result;
use std::{io::Write, path::PathBuf};
use stretch_model::Adapter;

#[derive(clap::Args)]
pub struct Probe {
    #[command(flatten)]
    settings: SettingArgs,
    /// Start from this run's settings and latest adapter
    #[arg(long = "run", id = "stored", value_name = "RUN_DIR", conflicts_with_all = ["adapter", "domain", "backbone", "contexts", "ablation"])]
    run: Option<PathBuf>,
    /// Steps of self-play to take; with 0, only the verifier and the auditor are measured
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(0..=100))]
    probe_steps: u16,
    /// Built-in problems on which the verifier is compared with the exact solver
    #[arg(long, value_name = "N", default_value_t = 14, value_parser = clap::value_parser!(u16).range(0..=1000))]
    trials: u16,
    /// Built-in questions that the auditor gets twice: with the right program, and with one that has a slip
    #[arg(long, value_name = "N", default_value_t = 22, value_parser = clap::value_parser!(u16).range(0..=1000))]
    audit_pairs: u16,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

impl Probe {
    pub fn run(&self) -> Result<()> {
        let run = self.run.as_deref();
        let purpose = run.map_or(Purpose::Start, Purpose::Resume);
        let job = checking_input(|| Job::new(&self.settings.layers(run)?, purpose, 1))?;
        let config = &job.config;
        let adapter = match run {
            Some(run) => checking_input(|| Adapter::from_peft(&run.join(ADAPTER), &job.architecture))?,
            None => job.first_adapter()?,
        };
        let effort = Effort {
            warmup_steps: if run.is_some() { 0 } else { config.warmup.steps },
            steps: self.probe_steps.into(),
            trials: self.trials.into(),
            audit_pairs: self.audit_pairs.into(),
        };

        let ranks = Ranks::alone();
        let ledgers = tempfile::tempdir()?;
        let (backbone, tokenizer) = job.load(job.check(&ranks)?)?;
        let endpoints = endpoints_in_use(config).open(ledgers.path(), &ranks)?;
        let state = State::new(backbone.with_adapter(Some(adapter))?)?;
        let max_turns = job.task.problems().max_turns();
        let rollout = Rollout::new(max_turns, &tokenizer, config, &ranks, &endpoints, &PROCESS_STOP);
        let findings = probe(&rollout, &job.task, state, effort)?;

        let text = if self.json { serde_json::to_string_pretty(&findings)? + "\n" } else { findings.to_string() };
        Ok(write!(Stdout, "{text}")?)
    }
}
