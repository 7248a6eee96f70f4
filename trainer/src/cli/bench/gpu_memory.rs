//! Watches the GPU's free memory from a second thread.

use anyhow::Result;
use std::{
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::Duration,
};
use stretch_model::Engine;

const POLL: Duration = Duration::from_millis(20);

/// What `work` returns, and the least memory that the GPU had free meanwhile.
pub fn with_least_free_memory<R>(engine: &Engine, work: impl FnOnce() -> Result<R>) -> Result<(R, Option<u64>)> {
    let (stop, stopped) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let watcher = scope.spawn(move || least_free_until(engine, &stopped));
        let outcome = work();
        drop(stop);
        let result = outcome?;
        let least_free = watcher.join().ok().flatten();
        Ok((result, least_free))
    })
}

fn least_free_until(engine: &Engine, stopped: &Receiver<()>) -> Option<u64> {
    let mut least: Option<u64> = None;
    while stopped.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
        let Ok(Some(free)) = engine.free_gpu_memory() else { break };
        if least.is_none_or(|least| free < least) {
            least = Some(free);
        }
    }
    least
}
