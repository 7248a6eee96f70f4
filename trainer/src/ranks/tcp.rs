//! Lines to the first rank where there is no MPI. They carry NCCL's id, and then heartbeats, as lines of JSON.

use super::lines::{Lines, Signal};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::mpsc::{self, Receiver, Sender},
    thread::{self, sleep},
    time::{Duration, Instant},
};

const RETRY: Duration = Duration::from_millis(50);
/// A caller that is no rank may hold up the others for this long.
const GREETING_TIME: Duration = Duration::from_secs(5);
const MAX_LINE_BYTES: u64 = 1 << 16;

#[derive(Serialize, Deserialize)]
struct Greeting {
    stretch_rank: usize,
    size: usize,
}

struct Line {
    stream: TcpStream,
    received: Receiver<Signal>,
}

#[derive(Default)]
pub struct Tcp {
    by_rank: BTreeMap<usize, Line>,
}

fn write(mut stream: &TcpStream, message: &impl Serialize) -> Result<()> {
    let line = serde_json::to_string(message)? + "\n";
    Ok(stream.write_all(line.as_bytes())?)
}

fn read<T: DeserializeOwned>(reader: &mut BufReader<TcpStream>) -> Result<T> {
    let mut line = String::new();
    reader.take(MAX_LINE_BYTES).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

/// Until the line closes, or nobody listens any more.
fn forward_signals(mut reader: BufReader<TcpStream>, sender: Sender<Signal>) {
    while let Ok(signal) = read::<Signal>(&mut reader) {
        if sender.send(signal).is_err() {
            return;
        }
    }
    let _ = sender.send(Signal::Gone);
}

/// The first rank may not listen yet.
fn call_first_rank(host: &str, port: u16, timeout: Duration) -> Result<TcpStream> {
    let started = Instant::now();
    loop {
        let attempt = TcpStream::connect((host, port));
        if attempt.is_ok() || started.elapsed() >= timeout {
            return attempt.with_context(|| format!("rank 0 is not at {host}:{port}"));
        }
        sleep(RETRY);
    }
}

impl Tcp {
    /// On the first rank: waits for all others, and then gives them `id`. `check` may end the wait.
    pub fn accept(
        listener: &TcpListener,
        size: usize,
        id: &[u8],
        timeout: Duration,
        check: impl Fn() -> Result<()>,
    ) -> Result<Self> {
        let mut lines = Self::default();
        let started = Instant::now();
        listener.set_nonblocking(true)?;
        while let Some(missing) = (1..size).find(|rank| !lines.by_rank.contains_key(rank)) {
            check()?;
            ensure!(started.elapsed() < timeout, "rank {missing} did not join within ranks.timeout_seconds");
            match listener.accept() {
                Ok((stream, _)) => lines.admit(stream, size)?,
                Err(_) => sleep(RETRY),
            }
        }
        for line in lines.by_rank.values() {
            write(&line.stream, &id)?;
        }
        Ok(lines)
    }

    /// On any other rank. Returns the first rank's id too.
    pub fn connect(host: &str, port: u16, rank: usize, size: usize, timeout: Duration) -> Result<(Self, Vec<u8>)> {
        let stream = call_first_rank(host, port, timeout)?;
        write(&stream, &Greeting { stretch_rank: rank, size })?;
        stream.set_read_timeout(Some(timeout))?;
        let mut reader = BufReader::new(stream);
        let id = read(&mut reader).context("rank 0 did not start the run")?;
        let mut lines = Self::default();
        lines.add(0, reader)?;
        Ok((lines, id))
    }

    /// A caller that does not greet as a rank is ignored.
    fn admit(&mut self, stream: TcpStream, size: usize) -> Result<()> {
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(GREETING_TIME))?;
        let mut reader = BufReader::new(stream);
        let Ok(greeting) = read::<Greeting>(&mut reader) else { return Ok(()) };
        let rank = greeting.stretch_rank;
        let is_awaited = (1..size).contains(&rank) && !self.by_rank.contains_key(&rank);
        ensure!(
            greeting.size == size && is_awaited,
            "a rank {rank} of {} called, which is not of this run; set STRETCH_PORT",
            greeting.size
        );
        self.add(rank, reader)
    }

    fn add(&mut self, rank: usize, reader: BufReader<TcpStream>) -> Result<()> {
        reader.get_ref().set_read_timeout(None)?;
        let stream = reader.get_ref().try_clone()?;
        let (sender, received) = mpsc::channel();
        self.by_rank.insert(rank, Line { stream, received });
        thread::spawn(move || forward_signals(reader, sender));
        Ok(())
    }
}

impl Lines for Tcp {
    fn send(&mut self, rank: usize, signal: &Signal) {
        // A line that has closed shows in what is received.
        let _ = write(&self.by_rank[&rank].stream, signal);
    }

    fn receive(&mut self, rank: usize) -> Option<Signal> {
        self.by_rank[&rank].received.try_recv().ok()
    }
}

impl Drop for Tcp {
    fn drop(&mut self) {
        for line in self.by_rank.values() {
            let _ = line.stream.shutdown(Shutdown::Write);
        }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn three_ranks() -> [Tcp; 3] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let timeout = Duration::from_secs(60);
        // A caller that is no rank comes first.
        TcpStream::connect(("127.0.0.1", port)).unwrap().write_all(b"GET / HTTP/1.1\n").unwrap();
        let others = [1, 2].map(|rank| thread::spawn(move || Tcp::connect("127.0.0.1", port, rank, 3, timeout)));
        let first = Tcp::accept(&listener, 3, &[4, 2], timeout, || Ok(())).unwrap();
        let [second, third] = others.map(|other| {
            let (lines, id) = other.join().unwrap().unwrap();
            assert_eq!(id, [4, 2]);
            lines
        });
        [first, second, third]
    }

    #[test]
    fn a_rank_that_never_joins_is_named() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let error = Tcp::accept(&listener, 2, &[], Duration::ZERO, || Ok(())).err().unwrap();
        assert!(error.to_string().starts_with("rank 1 did not join"));
    }
}
