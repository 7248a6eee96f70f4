//! What a report shows of one run. It takes no lock, so the run may be going.

use crate::{
    alarms::{Alarm, Watch},
    heldout::Point,
    run_folder::{METRICS, Summary, TRANSCRIPTS, read_log, stored_settings},
};
use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use std::path::Path;

const MAX_STEPS: usize = 1000;
/// For all the runs of a page together.
const PAGE_STEPS: usize = 30_000;
const TRANSCRIPT_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Stage {
    Waiting,
    Unfinished,
    Finished,
    Failed,
}

#[derive(Serialize)]
pub struct RunData {
    #[serde(skip)]
    pub(super) ablation: String,
    seed: u64,
    state: Stage,
    error: Option<String>,
    target: f64,
    settings: String,
    summary: Option<Summary>,
    curve: Vec<Point>,
    steps: usize,
    metrics: Vec<Value>,
    alarms: Vec<Alarm>,
    transcripts: Vec<Value>,
    transcripts_left_out: usize,
}

/// Evenly spaced steps, in about `room` bytes and never much over twice that, and the number of lines left out.
fn transcripts(path: &Path, steps: usize, room: u64) -> Result<(Vec<Value>, usize)> {
    let every = path.metadata().map_or(0, |file| file.len()).div_ceil(room.max(1)).clamp(1, steps.max(1) as u64);
    let (mut kept, mut left_out, mut used) = (Vec::new(), 0, 0);
    for line in read_log(path)? {
        let line = line?;
        // Counted back from the last step, which is the one that a reader looks for first.
        let chosen = line["step"].as_u64().is_some_and(|step| step % every == steps as u64 % every);
        if chosen && used < 2 * room {
            used += line.to_string().len() as u64;
            kept.push(line);
        } else {
            left_out += 1;
        }
    }
    Ok((kept, left_out))
}

impl RunData {
    /// For a page that shows this many `runs`.
    pub fn read(folder: &Path, runs: usize) -> Result<Self> {
        let (config, summary) = (stored_settings(folder)?.resolve_stored()?, Summary::read(folder)?);
        let curve = summary.as_ref().map_or(vec![], |run| run.heldout.curve(run.steps, run.generated_tokens));
        let (mut watch, mut alarms, mut metrics, mut steps, mut every) =
            (Watch::new(&config), vec![], vec![], 0usize, 1);
        for line in read_log(&folder.join(METRICS))? {
            let line = line?;
            alarms.extend(watch.step(&line));
            metrics.extend(steps.is_multiple_of(every).then_some(line));
            if metrics.len() > (PAGE_STEPS / runs).clamp(2, MAX_STEPS) {
                (metrics, every) = (metrics.into_iter().step_by(2).collect(), 2 * every);
            }
            steps += 1;
        }
        alarms.extend(curve.iter().filter_map(|point| watch.evaluation(point)));
        let (transcripts, transcripts_left_out) =
            transcripts(&folder.join(TRANSCRIPTS), steps, TRANSCRIPT_BYTES / runs as u64)?;
        Ok(Self {
            state: match &summary {
                Some(summary) if summary.heldout.r#final.is_some() => Stage::Finished,
                None if steps == 0 => Stage::Waiting,
                _ => Stage::Unfinished,
            },
            settings: toml::to_string(&config)?,
            ablation: config.ablation,
            seed: config.seed,
            error: None,
            target: config.stretch.target,
            summary,
            curve,
            steps,
            metrics,
            alarms,
            transcripts,
            transcripts_left_out,
        })
    }

    pub fn with_error(self, error: Option<String>) -> Self {
        let error = error.filter(|_| self.state != Stage::Finished);
        Self { state: if error.is_some() { Stage::Failed } else { self.state }, error, ..self }
    }
}
