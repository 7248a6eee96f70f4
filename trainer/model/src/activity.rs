//! Counts of all that this process's models have done, which another thread can read while they work.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

pub static ACTIVITY: LazyLock<Activity> = LazyLock::new(Activity::default);

#[derive(Default)]
pub struct Activity(Mutex<WorkDone>);

/// The counts only ever grow.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WorkDone {
    pub asked_rows: usize,
    pub finished_rows: usize,
    pub read_tokens: usize,
    pub drawn_tokens: usize,
    /// As they are packed: a shared prompt counts once.
    pub tokens_to_train: usize,
    pub trained_tokens: usize,
}

impl WorkDone {
    pub fn since(self, earlier: Self) -> Self {
        Self {
            asked_rows: self.asked_rows - earlier.asked_rows,
            finished_rows: self.finished_rows - earlier.finished_rows,
            read_tokens: self.read_tokens - earlier.read_tokens,
            drawn_tokens: self.drawn_tokens - earlier.drawn_tokens,
            tokens_to_train: self.tokens_to_train - earlier.tokens_to_train,
            trained_tokens: self.trained_tokens - earlier.trained_tokens,
        }
    }
}

impl Activity {
    fn lock(&self) -> MutexGuard<'_, WorkDone> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn add(&self, count: impl FnOnce(&mut WorkDone)) {
        count(&mut self.lock());
    }

    pub fn so_far(&self) -> WorkDone {
        *self.lock()
    }
}
