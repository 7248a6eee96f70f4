//! A run or a warm-up as a process of its own, so that one that crashes takes no other along.

use crate::config::Device;
use anyhow::Result;
use std::{
    env,
    fs::File,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Child, ChildStderr, ChildStdin, Command, Stdio},
    sync::mpsc::Sender,
    thread,
};

const LOG: &str = "log.txt";

/// How far a process trains.
#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    WarmedUp,
    Finished,
}

pub struct Ending {
    /// The process's folder within the sweep's.
    pub name: String,
    /// Why it failed, if it did.
    pub error: Option<String>,
}

/// What all of a sweep's processes are started with.
pub struct Launcher {
    pub sweep: PathBuf,
    pub threads_each: usize,
    pub endings: Sender<Ending>,
}

/// On Linux, the program that is running even if a build has since replaced its file.
fn this_program() -> Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { Ok(env::current_exe()?) }
}

/// Copies a process's log to `log` and to ours, until it closes. Returns the last error in it.
fn copy_log(name: &str, pipe: ChildStderr, mut log: File) -> Option<String> {
    let mut last_error = None;
    for bytes in BufReader::new(pipe).split(b'\n') {
        let Ok(bytes) = bytes else { break };
        let line = String::from_utf8_lossy(&bytes);
        log::info!("[{name}] {line}");
        // A full disk fails the run itself, with a better message.
        let _ = writeln!(log, "{line}");
        if let Some(error) = line.strip_prefix("error: ") {
            last_error = Some(error.to_string());
        }
    }
    last_error
}

fn follow(name: String, mut child: Child, log: File) -> Ending {
    let logged_error = child.stderr.take().and_then(|pipe| copy_log(&name, pipe, log));
    let error = match child.wait() {
        Ok(status) if status.success() => None,
        Ok(status) => Some(logged_error.unwrap_or_else(|| format!("it ended with {status}"))),
        Err(error) => Some(error.to_string()),
    };
    Ending { name, error }
}

impl Launcher {
    fn command(&self, folder: &Path, device: Device, until: Until) -> Result<Command> {
        let mut command = Command::new(this_program()?);
        command.args(["train", "--leashed", "--device", &device.to_string()]);
        if until == Until::WarmedUp {
            command.args(["--stop-after", "0"]);
        }
        command.arg("--resume").arg(Path::new(".").join(folder));
        if env::var_os("RAYON_NUM_THREADS").is_none() {
            command.env("RAYON_NUM_THREADS", self.threads_each.to_string());
        }
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        Ok(command)
    }

    /// Trains in the folder `name`, and returns the process's leash. Its ending goes to `endings`.
    pub fn spawn(&self, name: &str, device: Device, until: Until) -> Result<Option<ChildStdin>> {
        let folder = self.sweep.join(name);
        let log = File::options().append(true).create(true).open(folder.join(LOG))?;
        let mut child = self.command(&folder, device, until)?.spawn()?;
        let leash = child.stdin.take();
        let name = name.to_string();
        let endings = self.endings.clone();
        thread::spawn(move || endings.send(follow(name, child, log)));
        Ok(leash)
    }
}
