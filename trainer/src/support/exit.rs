//! Exit statuses: 0 done, 2 bad usage or input, 130 interrupted after saving, 1 anything else.

use super::{output::reader_left, stop::Interrupted};
use anyhow::{Error, Result};
use serde::{Deserialize, Serialize};
use std::process::ExitCode;

#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct BadInput(Error);

/// An error as ranks pass it to each other.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    status: u8,
    message: String,
    printed: bool,
}

impl Failure {
    pub fn of(error: &Error) -> Self {
        let status = match error.downcast_ref::<Self>() {
            Some(failure) => failure.status,
            None if error.is::<Interrupted>() => Interrupted::EXIT_STATUS,
            None if error.is::<BadInput>() => 2,
            None => 1,
        };
        Self { status, message: format!("{error:#}"), printed: Self::was_printed(error) }
    }

    pub fn on_rank(mut self, rank: usize) -> Self {
        if rank > 0 {
            self.message = format!("on rank {rank}: {}", self.message);
        }
        self
    }

    pub fn print(&self) {
        let label = if self.status == Interrupted::EXIT_STATUS { "" } else { "error: " };
        if !self.printed {
            log::info!("{label}{self}");
        }
    }

    pub fn printed(&self) -> Self {
        Self { printed: true, ..self.clone() }
    }

    pub fn was_printed(error: &Error) -> bool {
        error.downcast_ref::<Self>().is_some_and(|failure| failure.printed)
    }
}

/// Runs `check`, and counts its failure as the fault of the user's input, unless the network or another rank failed.
pub fn checking_input<T>(check: impl FnOnce() -> Result<T>) -> Result<T> {
    let is_elsewhere = |error: &Error| {
        error.is::<stretch_model::Unreachable>()
            || error.is::<stretch_domains::data::DownloadFailed>()
            || error.is::<Failure>()
    };
    check().map_err(|error| if is_elsewhere(&error) { error } else { BadInput(error).into() })
}

pub fn report(outcome: Result<()>) -> ExitCode {
    match outcome {
        Err(error) if !reader_left(&error) => {
            let failure = Failure::of(&error);
            failure.print();
            failure.status.into()
        }
        _ => ExitCode::SUCCESS,
    }
}
