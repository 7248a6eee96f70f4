//! One attempt at each record of a data set, and the figures that come of them. See docs/evaluation.md.

mod answering;
mod bargaining;
mod compare;
mod folder;
mod playing;
mod solving;
pub mod statistics;
mod subject;

pub use answering::Answering;
pub use bargaining::Bargaining;
pub use compare::compare;
pub use folder::stored_behaviour;
pub use playing::Playing;
pub use solving::Solving;
pub use subject::Subject;

use crate::{
    config::Config,
    endpoints::Endpoints,
    exit::{check_interrupt, checking_input, defer_interrupts},
    files,
    keys::{Key, Phase},
    progress::Bar,
    ranks::Ranks,
};
use anyhow::{Context, Result};
use folder::{Folder, RESULTS, SEES_THINKING, SUMMARY};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use std::path::Path;
use stretch_domains::Message;

/// Records between two saves.
pub const BATCH: usize = 64;
const FORMAT_VERSION: u32 = 1;

/// A domain's records, and how they are scored.
pub trait Benchmark {
    type Attempt: Serialize + DeserializeOwned;

    fn rows(&self) -> usize;

    fn prompt(&self, row: usize) -> Vec<Message>;

    fn is_dialogue(&self) -> bool {
        false
    }

    /// A hash of the records, and the settings that an attempt depends on.
    fn protocol(&self) -> Result<Value>;

    fn attempt(&self, subject: &Subject, endpoints: &Endpoints, rows: &[usize]) -> Result<Vec<Self::Attempt>>;

    fn is_scored(attempt: &Self::Attempt) -> bool;

    /// The lines of results.jsonl, and the figures of summary.json.
    fn report(&self, attempts: &[Self::Attempt]) -> (Vec<Value>, Value);
}

pub struct Evaluation<'a> {
    pub config: &'a Config,
    /// The name or the path that was given.
    pub data: &'a str,
    /// How many of its records the model's run had as contexts, if that is known.
    pub trained_on: Option<usize>,
    pub out: &'a Path,
}

/// `draw` counts a row's uses of randomness.
fn key(config: &Config, row: usize, draw: usize) -> u64 {
    Key::new(config.seed, Phase::Evaluation, row).at(draw).0
}

fn joined<const N: usize>(objects: [Value; N]) -> Value {
    objects.iter().filter_map(Value::as_object).flatten().map(|(key, value)| (key.clone(), value.clone())).collect()
}

impl Evaluation<'_> {
    /// Returns the summary. `load` is called once the folder is known to be usable.
    pub fn run<'s, B: Benchmark>(
        &self,
        benchmark: &B,
        model: Value,
        sampling: Value,
        load: impl FnOnce() -> Result<Subject<'s>>,
    ) -> Result<Value> {
        let system = benchmark.prompt(0).into_iter().find(|message| message.role == "system");
        let protocol = json!({
            "format_version": FORMAT_VERSION,
            "domain": self.config.domain,
            "model": model,
            "system_prompt": system.filter(|_| !sampling.is_null()).map(|message| message.content),
            "sampling": sampling,
            "seed": self.config.seed,
        });
        let mut protocol = joined([protocol, benchmark.protocol()?]);
        if !self.config.custom.sees_thinking || self.config.sampling.thinking.0.is_some() {
            protocol[SEES_THINKING] = (self.config.custom.sees_thinking && self.config.domain.file().is_some()).into();
        }
        let mut folder = checking_input(|| Folder::open(self.out, &protocol))?;
        let (subject, endpoints) = (load()?, Endpoints::open(self.config, self.out, &Ranks::alone())?);

        defer_interrupts()?;
        let is_pending = |row: &usize| !folder.attempts.get(row).is_some_and(B::is_scored);
        let pending: Vec<usize> = (0..benchmark.rows()).filter(is_pending).collect();
        let bar = Bar::new("batch", 0, pending.len().div_ceil(BATCH));
        let outcome = pending.chunks(BATCH).try_for_each(|rows| {
            check_interrupt()?;
            let attempts = benchmark.attempt(&subject, &endpoints, rows)?;
            rows.iter().zip(attempts).try_for_each(|(row, attempt)| folder.record(*row, attempt))?;
            bar.step(&format!("{} of {} records", folder.attempts.len(), benchmark.rows()));
            anyhow::Ok(())
        });
        outcome.context("the evaluation stopped; the same command goes on with it")?;
        drop(bar);

        let attempts: Vec<_> = std::mem::take(&mut folder.attempts).into_values().take(benchmark.rows()).collect();
        let (lines, figures) = benchmark.report(&attempts);
        let unscored = attempts.iter().filter(|attempt| !B::is_scored(attempt)).count();
        if unscored > 0 {
            log::warn!(
                "warning: {unscored} of {} records are unscored; {RESULTS} says why. The same command repeats calls that failed",
                lines.len()
            );
        }
        let mut usage = endpoints.usage();
        usage["endpoint"] =
            if let Subject::Endpoint(endpoint) = &subject { json!(endpoint.usage()) } else { Value::Null };
        let counts = json!({"data": self.data, "n": lines.len(), "unscored": unscored, "trained_on": self.trained_on});
        let summary = joined([counts, figures, protocol, json!({"usage": usage})]);
        files::replace_with(&self.out.join(RESULTS), |file| files::write_json_lines(file, &lines))?;
        files::replace_json(&self.out.join(SUMMARY), &summary)?;
        Ok(summary)
    }
}
