//! Checkpoint files. docs/runs.md describes the format.

use crate::{
    files,
    state::{OPTIMISERS, Optimisers, Progress, State},
};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::{
    fs,
    path::{Path, PathBuf},
};
use stretch_model::{Adapter, LoraShape, Optimiser, Policy};

const FORMAT_VERSION: u32 = 1;

#[derive(Deserialize)]
struct Version {
    format_version: u32,
}

#[derive(Serialize, Deserialize)]
struct Header<P> {
    format_version: u32,
    lora_rank: usize,
    lora_alpha: f64,
    /// The length of each array.
    parameters: usize,
    optimiser_steps: [u64; OPTIMISERS],
    #[serde(default)]
    scaffolder_replay_steps: Option<u64>,
    #[serde(default)]
    past_learners: usize,
    progress: P,
}

/// A checkpoint that was read whole, not yet on a device.
pub struct Checkpoint {
    /// Of its file.
    pub name: String,
    header: Header<Progress>,
    arrays: Vec<Vec<f32>>,
}

/// Checkpoints from the oldest to the newest: the warm-up's, then self-play's.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let order = |path: &Path| {
        let (phase, number) = path.file_name()?.to_str()?.strip_suffix(".ckpt")?.split_once('-')?;
        Some((["warmup", "step"].iter().position(|name| *name == phase)?, number.parse::<u64>().ok()?))
    };
    let entries = if folder.exists() { fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()? } else { vec![] };
    let mut paths: Vec<PathBuf> =
        entries.iter().map(|entry| entry.path()).filter(|path| order(path).is_some()).collect();
    paths.sort_by_key(|path| order(path));
    Ok(paths)
}

pub fn name_of_step(step: usize) -> String {
    format!("step-{step:06}.ckpt")
}

/// Writes the state, and only then removes all but the checkpoint before it.
pub fn save(folder: &Path, state: &State) -> Result<()> {
    let (progress, adapter) = (&state.progress, state.policy.adapter()?);
    let optimisers = [&state.optimisers.scaffolder, &state.optimisers.learner, &state.optimisers.supervised];
    let scaffolder_replay = state.optimisers.scaffolder_replay.as_ref();
    let name = match progress.heldout.after_warmup {
        Some(_) => name_of_step(progress.step),
        None => format!("warmup-{:06}.ckpt", progress.warmup_step),
    };
    files::replace_with(&folder.join(name), |file| {
        let (mut checksum, weights) = (crc32fast::Hasher::new(), adapter.values()?);
        let mut write = |bytes: Vec<u8>| {
            checksum.update(&bytes);
            file.write_all(&bytes)
        };
        let header = Header {
            format_version: FORMAT_VERSION,
            lora_rank: adapter.shape.rank,
            lora_alpha: adapter.shape.alpha,
            parameters: weights.len(),
            optimiser_steps: optimisers.map(Optimiser::steps),
            scaffolder_replay_steps: scaffolder_replay.map(Optimiser::steps),
            past_learners: state.past_learners.len(),
            progress,
        };
        write((serde_json::to_string(&header)? + "\n").into())?;
        let mut write_array =
            |array: Vec<f32>| write(array.into_iter().map(f32::to_le_bytes).collect::<Vec<_>>().into_flattened());
        write_array(weights)?;
        for optimiser in optimisers.into_iter().chain(scaffolder_replay) {
            optimiser.moments()?.into_iter().try_for_each(&mut write_array)?;
        }
        for policy in state.past_learners.iter().chain(&state.scaffolder) {
            write_array(policy.adapter()?.values()?)?;
        }
        Ok(file.write_all(&checksum.finalize().to_le_bytes())?)
    })?;
    Ok(list(folder)?.iter().rev().skip(2).try_for_each(fs::remove_file)?)
}

/// `None` if the file is damaged.
pub fn read(path: &Path) -> Result<Option<Checkpoint>> {
    let bytes = fs::read(path)?;
    let intact =
        bytes.split_last_chunk().filter(|(body, checksum)| crc32fast::hash(body) == u32::from_le_bytes(**checksum));
    let Some((body, _)) = intact.filter(|(body, _)| !body.is_empty()) else { return Ok(None) };
    let (line, data) = body.split_at(body.iter().position(|byte| *byte == b'\n').context("it has no header")? + 1);
    let Version { format_version } = serde_json::from_slice(line)?;
    ensure!(
        format_version == FORMAT_VERSION,
        "it has format {format_version}, and this stretch reads {FORMAT_VERSION}; upgrade stretch"
    );
    let header: Header<Progress> = serde_json::from_slice(line)?;
    let arrays = data
        .as_chunks()
        .0
        .chunks(header.parameters.max(1))
        .map(|array| array.iter().copied().map(f32::from_le_bytes).collect());
    let name = path.file_name().unwrap_or_default().to_string_lossy().into();
    Ok(Some(Checkpoint { name, arrays: arrays.collect(), header }))
}

impl Checkpoint {
    /// The newest that is whole, or `None` if the run has none yet. Newer damaged ones are set aside, not removed.
    pub fn latest(folder: &Path) -> Result<Option<Self>> {
        let paths = list(folder)?;
        for (index, path) in paths.iter().enumerate().rev() {
            if let Some(checkpoint) = read(path).with_context(|| format!("cannot read {}", path.display()))? {
                for damaged in &paths[index + 1..] {
                    log::warn!("warning: {} is damaged; falling back to {}", damaged.display(), path.display());
                    fs::rename(damaged, damaged.with_extension("damaged"))?;
                }
                return Ok(Some(checkpoint));
            }
        }
        ensure!(paths.is_empty(), "every checkpoint in {} is damaged", folder.display());
        Ok(None)
    }

    pub fn lora_shape(&self) -> LoraShape {
        LoraShape { rank: self.header.lora_rank, alpha: self.header.lora_alpha }
    }

    /// Puts the state on the device of `base`.
    pub fn restore(self, base: &Policy) -> Result<State> {
        let (shape, header, mut arrays) = (self.lora_shape(), self.header, self.arrays.into_iter());
        let mut next = || arrays.next().context("the checkpoint lacks some of its arrays");
        let with_weights =
            |values| base.with_adapter(Some(Adapter::from_values(base.base().architecture(), shape, values)?));
        let policy = with_weights(next()?)?;
        let mut optimiser = |steps| Optimiser::restore(&policy, [&next()?, &next()?], steps);
        let [scaffolder, learner, supervised] = header.optimiser_steps;
        let optimisers = Optimisers {
            scaffolder: optimiser(scaffolder)?,
            learner: optimiser(learner)?,
            supervised: optimiser(supervised)?,
            scaffolder_replay: header.scaffolder_replay_steps.map(optimiser).transpose()?,
        };
        let past_learners = (0..header.past_learners).map(|_| with_weights(next()?)).collect::<Result<_>>()?;
        let scaffolder = arrays.next().map(with_weights).transpose()?;
        Ok(State { progress: header.progress, policy, optimisers, scaffolder, past_learners })
    }
}
