//! A frozen base with one adapter. Sampling (sampler/) and training (loss.rs) read the same weights.

use crate::{Adapter, Base, Limits, kept::Kept, ready_adapter::Weights, sampler::Sampler};
use anyhow::Result;
use std::sync::{
    Arc, Mutex, PoisonError,
    atomic::{AtomicU64, Ordering::Relaxed},
};

const BACKBONE_VERSION: u64 = 0;

fn next_version() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(BACKBONE_VERSION + 1);
    NEXT.fetch_add(1, Relaxed)
}

pub struct Policy {
    /// Policies that `with_adapter` makes share it. It is first, so that graphs are dropped before the weights that they read.
    sampler: Arc<Mutex<Option<Sampler>>>,
    pub(crate) base: Arc<Base>,
    pub(crate) adapter: Option<Adapter>,
    pub(crate) limits: Limits,
    /// Policies on one base with the same version have the same weights.
    pub(crate) version: u64,
    /// From the last sampling that asked for it, until a gradient takes it or the weights change.
    kept: Mutex<Option<Kept>>,
}

impl Policy {
    /// It gets a copy of the adapter, which no other policy can change.
    pub fn new(base: Arc<Base>, adapter: Option<Adapter>, limits: Limits) -> Result<Self> {
        let place = |adapter: Adapter| {
            anyhow::Ok(Adapter { weights: adapter.weights.to_device(base.engine.device())?.copy()?, ..adapter })
        };
        let version = if adapter.is_some() { next_version() } else { BACKBONE_VERSION };
        Ok(Self {
            sampler: Arc::default(),
            adapter: adapter.map(place).transpose()?,
            base,
            limits,
            version,
            kept: Mutex::default(),
        })
    }

    /// The same base with another adapter, or with none.
    pub fn with_adapter(&self, adapter: Option<Adapter>) -> Result<Self> {
        Ok(Self { sampler: self.sampler.clone(), ..Self::new(self.base.clone(), adapter, self.limits)? })
    }

    /// A copy that later updates do not move. Only the adapter is copied.
    pub fn snapshot(&self) -> Result<Self> {
        self.with_adapter(Some(self.adapter()?.clone()))
    }

    /// Nothing that was computed from the weights so far is used again.
    pub(crate) fn mark_changed(&mut self) {
        self.replace_kept(None);
        self.version = next_version();
    }

    pub(crate) fn replace_kept(&self, kept: Option<Kept>) -> Option<Kept> {
        std::mem::replace(&mut self.kept.lock().unwrap_or_else(PoisonError::into_inner), kept)
    }

    pub(crate) fn replace_sampler(&self, sampler: Option<Sampler>) -> Option<Sampler> {
        std::mem::replace(&mut self.sampler.lock().unwrap_or_else(PoisonError::into_inner), sampler)
    }

    /// A CPU has no graphs to lose, so the update gets the cache's memory.
    pub(crate) fn make_room_for_update(&self) {
        if !self.base.engine.is_gpu() {
            self.replace_sampler(None);
        }
    }

    pub(crate) fn weights(&self) -> Weights<'_> {
        Weights { base: &self.base, adapter: self.adapter.as_ref(), limits: self.limits, version: self.version }
    }

    pub fn base(&self) -> &Base {
        &self.base
    }

    pub fn adapter(&self) -> Result<&Adapter> {
        self.adapter.as_ref().ok_or_else(|| anyhow::anyhow!("the policy has no adapter"))
    }
}

/// Splits `items` into consecutive runs whose sizes add up to at most `limit`. A larger item is a run by itself.
pub(crate) fn batches<T>(mut items: &[T], limit: usize, size: impl Fn(&T) -> usize) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let mut total = 0;
        let fitting = items.iter().take_while(|item| {
            total += size(item);
            total <= limit
        });
        items.split_off(..fitting.count().max(1))
    })
}
