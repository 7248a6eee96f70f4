//! A request to stop, which long work looks at wherever it can stop without loss.

use anyhow::{Result, ensure};
use std::{
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

/// How long a step may go on after SIGTERM. Schedulers kill soon after it.
pub const GRACE: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

impl Interrupted {
    pub const EXIT_STATUS: u8 = 130;
}

/// Saves what it can from another thread, while the work goes on. Returns what to tell the user.
pub type Rescue = Arc<dyn Fn() -> Result<String> + Send + Sync>;

/// Its clones share one request.
#[derive(Clone, Default)]
pub struct Stop {
    is_asked: Arc<AtomicBool>,
    rescue: Arc<Mutex<Option<Rescue>>>,
}

impl Stop {
    pub fn ask(&self) {
        self.is_asked.store(true, Relaxed);
    }

    pub fn is_asked(&self) -> bool {
        self.is_asked.load(Relaxed)
    }

    pub fn check(&self) -> Result<()> {
        ensure!(!self.is_asked(), Interrupted);
        Ok(())
    }

    /// For when there is no time to wait for the work's next look.
    pub fn set_rescue(&self, rescue: Option<Rescue>) {
        *self.rescue.lock().unwrap_or_else(PoisonError::into_inner) = rescue;
    }

    pub fn rescue(&self) -> Option<Rescue> {
        self.rescue.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
