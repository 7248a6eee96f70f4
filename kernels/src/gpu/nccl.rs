//! NCCL's collectives, on a stream of their own. Each call returns once its result is there.

use anyhow::{Context, Result, anyhow, bail, ensure};
use candle_core::{Storage, Tensor};
use cudarc::{
    driver::{CudaContext, CudaStream, DevicePtr},
    nccl::{Comm, Id, ReduceOp, result::NcclError},
};
use parking_lot::Mutex;
use std::sync::Arc;

pub struct Nccl {
    comm: Mutex<Comm>,
    stream: Arc<CudaStream>,
    size: usize,
}

// SAFETY: NCCL lets any one thread at a time use a communicator, and the mutex sees to that.
unsafe impl Send for Nccl {}
// SAFETY: as above.
unsafe impl Sync for Nccl {}

fn explain(error: NcclError) -> anyhow::Error {
    anyhow!("NCCL failed with {:?}; NCCL_DEBUG=WARN makes it say why", error.0)
}

impl Nccl {
    /// One rank makes it, and all need it to join.
    pub fn new_id() -> Result<Vec<u8>> {
        Ok(Id::new().map_err(explain)?.internal().iter().map(|byte| byte.to_ne_bytes()[0]).collect())
    }

    pub fn join(ordinal: usize, rank: usize, size: usize, id: &[u8]) -> Result<Self> {
        super::driver::load()?;
        let id: [u8; 128] = id.try_into().context("that is no NCCL id")?;
        let context = CudaContext::new(ordinal).with_context(|| format!("cannot open GPU {ordinal}"))?;
        let (stream, id) = (context.new_stream()?, Id::uninit(id.map(|byte| std::ffi::c_char::from_ne_bytes([byte]))));
        Ok(Self { comm: Mutex::new(Comm::from_rank(stream.clone(), rank, size, id).map_err(explain)?), stream, size })
    }

    /// Replaces f32 `values` with their sum over the ranks.
    pub fn sum(&self, values: &Tensor) -> Result<()> {
        ensure!(values.is_contiguous(), "only a contiguous tensor can be summed");
        values.device().synchronize()?;
        self.stream.context().bind_to_thread()?;
        let (storage, layout) = values.storage_and_layout();
        let Storage::Cuda(storage) = &*storage else { bail!("{values:?} is not on the GPU") };
        let view = storage.as_cuda_slice::<f32>()?.slice(layout.start_offset()..);
        let address = view.device_ptr(&storage.device.cuda_stream()).0;
        // SAFETY: the tensor holds that many f32 there, its stream is idle, and the alias is never freed.
        let mut alias = unsafe { self.stream.upgrade_device_ptr::<f32>(address, values.elem_count()) };
        let summed = self.comm.lock().all_reduce_in_place(&mut alias, &ReduceOp::Sum).map_err(explain);
        alias.leak();
        summed?;
        Ok(self.stream.synchronize()?)
    }

    /// Every rank's bytes in a row. All must give as many, and at least one.
    pub fn gather(&self, own: &[u8]) -> Result<Vec<u8>> {
        let (own, mut all) = (self.stream.clone_htod(own)?, self.stream.alloc_zeros::<u8>(self.size * own.len())?);
        self.comm.lock().all_gather(&own, &mut all).map_err(explain)?;
        let all = self.stream.clone_dtoh(&all)?;
        self.stream.synchronize()?;
        Ok(all)
    }

    /// Replaces `bytes`, which are not empty, with rank 0's.
    pub fn broadcast(&self, bytes: &mut [u8]) -> Result<()> {
        let mut buffer = self.stream.clone_htod(&*bytes)?;
        self.comm.lock().broadcast_in_place(&mut buffer, 0).map_err(explain)?;
        self.stream.memcpy_dtoh(&buffer, bytes)?;
        Ok(self.stream.synchronize()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Engine, Precision};

    #[test]
    #[ignore = "needs a GPU; scripts/gpu-check runs it"]
    fn a_single_rank_gets_back_what_it_gave() {
        let nccl = Nccl::join(0, 0, 1, &Nccl::new_id().unwrap()).unwrap();
        let values = Engine::cuda(0, Precision::Bf16).unwrap().upload(&[1.5f32, -2.0, 3.0], 3).unwrap();
        nccl.sum(&values).unwrap();
        assert_eq!(values.to_vec1::<f32>().unwrap(), [1.5, -2.0, 3.0]);
        let mut bytes = [7, 8];
        nccl.broadcast(&mut bytes).unwrap();
        assert_eq!(nccl.gather(&bytes).unwrap(), [7, 8]);
    }
}
