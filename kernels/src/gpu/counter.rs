//! A stand-in for a GPU that computes nothing. It counts launches and the bytes that they must move.

use super::{Arg, BlasCall, Fp8Call, Gpu, Launch, Replay};
use crate::{
    Row, host,
    ops::row::{as_rows, as_rows_mut},
};
use anyhow::{Result, bail};
use candle_core::Tensor;
use std::sync::{Arc, Mutex, PoisonError};

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// Of our kernels and of cuBLAS. candle's copies are not seen.
    pub launches: usize,
    /// Each argument once, and of the cache what the kernel reads or writes. No hardware cache is allowed for.
    pub bytes: usize,
}

#[derive(Default)]
pub struct Counter(Mutex<Counts>);

fn bytes(tensor: &Tensor) -> usize {
    tensor.elem_count() * tensor.dtype().size_in_bytes()
}

/// Without the cache's two tensors, which stand at `keys` and after it, and with `slots` of each.
fn with_cache(tensors: &[&Tensor], keys: usize, slots: usize) -> Result<usize> {
    let whole = 2 * bytes(tensors[keys]);
    Ok(tensors.iter().map(|tensor| bytes(tensor)).sum::<usize>() - whole + whole / tensors[keys].dim(1)? * slots)
}

fn bytes_of(kernel: &str, tensors: &[&Tensor]) -> Result<usize> {
    // Decode attention's last tensors are the keys, the values, the rows and the pages.
    let decoding = |slots_read: fn(&Row) -> u32| {
        let words = host::read(tensors[tensors.len() - 2])?;
        with_cache(tensors, tensors.len() - 4, as_rows(&words).iter().map(slots_read).sum::<u32>() as usize)
    };
    match kernel {
        "rope" | "rope_wide" => with_cache(tensors, 1, tensors[3].dim(0)?),
        "embed_rows" => Ok(2 * bytes(tensors[0])),
        _ if kernel.starts_with("decode_attention") => decoding(|row| row.prompt_length + row.own_length),
        _ if kernel.starts_with("decode_prompt") => decoding(|row| if row.sharers > 0 { row.prompt_length } else { 0 }),
        _ if kernel.starts_with("decode_own") => decoding(|row| row.own_length),
        _ => Ok(tensors.iter().map(|tensor| bytes(tensor)).sum()),
    }
}

impl Counter {
    /// Since the last call.
    pub fn take(&self) -> Counts {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn add(&self, bytes: usize) -> Result<()> {
        let mut counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        counts.launches += 1;
        counts.bytes += bytes;
        Ok(())
    }
}

impl Gpu for Counter {
    fn name(&self) -> String {
        "counted GPU".into()
    }

    fn free_memory(&self) -> Result<Option<u64>> {
        Ok(None)
    }

    fn launch(&self, launch: &Launch) -> Result<()> {
        let tensors: Vec<&Tensor> = launch.args.iter().filter_map(Arg::tensor).copied().collect();
        // Rows must advance, or sampling would never end. Each draws a token of its own.
        if launch.kernel == "record_draws" {
            host::write(tensors[0], |words| {
                (0..).zip(as_rows_mut(words)).for_each(|(id, row)| row.record([id, 0], &[]))
            })?;
        }
        self.add(bytes_of(launch.kernel, &tensors)?)
    }

    fn gemm(&self, BlasCall { a, b, c, beta, .. }: &BlasCall) -> Result<()> {
        self.add(bytes(&a.tensor) + bytes(&b.tensor) + bytes(&c.tensor) * (1 + usize::from(*beta != 0.0)))
    }

    fn fp8_gemm(&self, Fp8Call { y, x, weight, adds }: &Fp8Call) -> Result<()> {
        self.add(bytes(&x.bytes) + bytes(&weight.bytes) + bytes(y) * (1 + usize::from(*adds)))
    }

    fn capture(self: Arc<Self>, _: &dyn Fn() -> Result<()>) -> Result<Replay> {
        bail!("launches are counted without graphs")
    }
}
