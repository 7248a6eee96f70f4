//! Where operations run, and in what precision.

use crate::{cpu::Isa, gpu::Gpu, gpu::emulator::Emulator};
use anyhow::Result;
use candle_core::{DType, Device, Shape, Tensor, WithDType};
use std::sync::Arc;

/// The arithmetic of products with frozen weights. Sums are always f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    F32,
    /// On a GPU, bf16 activations. On a CPU, bf16 instructions where the processor has them.
    Bf16,
}

#[derive(Clone)]
pub(crate) enum Backend {
    Cpu(Isa),
    Gpu(Arc<dyn Gpu>),
}

/// Runs operations on one device.
#[derive(Clone)]
pub struct Engine {
    pub(crate) backend: Backend,
    pub(crate) precision: Precision,
    device: Device,
}

impl Engine {
    /// The CPU, with the best vector instructions that it has.
    pub fn cpu(precision: Precision) -> Self {
        Self::cpu_with(Isa::best(), precision)
    }

    pub(crate) fn cpu_with(isa: Isa, precision: Precision) -> Self {
        Self { backend: Backend::Cpu(isa), precision, device: Device::Cpu }
    }

    /// The CUDA kernels, compiled for the CPU with a C++ compiler. For tests: it is very slow.
    pub fn emulated(precision: Precision) -> Result<Self> {
        Ok(Self { backend: Backend::Gpu(Arc::new(Emulator::start(precision)?)), precision, device: Device::Cpu })
    }

    #[cfg(feature = "cuda")]
    pub fn cuda(ordinal: usize, precision: Precision) -> Result<Self> {
        let gpu = crate::gpu::cuda::Cuda::open(ordinal, precision)?;
        Ok(Self { device: gpu.device(), backend: Backend::Gpu(Arc::new(gpu)), precision })
    }

    #[cfg(not(feature = "cuda"))]
    pub fn cuda(_ordinal: usize, _precision: Precision) -> Result<Self> {
        anyhow::bail!("this build has no CUDA support; rebuild with `cargo build --release --features cuda`")
    }

    /// The engines that run the CUDA kernels, for tests: the emulator, and the GPU if the build and the host have one.
    /// A GPU that is there but does not open is an error, so that its tests cannot pass without it.
    pub fn all_for_cuda_kernels(precision: Precision) -> Result<Vec<Self>> {
        let has_gpu = cfg!(feature = "cuda") && std::path::Path::new("/dev/nvidiactl").exists();
        [Self::emulated(precision)].into_iter().chain(has_gpu.then(|| Self::cuda(0, precision))).collect()
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The type of activations.
    pub fn dtype(&self) -> DType {
        match (&self.backend, self.precision) {
            (Backend::Gpu(_), Precision::Bf16) => DType::BF16,
            _ => DType::F32,
        }
    }

    pub fn describe(&self) -> String {
        match &self.backend {
            Backend::Cpu(isa) => format!("CPU, {} threads, {}", rayon::current_num_threads(), isa.name()),
            Backend::Gpu(gpu) => gpu.name(),
        }
    }

    /// Free bytes of GPU memory, or `None` where tensors live in the host's.
    pub fn free_gpu_memory(&self) -> Result<Option<u64>> {
        match &self.backend {
            Backend::Cpu(_) => Ok(None),
            Backend::Gpu(gpu) => gpu.free_memory(),
        }
    }

    /// Runs many operations in a row. On a CPU that is done inside the thread pool, which saves waking it for each.
    pub fn run<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        match self.backend {
            Backend::Cpu(_) => rayon::scope(|_| work()),
            Backend::Gpu(_) => work(),
        }
    }

    pub fn upload<T: WithDType>(&self, values: &[T], shape: impl Into<Shape>) -> Result<Tensor> {
        Ok(Tensor::from_slice(values, shape.into(), &self.device)?)
    }

    /// An uninitialised tensor, for an operation to write before anything reads it.
    pub(crate) fn output(&self, shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
        // SAFETY: every caller writes the elements that are later read.
        Ok(unsafe { Tensor::empty(shape, dtype, &self.device) }?)
    }
}
