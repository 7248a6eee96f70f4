//! Lines to the first rank where there is no MPI. They carry NCCL's id, and then heartbeats, as lines of JSON.

use super::watch::{Lines, Signal};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::mpsc::{self, Receiver},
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

fn write(mut stream: &TcpStream, message: &impl Serialize) -> Result<()> {
    Ok(stream.write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
}

fn read<T: DeserializeOwned>(reader: &mut BufReader<TcpStream>) -> Result<T> {
    let mut line = String::new();
    reader.take(MAX_LINE_BYTES).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

#[derive(Default)]
pub struct Tcp(BTreeMap<usize, (TcpStream, Receiver<Signal>)>);

impl Tcp {
    fn add(&mut self, rank: usize, mut reader: BufReader<TcpStream>) -> Result<()> {
        let (sender, receiver) = mpsc::channel();
        reader.get_ref().set_read_timeout(None)?;
        self.0.insert(rank, (reader.get_ref().try_clone()?, receiver));
        thread::spawn(move || {
            let signals = std::iter::from_fn(|| read(&mut reader).ok());
            signals.chain([Signal::Gone]).try_for_each(|signal| sender.send(signal))
        });
        Ok(())
    }

    /// On the first rank: waits for all others, and then gives them `id`. `check` may end the wait.
    pub fn accept(
        listener: &TcpListener,
        size: usize,
        id: &[u8],
        timeout: Duration,
        check: impl Fn() -> Result<()>,
    ) -> Result<Self> {
        let (mut lines, started) = (Self::default(), Instant::now());
        listener.set_nonblocking(true)?;
        while let Some(missing) = (1..size).find(|rank| !lines.0.contains_key(rank)) {
            check()?;
            ensure!(started.elapsed() < timeout, "rank {missing} did not join within ranks.timeout_seconds");
            let Ok((stream, _)) = listener.accept() else {
                sleep(RETRY);
                continue;
            };
            stream.set_nonblocking(false)?;
            stream.set_read_timeout(Some(GREETING_TIME))?;
            let mut reader = BufReader::new(stream);
            if let Ok(Greeting { stretch_rank: rank, size: theirs }) = read(&mut reader) {
                let fits = theirs == size && (1..size).contains(&rank) && !lines.0.contains_key(&rank);
                ensure!(fits, "a rank {rank} of {theirs} called, which is not of this run; set STRETCH_PORT");
                lines.add(rank, reader)?;
            }
        }
        lines.0.values().try_for_each(|(stream, _)| write(stream, &id))?;
        Ok(lines)
    }

    /// On any other rank. Returns the first rank's id too.
    pub fn connect(address: (&str, u16), rank: usize, size: usize, timeout: Duration) -> Result<(Self, Vec<u8>)> {
        let (mut lines, started) = (Self::default(), Instant::now());
        let stream = loop {
            match TcpStream::connect(address) {
                Err(_) if started.elapsed() < timeout => sleep(RETRY),
                stream => break stream.with_context(|| format!("rank 0 is not at {}:{}", address.0, address.1))?,
            }
        };
        write(&stream, &Greeting { stretch_rank: rank, size })?;
        stream.set_read_timeout(Some(timeout))?;
        let mut reader = BufReader::new(stream);
        let id = read(&mut reader).context("rank 0 did not start the run")?;
        lines.add(0, reader)?;
        Ok((lines, id))
    }
}

impl Lines for Tcp {
    fn send(&mut self, rank: usize, signal: &Signal) {
        // A line that has closed shows in what is received.
        let _ = write(&self.0[&rank].0, signal);
    }

    fn receive(&mut self, rank: usize) -> Option<Signal> {
        self.0[&rank].1.try_recv().ok()
    }
}

impl Drop for Tcp {
    fn drop(&mut self) {
        self.0.values().for_each(|(stream, _)| drop(stream.shutdown(std::net::Shutdown::Write)));
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn three_ranks() -> [Tcp; 3] {
        let (listener, timeout) = (TcpListener::bind("127.0.0.1:0").unwrap(), Duration::from_secs(60));
        let port = listener.local_addr().unwrap().port();
        TcpStream::connect(("127.0.0.1", port)).unwrap().write_all(b"GET / HTTP/1.1\n").unwrap();
        let others = [1, 2].map(|rank| thread::spawn(move || Tcp::connect(("127.0.0.1", port), rank, 3, timeout)));
        let first = Tcp::accept(&listener, 3, &[4, 2], timeout, || Ok(())).unwrap();
        let [(second, id), (third, same)] = others.map(|other| other.join().unwrap().unwrap());
        assert_eq!([id, same], [[4, 2]; 2]);
        [first, second, third]
    }

    #[test]
    fn a_rank_that_never_joins_is_named() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let error = Tcp::accept(&listener, 2, &[], Duration::ZERO, || Ok(())).err().unwrap();
        assert!(error.to_string().starts_with("rank 1 did not join"));
    }
}
