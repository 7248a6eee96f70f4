//! Keeps each device busy with a run. A run is a process of its own, so that one that crashes takes no other along.

use super::folder::{Pending, SweepFolder};
use crate::{
    device::Device,
    exit::check_interrupt,
    run_folder::{RunFolder, has_warmed_up},
};
use anyhow::{Context, Result};
use std::{
    collections::HashMap,
    fs::File,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Child, ChildStdin, Command, Stdio},
    sync::mpsc::{self, Sender},
    thread,
    time::Duration,
};
use stretch_model::Engine;

const LOG: &str = "log.txt";

/// Where runs on `device` can go: `cuda` stands for every visible GPU.
pub fn devices(device: Device) -> Vec<Device> {
    if device == Device::Gpus { (0..Engine::visible_gpus().max(1)).map(Device::Cuda).collect() } else { vec![device] }
}

/// A run or a warm-up under way.
struct Busy {
    device: Device,
    /// `None` for a warm-up.
    run: Option<Pending>,
    /// A byte asks the process to save and stop. It ends at once when this closes, however the sweep ends.
    leash: Option<ChildStdin>,
}

/// A folder's name, and why its process failed, if it did.
type Ending = (String, Option<String>);

struct Workers<'a> {
    folder: &'a mut SweepFolder,
    waiting: Vec<Pending>,
    free: Vec<Device>,
    busy: HashMap<String, Busy>,
    threads_each: usize,
    endings: Sender<Ending>,
    failures: usize,
}

/// Copies the process's log to `log` and to ours, until it ends.
fn follow(name: &str, mut child: Child, mut log: File) -> Option<String> {
    let mut error = None;
    for line in child.stderr.take().into_iter().flat_map(|pipe| BufReader::new(pipe).split(b'\n').map_while(Result::ok))
    {
        let line = String::from_utf8_lossy(&line);
        log::info!("[{name}] {line}");
        // A full disk fails the run itself, with a better message.
        let _ = writeln!(log, "{line}");
        error = line.strip_prefix("error: ").map(String::from).or(error);
    }
    match child.wait() {
        Ok(status) if status.success() => None,
        Ok(status) => error.or(Some(format!("it ended with {status}"))),
        Err(error) => Some(error.to_string()),
    }
}

/// On Linux, the program that is running even if a build has since replaced its file.
fn this_program() -> Result<PathBuf> {
    Ok(if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? })
}

impl Workers<'_> {
    fn spawn(&self, name: &str, device: Device, more: &[&str]) -> Result<Option<ChildStdin>> {
        let path = self.folder.path.join(name);
        let log = File::options().append(true).create(true).open(path.join(LOG))?;
        let mut command = Command::new(this_program()?);
        command.args(["train", "--leashed", "--device", &device.to_string()]).args(more);
        command.arg("--resume").arg(Path::new(".").join(path));
        if std::env::var_os("RAYON_NUM_THREADS").is_none() {
            command.env("RAYON_NUM_THREADS", self.threads_each.to_string());
        }
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
        let (leash, name, endings) = (child.stdin.take(), name.to_string(), self.endings.clone());
        thread::spawn(move || endings.send((name.clone(), follow(&name, child, log))));
        Ok(leash)
    }

    /// Starts the first waiting run, or the warm-up that it needs, passing over those whose warm-up is under way.
    fn start_next(&mut self) -> Result<bool> {
        let can_start = |run: &Pending| run.warmup.as_ref().is_none_or(|warmup| !self.busy.contains_key(warmup));
        let Some((place, &device)) = self.waiting.iter().position(can_start).zip(self.free.last()) else {
            return Ok(false);
        };
        let (path, run) = (&self.folder.path, &self.waiting[place]);
        let (name, leash, run) = match &run.warmup {
            Some(warmup) if !has_warmed_up(&path.join(warmup)) => {
                (warmup.clone(), self.spawn(warmup, device, &["--stop-after", "0"]), None)
            }
            warmup => {
                let take_warmup = |warmup| RunFolder::lock(&path.join(&run.name))?.take_warmup(&path.join(warmup));
                let leash = warmup.iter().try_for_each(take_warmup).and_then(|()| self.spawn(&run.name, device, &[]));
                (run.name.clone(), leash, Some(self.waiting.remove(place)))
            }
        };
        let leash =
            leash.or_else(|error| self.endings.send((name.clone(), Some(format!("{error:#}")))).map(|()| None))?;
        self.free.pop();
        self.busy.insert(name, Busy { device, run, leash });
        Ok(true)
    }

    fn finish(&mut self, (name, error): Ending) -> Result<()> {
        let Busy { device, run, .. } = self.busy.remove(&name).context("a run ended twice")?;
        self.free.push(device);
        let Some(error) = error.filter(|_| check_interrupt().is_ok()) else { return Ok(()) };
        log::info!("[{name}] failed, and the sweep goes on: {error}");
        let dependants = self.waiting.extract_if(.., |run| run.warmup.as_ref() == Some(&name));
        for run in run.into_iter().chain(dependants) {
            self.folder.record_failure(&run, error.clone())?;
            self.failures += 1;
        }
        Ok(())
    }
}

/// One run at a time for each of `slots`, until all have ended or Ctrl-C came. Returns how many failed.
pub fn work(folder: &mut SweepFolder, waiting: Vec<Pending>, mut slots: Vec<Device>) -> Result<usize> {
    let (endings, ended) = mpsc::channel();
    let threads_each = (rayon::current_num_threads() / slots.len().min(waiting.len()).max(1)).max(1);
    slots.reverse();
    let mut workers =
        Workers { folder, waiting, free: slots, busy: HashMap::new(), threads_each, endings, failures: 0 };
    loop {
        while check_interrupt().is_ok() && workers.start_next()? {}
        if workers.busy.is_empty() {
            return Ok(workers.failures);
        }
        if check_interrupt().is_err() {
            // One that has already ended needs no telling.
            workers.busy.values_mut().flat_map(|busy| &mut busy.leash).for_each(|leash| drop(leash.write_all(b"\n")));
        }
        if let Ok(ending) = ended.recv_timeout(Duration::from_millis(200)) {
            workers.finish(ending)?;
        }
    }
}
