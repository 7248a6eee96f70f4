//! Names a rank that has died or hangs, which a collective cannot: it would wait for ever.

use super::{
    lines::{Lines, Signal},
    watcher::{Progress, Watcher, lock},
};
use anyhow::{Result, anyhow};
use std::{
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

/// For ranks that are late. One that falls silent is always timed out.
#[derive(Clone, Copy)]
pub enum Patience {
    Limited,
    /// Downloads and endpoints have time-outs of their own.
    Unlimited,
}

/// The main thread's hold on the watching one.
#[derive(Default)]
pub struct Watch {
    progress: Arc<Mutex<Progress>>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

/// For the watching thread. It runs no handler that a hung device could block.
pub fn end_process(why: String) {
    log::error!("error: {why}. All ranks end; a run resumes from its last checkpoint");
    signal_hook::low_level::exit(1);
}

impl Watch {
    /// `abort` must end the process: its main thread may be stuck in an exchange.
    pub fn start(
        lines: impl Lines + 'static,
        rank: usize,
        size: usize,
        timeout: Duration,
        abort: impl FnOnce(String) + Send + 'static,
    ) -> Self {
        let mut watcher = Watcher::new(lines, rank, size, timeout);
        let progress = Arc::new(Mutex::new(Progress::default()));
        let shared = Arc::clone(&progress);
        let thread = thread::spawn(move || {
            if let Err(why) = watcher.run(&shared) {
                watcher.tell(&Signal::Abort(why.clone()));
                abort(why);
            }
        });
        Self { progress, thread: Mutex::new(Some(thread)) }
    }

    pub fn during<R>(&self, patience: Patience, exchange: impl FnOnce() -> R) -> R {
        self.note_arrival(patience);
        let outcome = exchange();
        lock(&self.progress).waiting_since = None;
        outcome
    }

    /// The watch ends with this exchange.
    pub fn last(&self, exchange: impl FnOnce() -> Result<()>) -> Result<()> {
        lock(&self.progress).leaving = true;
        self.during(Patience::Limited, exchange)?;
        lock(&self.progress).left = true;
        if let Some(thread) = lock(&self.thread).take() {
            thread.thread().unpark();
            thread.join().map_err(|_| anyhow!("the thread that watches the ranks panicked"))?;
        }
        Ok(())
    }

    fn note_arrival(&self, patience: Patience) {
        let mut progress = lock(&self.progress);
        progress.exchanges += 1;
        progress.waiting_since = match patience {
            Patience::Limited => Some(Instant::now()),
            Patience::Unlimited => None,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::super::tcp::{Tcp, tests::three_ranks};
    use super::*;
    use std::sync::mpsc;

    const TIMEOUT: Duration = Duration::from_secs(3);

    /// What ranks 0 and 1 conclude while they wait in an exchange. `fault` plays rank 2.
    fn verdicts<T>(fault: impl FnOnce(Tcp) -> T) -> [String; 2] {
        let [first, second, third] = three_ranks();
        let (sender, receiver) = mpsc::channel::<String>();
        let _third = fault(third);
        let watch = |lines: Tcp, rank: usize| {
            let sender = sender.clone();
            Watch::start(lines, rank, 3, TIMEOUT, move |why| sender.send(why).unwrap())
        };
        let first = watch(first, 0);
        let second = watch(second, 1);
        let wait = || [receiver.recv().unwrap(), receiver.recv().unwrap()];
        first.during(Patience::Limited, || second.during(Patience::Limited, wait))
    }

    #[test]
    fn every_rank_names_the_one_that_died_fell_silent_or_never_came() {
        assert_eq!(verdicts(drop), ["rank 2 has died"; 2]);
        assert!(verdicts(|silent| silent).iter().all(|why| why.starts_with("rank 2 has died or hangs")));
        let late = verdicts(|lines| Watch::start(lines, 2, 3, TIMEOUT, drop));
        assert!(late.iter().all(|why| why.starts_with("rank 2 hangs")), "{late:?}");
    }
}
