//! Where operations run, and in what precision.

use crate::{
    FastPath, FastPaths, Heads, Precision,
    cpu::Isa,
    gpu::{Gpu, WIDE, counter::Counter, emulator::Emulator, planted::FAULTS},
};
use anyhow::{Context, Result, bail, ensure};
use candle_core::{DType, Device, Shape, Tensor, WithDType};
use std::{
    cell::Cell,
    collections::BTreeMap,
    sync::{Arc, Mutex, atomic::AtomicBool},
};

thread_local!(pub(crate) static CAPTURING: Cell<bool> = const { Cell::new(false) });

fn check_not_capturing() -> Result<()> {
    ensure!(!CAPTURING.get(), "a captured step may not allocate or upload");
    Ok(())
}

#[derive(Default)]
pub(crate) struct Profile {
    pub seconds: Mutex<BTreeMap<&'static str, f64>>,
    /// An operation that another calls counts as part of that one.
    pub timing: AtomicBool,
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
    pub(crate) fast: FastPaths,
    pub(crate) profile: Option<Arc<Profile>>,
    device: Device,
}

impl Engine {
    fn new(backend: Backend, precision: Precision, device: Device) -> Self {
        Self { backend, precision, fast: FastPaths::default(), profile: None, device }
    }

    pub fn with_fast_paths(self, fast: FastPaths) -> Self {
        Self { fast, ..self }
    }

    pub fn fast_paths(&self) -> FastPaths {
        self.fast
    }

    /// Whether attention with these heads takes that path.
    pub(crate) fn attends_by(&self, path: FastPath, heads: Heads) -> bool {
        self.is_gpu() && self.fast.has(path) && path.obstacle(self.precision, heads).is_none()
    }

    /// Whether an elementwise kernel over runs of this width takes its 16-byte version.
    pub(crate) fn is_wide(&self, width: usize) -> bool {
        self.dtype() == DType::BF16 && self.fast.has(FastPath::WideKernels) && width.is_multiple_of(WIDE)
    }

    pub(crate) fn gpu(&self) -> Result<&dyn Gpu> {
        let Backend::Gpu(gpu) = &self.backend else { bail!("this operation needs a GPU") };
        Ok(&**gpu)
    }

    /// The CPU, with the best vector instructions that it has.
    pub fn cpu(precision: Precision) -> Self {
        Self::cpu_with(Isa::best(), precision)
    }

    /// The CPU with bf16's rounding, for tests. A processor without those instructions imitates them slowly.
    pub fn cpu_rounding_to_bf16() -> Self {
        Self::cpu_with(Isa::with_bf16(), Precision::Bf16)
    }

    pub(crate) fn cpu_with(isa: Isa, precision: Precision) -> Self {
        Self::new(Backend::Cpu(isa), precision, Device::Cpu)
    }

    /// The CUDA kernels, compiled for the CPU with a C++ compiler. For tests: it is very slow.
    pub fn emulated(precision: Precision) -> Result<Self> {
        Ok(Self::new(Backend::Gpu(Arc::new(Emulator::start(precision, None)?)), precision, Device::Cpu))
    }

    /// The same in bf16, with one of planted.rs's faults.
    pub fn emulated_with_fault(name: &str) -> Result<Self> {
        let number = FAULTS.iter().position(|fault| fault.name == name).context("no such fault")?;
        Ok(Self::new(
            Backend::Gpu(Arc::new(Emulator::start(Precision::Bf16, Some(number))?)),
            Precision::Bf16,
            Device::Cpu,
        ))
    }

    /// A GPU in bf16 that only counts what it is asked to do.
    pub fn counted(counter: Arc<Counter>, fast: FastPaths) -> Self {
        Self::new(Backend::Gpu(counter), Precision::Bf16, Device::Cpu).with_fast_paths(fast.without(FastPath::Graphs))
    }

    #[cfg(feature = "cuda")]
    pub fn cuda(ordinal: usize, precision: Precision) -> Result<Self> {
        let gpu = crate::gpu::cuda::Cuda::open(ordinal, precision)?;
        let device = gpu.device();
        Ok(Self::new(Backend::Gpu(Arc::new(gpu)), precision, device))
    }

    #[cfg(not(feature = "cuda"))]
    pub fn cuda(_ordinal: usize, _precision: Precision) -> Result<Self> {
        bail!("this build has no CUDA support; rebuild with `cargo build --release --features cuda`")
    }

    /// How many GPUs the driver shows, which follows CUDA_VISIBLE_DEVICES. It opens none.
    pub fn visible_gpus() -> usize {
        #[cfg(feature = "cuda")]
        if Self::has_driver() {
            return cudarc::driver::CudaContext::device_count().map_or(0, |count| count as usize);
        }
        0
    }

    /// False in a build without CUDA, and on a machine such as a cluster's login node.
    pub fn has_driver() -> bool {
        #[cfg(feature = "cuda")]
        return crate::gpu::driver::load().is_ok();
        #[cfg(not(feature = "cuda"))]
        false
    }

    /// The engines that run the CUDA kernels, for tests: the emulator, and the GPU if the build and the host have one.
    /// A GPU that is there but does not open is an error, so that its tests cannot pass without it.
    /// With STRETCH_TEST_DEVICE=cuda it is the GPU alone, which must be there.
    pub fn all_for_cuda_kernels(precision: Precision) -> Result<Vec<Self>> {
        if std::env::var("STRETCH_TEST_DEVICE").is_ok_and(|device| device == "cuda") {
            return Ok(vec![Self::cuda(0, precision)?]);
        }
        let has_gpu = cfg!(feature = "cuda") && std::path::Path::new("/dev/nvidiactl").exists();
        [Self::emulated(precision)].into_iter().chain(has_gpu.then(|| Self::cuda(0, precision))).collect()
    }

    /// True for the emulator too.
    pub fn is_gpu(&self) -> bool {
        matches!(self.backend, Backend::Gpu(_))
    }

    /// Whether a decode step and a pass over a whole text give the same numbers, to f32's precision.
    pub fn samples_exactly(&self) -> bool {
        matches!(self.backend, Backend::Cpu(isa) if !self.rounds(isa)) && !self.fast.has(FastPath::Fp8)
    }

    /// A CPU imitates it.
    pub fn has_fp8(&self) -> bool {
        self.gpu().ok().is_none_or(|gpu| gpu.has_fp8())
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

    /// The same, once the driver has taken back what dropped tensors held. Until then that counts as used.
    pub fn available_gpu_memory(&self) -> Result<Option<u64>> {
        if let Backend::Gpu(gpu) = &self.backend {
            gpu.release_freed_memory()?;
        }
        self.free_gpu_memory()
    }

    /// Runs many operations in a row. On a CPU that is done inside the thread pool, which saves waking it for each.
    pub fn run<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        match self.backend {
            Backend::Cpu(_) => rayon::scope(|_| work()),
            Backend::Gpu(_) => work(),
        }
    }

    pub fn upload<T: WithDType>(&self, values: &[T], shape: impl Into<Shape>) -> Result<Tensor> {
        check_not_capturing()?;
        Ok(Tensor::from_slice(values, shape.into(), &self.device)?)
    }

    /// Uninitialised activations, [T, width].
    pub fn activations(&self, tokens: usize, width: usize) -> Result<Tensor> {
        self.output((tokens, width), self.dtype())
    }

    /// An uninitialised tensor, for an operation to write before anything reads it.
    pub fn output(&self, shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
        check_not_capturing()?;
        // SAFETY: every caller writes the elements that are later read.
        Ok(unsafe { Tensor::empty(shape, dtype, &self.device) }?)
    }
}
