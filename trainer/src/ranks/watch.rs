//! Names a rank that has died or hangs, which a collective cannot: it would wait for ever.
//! A thread on each rank trades heartbeats. The first rank watches all others, and they watch it.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

const POLL: Duration = Duration::from_millis(50);
/// Few, so that they cannot fill the buffers of a rank that has stopped reading.
const BEATS_IN_A_TIMEOUT: u32 = 10;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Signal {
    /// The sender has come to this many exchanges.
    Beat(u64),
    /// Why all must end.
    Abort(String),
    /// The sender has left, or its line has closed.
    Gone,
}

/// Messages between the first rank and each other, apart from the collectives. Neither call waits.
pub trait Lines: Send {
    fn send(&mut self, rank: usize, signal: &Signal);
    fn receive(&mut self, rank: usize) -> Option<Signal>;
}

/// For ranks that are late. One that falls silent is always timed out.
#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    Limited,
    /// Downloads and endpoints have time-outs of their own.
    Unlimited,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    exchanges: u64,
    waiting_since: Option<Instant>,
    /// In the last exchange, after which the others may exit at any time.
    leaving: bool,
    left: bool,
}

struct Peer {
    heard: Instant,
    exchanges: u64,
    gone: bool,
}

#[derive(Default)]
pub struct Watch {
    progress: Arc<Mutex<Progress>>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Watcher<L> {
    lines: L,
    is_first: bool,
    peers: BTreeMap<usize, Peer>,
    timeout: Duration,
}

impl<L: Lines> Watcher<L> {
    fn tell(&mut self, signal: &Signal) {
        self.peers.keys().for_each(|rank| self.lines.send(*rank, signal));
    }

    fn listen(&mut self, progress: &Mutex<Progress>) -> Result<(), String> {
        for (rank, peer) in &mut self.peers {
            while let Some(signal) = self.lines.receive(*rank) {
                match signal {
                    Signal::Beat(exchanges) => (peer.heard, peer.exchanges) = (Instant::now(), exchanges),
                    Signal::Abort(why) => return Err(why),
                    Signal::Gone if lock(progress).leaving => peer.gone = true,
                    Signal::Gone => return Err(format!("rank {rank} has died")),
                }
            }
        }
        Ok(())
    }

    fn judge(&self, own: Progress) -> Result<(), String> {
        let waited = own.waiting_since.map_or(Duration::ZERO, |since| since.elapsed());
        let limit = format!("ranks.timeout_seconds ({} s)", self.timeout.as_secs_f64());
        for (rank, peer) in &self.peers {
            if peer.heard.elapsed() > self.timeout {
                return Err(format!("rank {rank} has died or hangs: nothing was heard of it within {limit}"));
            }
            if waited > self.timeout && peer.exchanges < own.exchanges {
                return Err(format!("rank {rank} hangs: it did not come to an exchange within {limit}"));
            }
        }
        // The first rank sees all, so it is given time to name one.
        if self.is_first && waited > self.timeout.mul_f64(1.5) {
            return Err(format!("all ranks came to an exchange, but it did not end within {limit}"));
        }
        Ok(())
    }

    fn run(&mut self, progress: &Mutex<Progress>) -> Result<(), String> {
        let mut next_beat = Instant::now();
        loop {
            let own = *lock(progress);
            if own.left {
                // MPI may only be finalised once every message has been received.
                self.tell(&Signal::Gone);
                let deadline = Instant::now() + self.timeout;
                while self.peers.values().any(|peer| !peer.gone) && Instant::now() < deadline {
                    self.listen(progress)?;
                    thread::sleep(Duration::from_millis(1));
                }
                return Ok(());
            }
            if Instant::now() >= next_beat {
                self.tell(&Signal::Beat(own.exchanges));
                next_beat = Instant::now() + self.timeout / BEATS_IN_A_TIMEOUT;
            }
            self.listen(progress)?;
            self.judge(own)?;
            thread::park_timeout(POLL);
        }
    }
}

impl Watch {
    /// `abort` must end the process: its main thread may be stuck in an exchange.
    pub fn start(
        lines: impl Lines + 'static,
        (rank, size): (usize, usize),
        timeout: Duration,
        abort: impl FnOnce(String) + Send + 'static,
    ) -> Self {
        let peers = if rank == 0 { 1..size } else { 0..1 };
        let peers = peers.map(|rank| (rank, Peer { heard: Instant::now(), exchanges: 0, gone: false })).collect();
        let (mut watcher, progress) = (Watcher { lines, is_first: rank == 0, peers, timeout }, Arc::default());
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
        let mut progress = lock(&self.progress);
        progress.exchanges += 1;
        progress.waiting_since = (patience == Patience::Limited).then(Instant::now);
        drop(progress);
        let outcome = exchange();
        lock(&self.progress).waiting_since = None;
        outcome
    }

    pub fn last(&self, exchange: impl FnOnce() -> Result<()>) -> Result<()> {
        lock(&self.progress).leaving = true;
        self.during(Patience::Limited, exchange)?;
        lock(&self.progress).left = true;
        if let Some(thread) = lock(&self.thread).take() {
            thread.thread().unpark();
            thread.join().map_err(|_| anyhow::anyhow!("the thread that watches the ranks panicked"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ranks::tcp::{Tcp, tests::three_ranks};
    use std::sync::mpsc;

    const TIMEOUT: Duration = Duration::from_secs(3);

    /// What ranks 0 and 1 conclude while they wait in an exchange. `fault` plays rank 2.
    fn verdicts<T>(fault: impl FnOnce(Tcp) -> T) -> [String; 2] {
        let ([first, second, third], (sender, receiver)) = (three_ranks(), mpsc::channel());
        let _third = fault(third);
        let [first, second] = [(first, 0), (second, 1)].map(|(lines, rank)| {
            let sender = sender.clone();
            Watch::start(lines, (rank, 3), TIMEOUT, move |why| sender.send(why).unwrap())
        });
        let wait = || [(); 2].map(|()| receiver.recv().unwrap());
        first.during(Patience::Limited, || second.during(Patience::Limited, wait))
    }

    #[test]
    fn every_rank_names_the_one_that_died_fell_silent_or_never_came() {
        assert_eq!(verdicts(drop), ["rank 2 has died"; 2]);
        assert!(verdicts(|silent| silent).iter().all(|why| why.starts_with("rank 2 has died or hangs")));
        let late = verdicts(|lines| Watch::start(lines, (2, 3), TIMEOUT, drop));
        assert!(late.iter().all(|why| why.starts_with("rank 2 hangs")), "{late:?}");
    }
}
