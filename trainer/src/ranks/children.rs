//! The processes that `--gpus` starts.

use anyhow::{Context, Result, bail};
use std::{
    env,
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

/// Ranks 1 and up, in order.
#[derive(Clone, Default)]
pub struct Children {
    processes: Arc<Mutex<Vec<Child>>>,
}

impl Children {
    fn lock(&self) -> MutexGuard<'_, Vec<Child>> {
        self.processes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The same command again, as torchrun would start it. Signals reach this process alone, which passes them on.
    pub fn start(&self, size: usize, host: &str, port: u16) -> Result<()> {
        for rank in 1..size {
            let child = Command::new(env::current_exe()?)
                .args(env::args_os().skip(1))
                .stdin(Stdio::null())
                .process_group(0)
                .env("RANK", rank.to_string())
                .env("LOCAL_RANK", rank.to_string())
                .env("WORLD_SIZE", size.to_string())
                .env("STRETCH_PORT", port.to_string())
                .env("MASTER_ADDR", host)
                .spawn()
                .with_context(|| format!("cannot start rank {rank}"))?;
            self.lock().push(child);
        }
        Ok(())
    }

    pub fn check_running(&self) -> Result<()> {
        for (index, child) in self.lock().iter_mut().enumerate() {
            if let Some(status) = child.try_wait()? {
                let rank = index + 1;
                bail!("rank {rank} ended with {status}");
            }
        }
        Ok(())
    }

    pub fn kill(&self) {
        for child in self.lock().iter_mut() {
            // This fails only for one that has already been waited for.
            let _ = child.kill();
        }
    }

    pub fn end(&self) {
        self.kill();
        for child in self.lock().iter_mut() {
            let _ = child.wait();
        }
    }
}
