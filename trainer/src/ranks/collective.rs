//! What a back end must do, and the back end of a single process.

use anyhow::Result;
use stretch_model::Gradient;

/// Rank 0 is the root of a broadcast, and no buffer is empty.
pub trait Collective: Send + Sync {
    fn sum(&self, gradient: &mut Gradient) -> Result<()>;
    /// Every rank's bytes in a row. All give as many.
    fn gather(&self, own: &[u8]) -> Result<Vec<u8>>;
    fn broadcast(&self, bytes: &mut [u8]) -> Result<()>;
}

pub struct SingleProcess;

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
