//! Launches and cuBLAS calls as data, written once for the device and for its emulation.

#[cfg(feature = "cuda")]
mod blas_lt;
pub(crate) mod counter;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
#[cfg(feature = "cuda")]
pub(crate) mod driver;
pub(crate) mod emulator;
#[cfg(feature = "cuda")]
pub(crate) mod nccl;
pub(crate) mod planted;

use crate::precision::Quantised;
use anyhow::{Result, ensure};
use candle_core::Tensor;
use std::sync::Arc;

pub(crate) const WARP: usize = 32;
const FLAT_BLOCK: usize = 256;

/// Elements that one thread of a `Launch::rows` kernel takes, as in common.cu.
const ROW_ELEMENTS: usize = 4;
/// And of a `Launch::wide` one: 16 bytes of bf16.
pub(crate) const WIDE: usize = 8;

/// `T` is a tensor or a reference to one. A matrix that is written may be some columns of a wider one.
#[derive(Clone, Copy)]
pub(crate) enum Arg<T> {
    In(T),
    /// Written by the kernel, which may read it too.
    Out(T),
    /// An `int` in the kernel.
    Int(usize),
    /// A `long long` in the kernel.
    Long(u64),
    Float(f32),
}

impl<T> Arg<T> {
    fn tensor(&self) -> Option<&T> {
        if let Self::In(tensor) | Self::Out(tensor) = self { Some(tensor) } else { None }
    }

    fn map<'a, U>(&'a self, change: impl Fn(&'a T) -> U) -> Arg<U> {
        match self {
            Self::In(tensor) => Arg::In(change(tensor)),
            Self::Out(tensor) => Arg::Out(change(tensor)),
            Self::Int(value) => Arg::Int(*value),
            Self::Long(value) => Arg::Long(*value),
            Self::Float(value) => Arg::Float(*value),
        }
    }
}

/// The distance between a matrix's rows, for a kernel that takes some columns of a wider one.
pub(crate) fn stride(matrix: &Tensor) -> Arg<&Tensor> {
    Arg::Int(matrix.stride()[0])
}

#[derive(Clone, Copy)]
pub(crate) struct Launch<'a> {
    kernel: &'static str,
    /// It is in fast_kernels.cu.
    is_fast: bool,
    grid: [usize; 3],
    block: usize,
    args: &'a [Arg<&'a Tensor>],
}

impl<'a> Launch<'a> {
    pub(crate) fn new(kernel: &'static str, grid: [usize; 3], block: usize, args: &'a [Arg<&'a Tensor>]) -> Self {
        Self { kernel, is_fast: false, grid, block, args }
    }

    /// A thread for each of `count` elements.
    pub(crate) fn flat(kernel: &'static str, count: usize, args: &'a [Arg<&'a Tensor>]) -> Self {
        Self::new(kernel, [count.div_ceil(FLAT_BLOCK), 1, 1], FLAT_BLOCK, args)
    }

    /// A thread for every few elements of a matrix: see `each_column` in common.cu.
    pub(crate) fn rows(kernel: &'static str, rows: usize, width: usize, args: &'a [Arg<&'a Tensor>]) -> Self {
        Self::new(kernel, [rows, width.div_ceil(ROW_ELEMENTS * FLAT_BLOCK), 1], FLAT_BLOCK, args)
    }

    /// A thread for every eight elements of a matrix: see wide.cu.
    pub(crate) fn wide(kernel: &'static str, rows: usize, width: usize, args: &'a [Arg<&'a Tensor>]) -> Self {
        Self::new(kernel, [rows, width.div_ceil(WIDE * FLAT_BLOCK), 1], FLAT_BLOCK, args)
    }

    /// A card that meets a misaligned address lets the process do nothing more, so that is ruled out here.
    pub(crate) fn run_fast(&self, gpu: &dyn Gpu) -> Result<()> {
        for tensor in self.args.iter().filter_map(Arg::tensor) {
            let is_aligned = |elements: usize| (elements * tensor.dtype().size_in_bytes()).is_multiple_of(16);
            let rows_are_aligned = tensor.is_contiguous() || is_aligned(tensor.stride()[0]);
            ensure!(
                is_aligned(tensor.layout().start_offset()) && rows_are_aligned,
                "{}: misaligned argument",
                self.kernel
            );
        }
        Self { is_fast: true, ..*self }.run(gpu)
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
                Arg::In(tensor) if !self.is_fast => ensure!(tensor.is_contiguous(), "{}: strided input", self.kernel),
                Arg::In(tensor) | Arg::Out(tensor) => ensure!(
                    tensor.is_contiguous() || matches!(tensor.stride(), [_, 1]),
                    "{}: strided columns",
                    self.kernel
                ),
                Arg::Int(value) => ensure!(*value <= i32::MAX as usize, "{}: {value} overflows an int", self.kernel),
                Arg::Long(_) | Arg::Float(_) => {}
            }
        }
        gpu.launch(self)
    }
}

/// One matrix argument of cuBLAS: column-major, starting at the view's first element.
#[derive(Clone)]
pub(crate) struct BlasMatrix {
    pub tensor: Tensor,
    pub transposed: bool,
    pub leading: usize,
    pub batch_stride: usize,
}

/// The arguments of `cublasGemmStridedBatchedEx`.
#[derive(Clone)]
pub(crate) struct BlasCall {
    pub a: BlasMatrix,
    pub b: BlasMatrix,
    pub c: BlasMatrix,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub batch: usize,
    pub alpha: f32,
    pub beta: f32,
}

/// `y [rows, outputs]`, in bf16, gets or `adds` the product of `x` and the transpose of `weight`.
#[derive(Clone)]
pub(crate) struct Fp8Call {
    pub y: Tensor,
    pub x: Quantised,
    pub weight: Quantised,
    pub adds: bool,
}

pub(crate) type Replay = Box<dyn Fn() -> Result<()> + Send>;

pub(crate) trait Gpu: Send + Sync {
    fn name(&self) -> String;
    fn free_memory(&self) -> Result<Option<u64>>;
    fn release_freed_memory(&self) -> Result<()> {
        Ok(())
    }
    fn launch(&self, launch: &Launch) -> Result<()>;
    fn gemm(&self, call: &BlasCall) -> Result<()>;
    fn has_fp8(&self) -> bool {
        true
    }
    fn fp8_gemm(&self, call: &Fp8Call) -> Result<()>;
    /// Records the launches and products of `work` without running them.
    fn capture(self: Arc<Self>, work: &dyn Fn() -> Result<()>) -> Result<Replay>;
}
