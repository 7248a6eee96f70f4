//! A frozen base with one adapter. Sampling (sampler.rs) and training (loss.rs) read the same weights.

use crate::{Adapter, Base, Limits, kept::Kept};
use anyhow::Result;
use std::sync::{Arc, Mutex, PoisonError};

pub struct Policy {
    pub(crate) base: Arc<Base>,
    pub(crate) adapter: Option<Adapter>,
    pub(crate) limits: Limits,
    /// From the last sampling that asked for it, until a gradient takes it or the weights change.
    kept: Mutex<Option<Kept>>,
}

impl Policy {
    pub fn new(base: Arc<Base>, adapter: Option<Adapter>, limits: Limits) -> Result<Self> {
        let place = |adapter: Adapter| {
            anyhow::Ok(Adapter { weights: adapter.weights.to_device(base.engine.device())?, ..adapter })
        };
        Ok(Self { adapter: adapter.map(place).transpose()?, base, limits, kept: Mutex::default() })
    }

    /// The same base with another adapter, or with none.
    pub fn with_adapter(&self, adapter: Option<Adapter>) -> Result<Self> {
        Self::new(self.base.clone(), adapter, self.limits)
    }

    /// A copy that later updates do not move. Only the adapter is copied.
    pub fn snapshot(&self) -> Result<Self> {
        let adapter = self.adapter()?;
        self.with_adapter(Some(Adapter { shape: adapter.shape, weights: adapter.weights.copy()? }))
    }

    pub(crate) fn replace_kept(&self, kept: Option<Kept>) -> Option<Kept> {
        std::mem::replace(&mut self.kept.lock().unwrap_or_else(PoisonError::into_inner), kept)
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
