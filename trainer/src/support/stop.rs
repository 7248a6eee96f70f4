//! A request to stop, which long work looks at wherever it can stop without loss.

use anyhow::{Result, ensure};
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

impl Interrupted {
    pub const EXIT_STATUS: u8 = 130;
}

/// Its clones share one request.
#[derive(Clone, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    pub fn ask(&self) {
        self.0.store(true, Relaxed);
    }

    pub fn is_asked(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub fn check(&self) -> Result<()> {
        ensure!(!self.is_asked(), Interrupted);
        Ok(())
    }
}
