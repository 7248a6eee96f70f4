//! The exchanges between ranks, over any back end. A failure on one rank becomes the same error on all.

use super::{
    arrival::Arrival,
    collective::{Collective, SingleProcess},
    watch::{Patience, Watch},
};
use crate::support::{exit::Failure, stop::Interrupted, stopwatch::Stopwatch};
use anyhow::{Result, bail, ensure};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    iter::repeat_n,
    ops::Range,
    sync::{Arc, OnceLock},
};
use stretch_model::Gradient;

pub struct Ranks {
    pub rank: usize,
    pub size: usize,
    /// This rank's place among those of its machine, and their number.
    pub(super) local_rank: usize,
    pub local_size: usize,
    /// The ordinal of this rank's GPU.
    pub gpu: Option<usize>,
    collective: Box<dyn Collective>,
    pub(super) watch: Watch,
    /// The first failure of any rank, once all have heard of it. No exchange follows.
    failure: OnceLock<Failure>,
    pub exchange: Stopwatch,
    pub waiting: Stopwatch,
}

/// What a rank brings to an exchange.
enum Message<'a> {
    Bytes(&'a [u8]),
    Failure(Failure),
}

/// Of `count` items, the consecutive ones that are `rank`'s. Shares differ by one at most.
fn share(count: usize, rank: usize, size: usize) -> Range<usize> {
    let start = (rank * count).div_ceil(size);
    let end = ((rank + 1) * count).div_ceil(size);
    start..end
}

impl Ranks {
    pub(super) fn new(
        rank: usize,
        size: usize,
        gpu: Option<usize>,
        collective: Box<dyn Collective>,
        watch: Watch,
    ) -> Self {
        Self {
            rank,
            size,
            local_rank: 0,
            local_size: 1,
            gpu,
            collective,
            watch,
            failure: OnceLock::new(),
            exchange: Stopwatch::default(),
            waiting: Stopwatch::default(),
        }
    }

    pub fn alone() -> Arc<Self> {
        Arc::new(Self::new(0, 1, None, Box::new(SingleProcess), Watch::default()))
    }

    /// The first rank alone writes files and progress, and calls endpoints.
    pub fn is_first(&self) -> bool {
        self.rank == 0
    }

    /// This rank's part of what all ranks have.
    pub fn share<'a, T>(&self, items: &'a [T]) -> &'a [T] {
        &items[share(items.len(), self.rank, self.size)]
    }

    /// Each item with the rank whose share it is.
    pub fn deal<T>(&self, items: Vec<T>) -> Vec<(usize, T)> {
        let mut owners = Vec::new();
        for rank in 0..self.size {
            let count = share(items.len(), rank, self.size).len();
            owners.extend(repeat_n(rank, count));
        }
        owners.into_iter().zip(items).collect()
    }

    /// Every rank's record, by rank.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, own: &T) -> Result<Vec<T>> {
        self.gather_with(own, Patience::Limited)
    }

    /// Every rank's items in one list, which undoes `share`.
    pub fn concatenate<T: Serialize + DeserializeOwned>(&self, own: Vec<T>) -> Result<Vec<T>> {
        let by_rank = self.gather(&own)?;
        Ok(by_rank.into_iter().flatten().collect())
    }

    /// What `work` returns on the first rank, however long it takes.
    pub fn broadcast<T: Serialize + DeserializeOwned>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let own = if self.is_first() { postcard::to_stdvec(&work()?)? } else { Vec::new() };
        self.meet(Message::Bytes(&own), Patience::Unlimited, |arrivals| {
            let mut bytes = own.clone();
            bytes.resize(arrivals[0].length.max(1), 0);
            self.collective.broadcast(&mut bytes)?;
            Ok(postcard::from_bytes(&bytes)?)
        })
    }

    /// Replaces each rank's share of a gradient with the whole.
    pub fn sum(&self, gradient: &mut Gradient) -> Result<()> {
        self.meet(Message::Bytes(&[]), Patience::Limited, |_| self.collective.sum(gradient))
    }

    /// Runs `work` on one rank of each machine, and then on the others, which find in the cache what it downloaded.
    pub fn machine_first<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        let early = if self.local_rank == 0 { Some(work()?) } else { None };
        self.wait_for_all()?;
        let done = match early {
            Some(done) => done,
            None => work()?,
        };
        self.wait_for_all()?;
        Ok(done)
    }

    /// Fails on all ranks if one has other values than the first. `own` names each.
    pub fn check_same(&self, own: Vec<(String, String)>) -> Result<()> {
        let all = self.gather(&own)?;
        for (rank, values) in all.iter().enumerate() {
            for (expected, found) in all[0].iter().zip(values) {
                if expected != found {
                    let (name, first) = expected;
                    let (_, other) = found;
                    bail!("the ranks differ in {name}: rank 0 has {first}, and rank {rank} has {other}");
                }
            }
            ensure!(values.len() == all[0].len(), "rank {rank} was started with another command than rank 0");
        }
        Ok(())
    }

    /// A signal to any rank stops all at the same place.
    pub fn check_interrupt(&self, is_asked_here: bool) -> Result<()> {
        let is_asked_anywhere = self.gather(&is_asked_here)?.contains(&true);
        ensure!(!is_asked_anywhere, Interrupted);
        Ok(())
    }

    /// The last exchange. Every rank returns the first failure, which the first rank has printed by then.
    #[cfg_attr(not(any(feature = "cuda", feature = "mpi")), allow(dead_code))]
    pub(super) fn leave(&self, outcome: Result<()>) -> Result<()> {
        let message = match outcome {
            Ok(()) => Message::Bytes(&[]),
            Err(error) => Message::Failure(Failure::of(&error)),
        };
        let met = self.meet(message, Patience::Limited, |_| Ok(()));
        let Some(failure) = self.failure.get() else {
            // A back end that has failed itself can make no more exchanges.
            met?;
            return self.part();
        };
        if self.is_first() {
            failure.print();
        }
        self.part()?;
        bail!(failure.printed())
    }

    /// A launcher ends all ranks once one exits with a failure, so none exits before the first has had its say.
    fn part(&self) -> Result<()> {
        self.watch.last(|| {
            self.collective.gather(&[0])?;
            Ok(())
        })
    }

    fn wait_for_all(&self) -> Result<()> {
        self.gather_with(&(), Patience::Unlimited)?;
        Ok(())
    }

    fn gather_with<T: Serialize + DeserializeOwned>(&self, own: &T, patience: Patience) -> Result<Vec<T>> {
        let own = postcard::to_stdvec(own)?;
        self.meet(Message::Bytes(&own), patience, |arrivals| {
            let mut records: Vec<T> = Vec::new();
            for bytes in self.gather_messages(&own, arrivals)? {
                records.push(postcard::from_bytes(&bytes)?);
            }
            Ok(records)
        })
    }

    /// Every exchange starts by waiting for all ranks. One that has failed comes too, so all fail with its error.
    fn meet<R>(
        &self,
        message: Message,
        patience: Patience,
        exchange: impl FnOnce(&[Arrival]) -> Result<R>,
    ) -> Result<R> {
        if let Some(failure) = self.failure.get() {
            bail!(failure.clone());
        }
        let mut why = Vec::new();
        let own = match message {
            Message::Bytes(bytes) => Arrival { length: bytes.len(), has_failed: false },
            Message::Failure(failure) => {
                why = postcard::to_stdvec(&failure)?;
                Arrival { length: why.len(), has_failed: true }
            }
        };
        self.watch.during(patience, || {
            let arrivals = self.gather_arrivals(own)?;
            let Some(failed_rank) = arrivals.iter().position(|arrival| arrival.has_failed) else {
                return self.exchange.time(|| exchange(&arrivals));
            };
            let messages = self.gather_messages(&why, &arrivals)?;
            let failure: Failure = postcard::from_bytes(&messages[failed_rank])?;
            let first_failure = self.failure.get_or_init(|| failure.on_rank(failed_rank));
            bail!(first_failure.clone())
        })
    }

    fn gather_arrivals(&self, own: Arrival) -> Result<Vec<Arrival>> {
        let all = self.waiting.time(|| self.collective.gather(&own.to_bytes()))?;
        let (words, _) = all.as_chunks::<8>();
        Ok(words.iter().map(Arrival::from_bytes).collect())
    }

    /// A back end takes as many bytes from each rank, so messages are padded to the longest.
    fn gather_messages(&self, own: &[u8], arrivals: &[Arrival]) -> Result<Vec<Vec<u8>>> {
        let longest = arrivals.iter().map(|arrival| arrival.length).fold(1, usize::max);
        let mut padded = own.to_vec();
        padded.resize(longest, 0);
        let all = self.collective.gather(&padded)?;

        let mut messages = Vec::new();
        for (bytes, arrival) in all.chunks(longest).zip(arrivals) {
            messages.push(bytes[..arrival.length].to_vec());
        }
        Ok(messages)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_cover_everything_once_and_differ_by_one_at_most() {
        for count in 0..20 {
            for size in 1..7 {
                let shares: Vec<_> = (0..size).map(|rank| share(count, rank, size)).collect();
                assert!(shares.iter().cloned().flatten().eq(0..count));
                let fair = count / size..=usize::div_ceil(count, size);
                assert!(shares.iter().all(|share| fair.contains(&share.len())));
            }
        }
    }
}
