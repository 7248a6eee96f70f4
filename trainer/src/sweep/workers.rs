//! Keeps each device busy with a run, or with a warm-up that runs are waiting for.

use super::{
    folder::{Pending, SweepFolder},
    process::{Ending, Launcher, Until},
};
use crate::{
    config::Device,
    store::{layout::has_warmed_up, run_folder::RunFolder},
    support::signals::{check_interrupt, tug},
};
use anyhow::{Context, Result};
use std::{collections::HashMap, io::Write, process::ChildStdin, sync::mpsc, time::Duration};
use stretch_model::Engine;

/// How long Ctrl-C can go unnoticed.
const POLL: Duration = Duration::from_millis(200);

/// Where runs on `device` can go: `cuda` stands for every visible GPU.
pub fn devices(device: Device) -> Vec<Device> {
    if device != Device::Gpus {
        return vec![device];
    }
    let gpus = Engine::visible_gpus().max(1);
    (0..gpus).map(Device::Cuda).collect()
}

fn is_interrupted() -> bool {
    check_interrupt().is_err()
}

/// A run or a warm-up under way.
struct Running {
    device: Device,
    /// `None` for a warm-up.
    run: Option<Pending>,
    /// A byte asks the process to save and stop. It ends at once when this closes, however the sweep ends.
    leash: Option<ChildStdin>,
}

struct Workers<'a> {
    folder: &'a mut SweepFolder,
    launcher: Launcher,
    waiting: Vec<Pending>,
    /// The last is taken first.
    free: Vec<Device>,
    /// By the name of its folder.
    running: HashMap<String, Running>,
    failures: usize,
}

impl Workers<'_> {
    /// Not while its warm-up is under way.
    fn can_start(&self, run: &Pending) -> bool {
        run.warmup.as_ref().is_none_or(|warmup| !self.running.contains_key(warmup))
    }

    fn missing_warmup(&self, run: &Pending) -> Option<String> {
        let warmup = run.warmup.as_ref()?;
        if has_warmed_up(&self.folder.path.join(warmup)) { None } else { Some(warmup.clone()) }
    }

    fn spawn_run(&self, run: &Pending, device: Device) -> Result<Option<ChildStdin>> {
        if let Some(warmup) = &run.warmup {
            // The lock ends with this block, so that the process can take it.
            let run_folder = RunFolder::lock(&self.folder.path.join(&run.name))?;
            run_folder.take_warmup(&self.folder.path.join(warmup))?;
        }
        self.launcher.spawn(&run.name, device, Until::Finished)
    }

    /// A process that could not start ends like one that failed.
    fn leash_of(&self, name: &str, spawned: Result<Option<ChildStdin>>) -> Result<Option<ChildStdin>> {
        match spawned {
            Ok(leash) => Ok(leash),
            Err(error) => {
                let ending = Ending { name: name.to_string(), error: Some(format!("{error:#}")) };
                self.launcher.endings.send(ending)?;
                Ok(None)
            }
        }
    }

    fn start_warmup(&mut self, name: String, device: Device) -> Result<()> {
        let spawned = self.launcher.spawn(&name, device, Until::WarmedUp);
        let leash = self.leash_of(&name, spawned)?;
        self.running.insert(name, Running { device, run: None, leash });
        Ok(())
    }

    fn start_run(&mut self, run: Pending, device: Device) -> Result<()> {
        let name = run.name.clone();
        let spawned = self.spawn_run(&run, device);
        let leash = self.leash_of(&name, spawned)?;
        self.running.insert(name, Running { device, run: Some(run), leash });
        Ok(())
    }

    /// Gives each free device the first waiting run that can start, or the warm-up that it needs.
    fn fill_devices(&mut self) -> Result<()> {
        while !is_interrupted() {
            let Some(place) = self.waiting.iter().position(|run| self.can_start(run)) else { break };
            let Some(device) = self.free.pop() else { break };
            if let Some(warmup) = self.missing_warmup(&self.waiting[place]) {
                self.start_warmup(warmup, device)?;
            } else {
                let run = self.waiting.remove(place);
                self.start_run(run, device)?;
            }
        }
        Ok(())
    }

    fn ask_all_to_stop(&mut self) {
        for running in self.running.values_mut() {
            if let Some(leash) = &mut running.leash {
                // One that has already ended needs no telling.
                let _ = leash.write_all(&[tug()]);
            }
        }
    }

    fn finish(&mut self, ending: Ending) -> Result<()> {
        let name = ending.name;
        let ended = self.running.remove(&name).context("a run ended twice")?;
        self.free.push(ended.device);
        let Some(error) = ending.error else { return Ok(()) };
        if is_interrupted() {
            return Ok(());
        }
        log::info!("[{name}] failed, and the sweep goes on: {error}");
        let failed: Vec<Pending> = match ended.run {
            Some(run) => vec![run],
            // A warm-up fails every run that waits for it.
            None => self.waiting.extract_if(.., |run| run.warmup.as_ref() == Some(&name)).collect(),
        };
        for run in &failed {
            self.folder.record_failure(run, &error)?;
            self.failures += 1;
        }
        Ok(())
    }
}

/// One run at a time for each of `slots`, until all have ended or Ctrl-C came. Returns how many failed.
pub fn work(folder: &mut SweepFolder, waiting: Vec<Pending>, slots: Vec<Device>) -> Result<usize> {
    let at_a_time = slots.len().min(waiting.len()).max(1);
    let threads_each = (rayon::current_num_threads() / at_a_time).max(1);
    let (endings, ended) = mpsc::channel();
    let launcher = Launcher { sweep: folder.path.clone(), threads_each, endings };
    let free = slots.into_iter().rev().collect();
    let mut workers = Workers { folder, launcher, waiting, free, running: HashMap::new(), failures: 0 };
    loop {
        workers.fill_devices()?;
        if workers.running.is_empty() {
            return Ok(workers.failures);
        }
        if is_interrupted() {
            workers.ask_all_to_stop();
        }
        if let Ok(ending) = ended.recv_timeout(POLL) {
            workers.finish(ending)?;
        }
    }
}
