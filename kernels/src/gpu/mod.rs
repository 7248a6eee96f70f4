//! Launches and cuBLAS calls as data, written once for the device and for its emulation.

#[cfg(feature = "cuda")]
pub(crate) mod cuda;
pub(crate) mod emulator;

use anyhow::{Result, ensure};
use candle_core::Tensor;

pub(crate) const WARP: usize = 32;
const FLAT_BLOCK: usize = 256;

pub(crate) enum Arg<'a> {
    In(&'a Tensor),
    /// Written by the kernel, which may read it too.
    Out(&'a Tensor),
    /// An `int` in the kernel.
    Int(usize),
    /// A `long long` in the kernel.
    Long(u64),
    Float(f32),
}

pub(crate) struct Launch<'a> {
    kernel: &'static str,
    grid: [usize; 3],
    block: usize,
    args: &'a [Arg<'a>],
}

impl<'a> Launch<'a> {
    pub(crate) fn new(kernel: &'static str, grid: [usize; 3], block: usize, args: &'a [Arg<'a>]) -> Self {
        Self { kernel, grid, block, args }
    }

    /// A thread for each of `count` elements.
    pub(crate) fn flat(kernel: &'static str, count: usize, args: &'a [Arg<'a>]) -> Self {
        Self::new(kernel, [count.div_ceil(FLAT_BLOCK), 1, 1], FLAT_BLOCK, args)
    }

    pub(crate) fn run(&self, gpu: &dyn Gpu) -> Result<()> {
        let limits = [i32::MAX as usize, 65_535, 65_535];
        ensure!(
            self.grid.iter().zip(limits).all(|(size, limit)| (1..=limit).contains(size)) && self.block <= 1024,
            "{}: a grid of {:?} x {} threads is outside CUDA's limits",
            self.kernel,
            self.grid,
            self.block
        );
        for arg in self.args {
            match arg {
                Arg::In(tensor) | Arg::Out(tensor) => ensure!(tensor.is_contiguous(), "{}: strided input", self.kernel),
                Arg::Int(value) => ensure!(*value <= i32::MAX as usize, "{}: {value} overflows an int", self.kernel),
                Arg::Long(_) | Arg::Float(_) => {}
            }
        }
        gpu.launch(self)
    }
}

/// One matrix argument of cuBLAS: column-major, starting at the view's first element.
pub(crate) struct BlasMatrix<'a> {
    pub tensor: &'a Tensor,
    pub transposed: bool,
    pub leading: usize,
    pub batch_stride: usize,
}

/// The arguments of `cublasGemmStridedBatchedEx`.
pub(crate) struct BlasCall<'a> {
    pub a: BlasMatrix<'a>,
    pub b: BlasMatrix<'a>,
    pub c: BlasMatrix<'a>,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub batch: usize,
    pub alpha: f32,
    pub beta: f32,
}

pub(crate) trait Gpu: Send + Sync {
    fn name(&self) -> String;
    fn free_memory(&self) -> Result<Option<u64>>;
    fn launch(&self, launch: &Launch) -> Result<()>;
    fn gemm(&self, call: &BlasCall) -> Result<()>;
}
