//! The processes of one run. Each holds the whole model, and all make the same exchanges in the same order.
//! docs/ranks.md has the commands, and what happens on each kind of failure.

mod join;
mod launch;
#[cfg(feature = "mpi")]
mod mpi;
#[cfg(feature = "cuda")]
mod nccl;
#[cfg(any(feature = "cuda", test))]
mod tcp;
#[cfg_attr(not(any(feature = "cuda", feature = "mpi")), allow(dead_code))]
mod watch;

pub use join::{GpuArgs, together};

use crate::{
    exit::{self, Failure, Interrupted},
    meter::Stopwatch,
};
use anyhow::{Result, bail, ensure};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    ops::Range,
    sync::{Arc, OnceLock},
};
use stretch_model::Gradient;
use watch::{Patience, Watch};

/// A back end. Rank 0 is the root of a broadcast, and no buffer is empty.
trait Collective: Send + Sync {
    fn sum(&self, gradient: &mut Gradient) -> Result<()>;
    /// Every rank's bytes in a row. All give as many.
    fn gather(&self, own: &[u8]) -> Result<Vec<u8>>;
    fn broadcast(&self, bytes: &mut [u8]) -> Result<()>;
}

struct SingleProcess;

impl Collective for SingleProcess {
    fn sum(&self, _: &mut Gradient) -> Result<()> {
        Ok(())
    }

    fn gather(&self, own: &[u8]) -> Result<Vec<u8>> {
        Ok(own.into())
    }

    fn broadcast(&self, _: &mut [u8]) -> Result<()> {
        Ok(())
    }
}

/// What a rank says as it comes to an exchange.
#[derive(Clone, Copy)]
enum Arrival {
    /// With a message of this many bytes.
    Ready(usize),
    /// It has failed, and its message says why.
    Failed(usize),
}

impl Arrival {
    fn length(self) -> usize {
        let (Self::Ready(length) | Self::Failed(length)) = self;
        length
    }

    fn to_bytes(self) -> [u8; 8] {
        ((self.length() as u64) << 1 | u64::from(matches!(self, Self::Failed(_)))).to_le_bytes()
    }

    fn from_bytes(bytes: &[u8; 8]) -> Self {
        let word = u64::from_le_bytes(*bytes);
        (if word & 1 == 0 { Self::Ready } else { Self::Failed })((word >> 1) as usize)
    }
}

pub struct Ranks {
    pub rank: usize,
    pub size: usize,
    /// This rank's place among those of its machine, and their number.
    local_rank: usize,
    pub local_size: usize,
    /// The ordinal of this rank's GPU.
    pub gpu: Option<usize>,
    collective: Box<dyn Collective>,
    watch: Watch,
    /// The first failure of any rank, once all have heard of it. No exchange follows.
    failure: OnceLock<Failure>,
    pub exchange: Stopwatch,
    pub waiting: Stopwatch,
}

/// Of `count` items, the consecutive ones that are `rank`'s. Shares differ by one at most.
fn share(count: usize, rank: usize, size: usize) -> Range<usize> {
    (rank * count).div_ceil(size)..((rank + 1) * count).div_ceil(size)
}

impl Ranks {
    fn new(rank: usize, size: usize, collective: Box<dyn Collective>, watch: Watch) -> Self {
        let (failure, exchange, waiting) = Default::default();
        Self { rank, size, local_rank: 0, local_size: 1, gpu: None, collective, watch, failure, exchange, waiting }
    }

    pub fn alone() -> Arc<Self> {
        Arc::new(Self::new(0, 1, Box::new(SingleProcess), Watch::default()))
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
        let count = items.len();
        (0..self.size).flat_map(|rank| share(count, rank, self.size).map(move |_| rank)).zip(items).collect()
    }

    fn padded_gather(&self, own: &[u8], arrivals: &[Arrival]) -> Result<Vec<Vec<u8>>> {
        let longest = arrivals.iter().map(|arrival| arrival.length()).fold(1, usize::max);
        let all = self.collective.gather(&[own, &vec![0; longest - own.len()]].concat())?;
        Ok(all.chunks(longest).zip(arrivals).map(|(bytes, arrival)| bytes[..arrival.length()].into()).collect())
    }

    /// Every exchange starts by waiting for all ranks. One that has failed comes too, so all fail with its error.
    fn meet<R>(
        &self,
        message: Result<&[u8], &Failure>,
        patience: Patience,
        exchange: impl FnOnce(&[Arrival]) -> Result<R>,
    ) -> Result<R> {
        if let Some(failure) = self.failure.get() {
            bail!(failure.clone());
        }
        let why = message.err().map(postcard::to_stdvec).transpose()?.unwrap_or_default();
        let own = message.map_or(Arrival::Failed(why.len()), |bytes| Arrival::Ready(bytes.len()));
        self.watch.during(patience, || {
            let arrivals = self.waiting.time(|| self.collective.gather(&own.to_bytes()))?;
            let arrivals: Vec<_> = arrivals.as_chunks().0.iter().map(Arrival::from_bytes).collect();
            let Some(rank) = arrivals.iter().position(|arrival| matches!(arrival, Arrival::Failed(_))) else {
                return self.exchange.time(|| exchange(&arrivals));
            };
            let failure: Failure = postcard::from_bytes(&self.padded_gather(&why, &arrivals)?[rank])?;
            bail!(self.failure.get_or_init(|| failure.on_rank(rank)).clone())
        })
    }

    fn gather_with<T: Serialize + DeserializeOwned>(&self, own: &T, patience: Patience) -> Result<Vec<T>> {
        let own = postcard::to_stdvec(own)?;
        self.meet(Ok(&own), patience, |arrivals| {
            self.padded_gather(&own, arrivals)?.iter().map(|bytes| Ok(postcard::from_bytes(bytes)?)).collect()
        })
    }

    /// Every rank's record, by rank.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, own: &T) -> Result<Vec<T>> {
        self.gather_with(own, Patience::Limited)
    }

    /// Every rank's items in one list, which undoes `share`.
    pub fn concatenate<T: Serialize + DeserializeOwned>(&self, own: Vec<T>) -> Result<Vec<T>> {
        Ok(self.gather(&own)?.into_iter().flatten().collect())
    }

    /// What `work` returns on the first rank, however long it takes.
    pub fn broadcast<T: Serialize + DeserializeOwned>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let own = if self.is_first() { postcard::to_stdvec(&work()?)? } else { Vec::new() };
        self.meet(Ok(&own), Patience::Unlimited, |arrivals| {
            let mut bytes = own.clone();
            bytes.resize(arrivals[0].length().max(1), 0);
            self.collective.broadcast(&mut bytes)?;
            Ok(postcard::from_bytes(&bytes)?)
        })
    }

    /// Replaces each rank's share of a gradient with the whole.
    pub fn sum(&self, gradient: &mut Gradient) -> Result<()> {
        self.meet(Ok(&[]), Patience::Limited, |_| self.collective.sum(gradient))
    }

    /// Runs `work` on one rank of each machine, and then on the others, which find in the cache what it downloaded.
    pub fn machine_first<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        let early = (self.local_rank == 0).then(&work).transpose()?;
        self.gather_with(&(), Patience::Unlimited)?;
        let done = early.map_or_else(work, Ok)?;
        self.gather_with(&(), Patience::Unlimited)?;
        Ok(done)
    }

    /// Fails on all ranks if one has other values than the first. `own` names each.
    pub fn check_same(&self, own: Vec<(String, String)>) -> Result<()> {
        let all = self.gather(&own)?;
        for (rank, values) in all.iter().enumerate() {
            if let Some(((name, first), (_, other))) = all[0].iter().zip(values).find(|(first, other)| first != other) {
                bail!("the ranks differ in {name}: rank 0 has {first}, and rank {rank} has {other}");
            }
            ensure!(values.len() == all[0].len(), "rank {rank} was started with another command than rank 0");
        }
        Ok(())
    }

    /// A signal to any rank stops all at the same place.
    pub fn check_interrupt(&self) -> Result<()> {
        ensure!(!self.gather(&exit::check_interrupt().is_err())?.contains(&true), Interrupted);
        Ok(())
    }

    /// The last exchange. Every rank returns the first failure, which the first rank has printed by then.
    #[cfg_attr(not(any(feature = "cuda", feature = "mpi")), allow(dead_code))]
    fn leave(&self, outcome: Result<()>) -> Result<()> {
        let own = outcome.err().map(|error| Failure::of(&error));
        let outcome = self.meet(own.as_ref().map_or(Ok(&[]), Err), Patience::Limited, |_| Ok(()));
        // A back end that has failed itself can make no more exchanges.
        let Some(failure) = self.failure.get() else { return outcome.and_then(|()| self.part()) };
        if self.is_first() {
            failure.print();
        }
        self.part()?;
        bail!(failure.printed())
    }

    /// A launcher ends all ranks once one exits with a failure, so none exits before the first has had its say.
    fn part(&self) -> Result<()> {
        self.watch.last(|| self.collective.gather(&[0]).map(drop))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_cover_everything_once_and_differ_by_one_at_most() {
        for (count, size) in (0..20).flat_map(|count| (1..7).map(move |size| (count, size))) {
            let shares: Vec<_> = (0..size).map(|rank| share(count, rank, size)).collect();
            assert!(shares.iter().cloned().flatten().eq(0..count));
            assert!(shares.iter().all(|share| (count / size..=count.div_ceil(size)).contains(&share.len())));
        }
    }
}
