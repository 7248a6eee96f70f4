//! `stretch probe`: takes a run's flags, and writes nothing.

use super::settings::SettingArgs;
use crate::{
    config::Layers,
    endpoints::Endpoints,
    exit::checking_input,
    job::{Job, Purpose},
    output::Stdout,
    probe::{self, Effort},
    ranks::Ranks,
    rollout::Rollout,
    run_folder::{ADAPTER, stored_settings},
    state::State,
    task::with_domain,
};
use anyhow::Result;
use std::{io::Write, path::PathBuf};
use stretch_domains::Domain;
use stretch_model::Adapter;

#[derive(clap::Args)]
pub struct Probe {
    #[command(flatten)]
    settings: SettingArgs,
    /// Start from this run's settings and latest adapter
    #[arg(long = "run", id = "stored", value_name = "RUN_DIR", conflicts_with_all = ["adapter", "domain", "backbone", "contexts", "ablation"])]
    run: Option<PathBuf>,
    #[command(flatten)]
    effort: Effort,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

impl Probe {
    pub fn run(&self) -> Result<()> {
        let job = checking_input(|| {
            let mut layers = self.run.as_deref().map_or(Ok(Layers::default()), stored_settings)?;
            self.settings.add_to(&mut layers)?;
            Job::new(&layers, self.run.as_deref().map_or(Purpose::Start, Purpose::Resume), 1)
        })?;
        with_domain!(&job.task, |domain| self.probe(&job, domain))
    }

    fn probe(&self, job: &Job, domain: &impl Domain) -> Result<()> {
        let of_run = |run: &PathBuf| Adapter::from_peft(&run.join(ADAPTER), &job.architecture);
        let adapter = checking_input(|| self.run.as_ref().map(of_run).transpose())?;
        let (ranks, ledgers) = (Ranks::alone(), tempfile::tempdir()?);
        let (base, tokenizer) = job.load(job.check(domain, &ranks)?)?;
        let endpoints = Endpoints::open(&job.config, ledgers.path(), &ranks)?;
        let rollout = Rollout::new(domain, &tokenizer, &job.config, &ranks, endpoints)?;
        let warms_up = adapter.is_none();
        let state = State::new(base.with_adapter(Some(adapter.map_or_else(|| job.first_adapter(), Ok)?))?)?;
        let findings = probe::probe(&rollout, state, warms_up, self.effort)?;
        let text = if self.json { serde_json::to_string_pretty(&findings)? + "\n" } else { findings.to_string() };
        Ok(write!(Stdout, "{text}")?)
    }
}
