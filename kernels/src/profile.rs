//! Time by operation. On a GPU each operation is waited for, which adds some microseconds to it.

use crate::{Engine, engine::Profile};
use std::{
    collections::BTreeMap,
    sync::{Arc, PoisonError, atomic::Ordering::Relaxed},
    time::Instant,
};

pub(crate) struct Timer<'a> {
    engine: &'a Engine,
    profile: &'a Profile,
    name: &'static str,
    start: Instant,
}

impl Engine {
    pub fn profiled(self) -> Self {
        let mut engine = self;
        engine.profile = Some(Arc::default());
        engine
    }

    /// Seconds by operation since the last call.
    pub fn take_profile(&self) -> BTreeMap<&'static str, f64> {
        let take =
            |profile: &Profile| std::mem::take(&mut *profile.seconds.lock().unwrap_or_else(PoisonError::into_inner));
        self.profile.as_deref().map(take).unwrap_or_default()
    }

    /// Times the rest of the caller's scope.
    pub(crate) fn timer(&self, name: &'static str) -> Option<Timer<'_>> {
        let profile = self.profile.as_deref().filter(|profile| !profile.timing.swap(true, Relaxed))?;
        // A fault of the device shows in the next operation.
        let _ = self.device().synchronize();
        Some(Timer { engine: self, profile, name, start: Instant::now() })
    }
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        let _ = self.engine.device().synchronize();
        let mut seconds = self.profile.seconds.lock().unwrap_or_else(PoisonError::into_inner);
        *seconds.entry(self.name).or_default() += self.start.elapsed().as_secs_f64();
        self.profile.timing.store(false, Relaxed);
    }
}
