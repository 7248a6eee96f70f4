//! The thread on each rank that trades heartbeats. The first rank watches all others, and they watch it.

use super::lines::{Lines, Signal};
use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

const POLL: Duration = Duration::from_millis(50);
const POLL_WHILE_LEAVING: Duration = Duration::from_millis(1);
/// Few, so that they cannot fill the buffers of a rank that has stopped reading.
const BEATS_IN_A_TIMEOUT: u32 = 10;
/// The first rank may be held up by another, which only it can name. So it gets this many timeouts to be late.
const TIMEOUTS_FOR_THE_FIRST: f64 = 1.25;

/// How far this rank's main thread has come.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub exchanges: u64,
    pub waiting_since: Option<Instant>,
    /// In the last exchange, after which the others may exit at any time.
    pub leaving: bool,
    pub left: bool,
}

struct Peer {
    heard: Instant,
    exchanges: u64,
    gone: bool,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An error of its methods says why all ranks must end.
pub struct Watcher<L> {
    lines: L,
    is_first: bool,
    peers: BTreeMap<usize, Peer>,
    timeout: Duration,
}

impl<L: Lines> Watcher<L> {
    pub fn new(lines: L, rank: usize, size: usize, timeout: Duration) -> Self {
        let is_first = rank == 0;
        let watched = if is_first { 1..size } else { 0..1 };
        let mut peers = BTreeMap::new();
        for other in watched {
            peers.insert(other, Peer { heard: Instant::now(), exchanges: 0, gone: false });
        }
        Self { lines, is_first, peers, timeout }
    }

    /// Until this rank has left.
    pub fn run(&mut self, progress: &Mutex<Progress>) -> Result<(), String> {
        let mut next_beat = Instant::now();
        loop {
            let own = *lock(progress);
            if own.left {
                return self.take_leave(progress);
            }
            if Instant::now() >= next_beat {
                self.tell(&Signal::Beat(own.exchanges));
                next_beat = Instant::now() + self.timeout / BEATS_IN_A_TIMEOUT;
            }
            self.listen(progress)?;
            self.judge(own, Instant::now())?;
            thread::park_timeout(POLL);
        }
    }

    pub fn tell(&mut self, signal: &Signal) {
        for rank in self.peers.keys() {
            self.lines.send(*rank, signal);
        }
    }

    fn listen(&mut self, progress: &Mutex<Progress>) -> Result<(), String> {
        for (rank, peer) in &mut self.peers {
            while let Some(signal) = self.lines.receive(*rank) {
                match signal {
                    Signal::Beat(exchanges) => {
                        peer.heard = Instant::now();
                        peer.exchanges = exchanges;
                    }
                    Signal::Abort(why) => return Err(why),
                    Signal::Gone if lock(progress).leaving => peer.gone = true,
                    Signal::Gone => return Err(format!("rank {rank} has died")),
                }
            }
        }
        Ok(())
    }

    fn judge(&self, own: Progress, now: Instant) -> Result<(), String> {
        let waited = own.waiting_since.map_or(Duration::ZERO, |since| now - since);
        let longest_wait = if self.is_first { self.timeout } else { self.timeout.mul_f64(TIMEOUTS_FOR_THE_FIRST) };
        let limit = format!("ranks.timeout_seconds ({} s)", self.timeout.as_secs_f64());
        for (rank, peer) in &self.peers {
            let silence = now - peer.heard;
            let is_late = waited > longest_wait && peer.exchanges < own.exchanges;
            if silence > self.timeout {
                return Err(format!("rank {rank} has died or hangs: nothing was heard of it within {limit}"));
            }
            // A rank that stops while the others wait is late before its silence runs out.
            if is_late && silence > self.timeout / 2 {
                return Err(format!(
                    "rank {rank} has died or hangs: it fell silent, and kept others waiting past {limit}"
                ));
            }
            if is_late {
                return Err(format!("rank {rank} hangs: it did not come to an exchange within {limit}"));
            }
        }
        // The first rank sees all, so it is given time to name one.
        if self.is_first && waited > self.timeout.mul_f64(1.5) {
            return Err(format!("all ranks came to an exchange, but it did not end within {limit}"));
        }
        Ok(())
    }

    /// MPI may only be finalised once every message has been received.
    fn take_leave(&mut self, progress: &Mutex<Progress>) -> Result<(), String> {
        self.tell(&Signal::Gone);
        let deadline = Instant::now() + self.timeout;
        while self.peers.values().any(|peer| !peer.gone) && Instant::now() < deadline {
            self.listen(progress)?;
            thread::sleep(POLL_WHILE_LEAVING);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Unconnected;

    impl Lines for Unconnected {
        fn send(&mut self, _: usize, _: &Signal) {}

        fn receive(&mut self, _: usize) -> Option<Signal> {
            None
        }
    }

    /// What one of two ranks concludes of the other, which is an exchange behind. The timeout is 100 s.
    fn verdict(rank: usize, waited_seconds: u64, silent_seconds: u64) -> Result<(), String> {
        let mut watcher = Watcher::new(Unconnected, rank, 2, Duration::from_secs(100));
        let now = Instant::now() + Duration::from_secs(1000);
        let ago = |seconds| now - Duration::from_secs(seconds);
        watcher.peers.get_mut(&(1 - rank)).unwrap().heard = ago(silent_seconds);
        let own = Progress { exchanges: 1, waiting_since: Some(ago(waited_seconds)), ..Progress::default() };
        watcher.judge(own, now)
    }

    #[test]
    fn a_stopped_rank_is_named_alike_whether_its_last_beat_came_before_or_during_the_wait() {
        for (waited, silent) in [(99, 101), (101, 99), (101, 60)] {
            assert!(verdict(0, waited, silent).unwrap_err().starts_with("rank 1 has died or hangs"));
        }
        for (waited, silent) in [(99, 101), (102, 101), (126, 60)] {
            assert!(verdict(1, waited, silent).unwrap_err().starts_with("rank 0 has died or hangs"));
        }
        assert_eq!(verdict(0, 99, 99), Ok(()));
    }

    #[test]
    fn the_first_rank_has_time_to_name_a_late_one_before_it_is_blamed() {
        assert!(verdict(0, 101, 10).unwrap_err().starts_with("rank 1 hangs"));
        assert_eq!(verdict(1, 101, 10), Ok(()));
        assert!(verdict(1, 126, 10).unwrap_err().starts_with("rank 0 hangs"));
    }
}
