//! NCCL: the back end on GPUs.

use super::{
    collective::Collective,
    exchange::Ranks,
    watch::{Patience, Watch},
};
use anyhow::Result;
use stretch_model::{Gradient, Nccl};

impl Collective for Nccl {
    fn sum(&self, gradient: &mut Gradient) -> Result<()> {
        gradient.sum_over(self)
    }

    fn gather(&self, own: &[u8]) -> Result<Vec<u8>> {
        Nccl::gather(self, own)
    }

    fn broadcast(&self, bytes: &mut [u8]) -> Result<()> {
        Nccl::broadcast(self, bytes)
    }
}

pub fn join(rank: usize, size: usize, gpu: usize, id: &[u8], watch: Watch) -> Result<Ranks> {
    let nccl = watch.during(Patience::Limited, || Nccl::join(gpu, rank, size, id))?;
    Ok(Ranks::new(rank, size, Some(gpu), Box::new(nccl), watch))
}
