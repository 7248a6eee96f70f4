//! A real GPU: our PTX and cuBLAS through cudarc, on the stream that candle allocates on.

use super::{
    Arg, BlasCall, BlasMatrix, Fp8Call, Gpu, Launch, Replay,
    blas_lt::{BlasLt, Operands},
};
use crate::Precision;
use anyhow::{Context, Result, bail, ensure};
use candle_core::{
    CudaDevice, DType, Device, Storage, Tensor,
    cuda::{
        CudaStorageSlice,
        cudarc::{
            cublas::{result::gemm_strided_batched_ex, sys as blas},
            driver::{
                CudaFunction, CudaGraph, CudaModule, CudaSlice, DevicePtr, LaunchConfig, PushKernelArg, sys as driver,
            },
            nvrtc::Ptx,
        },
    },
};
use std::{
    collections::{HashMap, hash_map::Entry},
    ffi::c_void,
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

/// What NVIDIA recommends for Hopper.
const BLAS_WORKSPACE_BYTES: usize = 32 << 20;

/// From 90 on, candle compiles for the variant that only cards of that very capability take, such as sm_90a.
const REFUSED: &str = concat!(
    "the driver refused the kernels, which were built with CUDA_COMPUTE_CAP=",
    env!("KERNEL_CAPABILITY"),
    ". A build for 90 or more runs only on cards of exactly that capability, and one for less on that and later \
     cards. The driver must also be as new as the CUDA toolkit of the build"
);

pub(crate) struct Cuda {
    device: CudaDevice,
    module: Arc<CudaModule>,
    /// Loaded on first use, as is cuBLASLt, so that a failure costs only the fast paths.
    fast_module: OnceLock<Arc<CudaModule>>,
    blas_lt: OnceLock<BlasLt>,
    functions: Mutex<HashMap<&'static str, CudaFunction>>,
    /// Without one of its own, cuBLAS would put allocations into a captured graph.
    blas_workspace: CudaSlice<u8>,
}

struct Captured(CudaGraph);

// SAFETY: a graph may move between threads, and is not `Sync`, so that two never use it at once.
unsafe impl Send for Captured {}

impl Captured {
    fn launch(&self) -> Result<()> {
        Ok(self.0.launch()?)
    }
}

fn on_first_use<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(made) => Ok(made),
        None => make().map(|made| cell.get_or_init(|| made)),
    }
}

/// A device without pools allocates directly.
fn default_pool(device: driver::CUdevice) -> Option<driver::CUmemoryPool> {
    let mut pool = std::ptr::null_mut();
    // SAFETY: the pointer is to a live value of the type that the driver documents.
    unsafe { driver::cuDeviceGetDefaultMemPool(&mut pool, device) }.result().is_ok().then_some(pool)
}

/// By default the driver's pool unmaps its free memory at every wait for the stream, and maps it again after.
fn keep_freed_memory(device: driver::CUdevice) -> Result<()> {
    let Some(pool) = default_pool(device) else { return Ok(()) };
    let attribute = driver::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    let mut threshold = u64::MAX;
    // SAFETY: the pointer is to a live value of the attribute's type.
    Ok(unsafe { driver::cuMemPoolSetAttribute(pool, attribute, (&raw mut threshold).cast()) }.result()?)
}

/// candle loads its kernels on first use, which would be after the weights' download.
fn run_a_kernel_of_candle(device: &CudaDevice) -> Result<()> {
    let values = Tensor::from_slice(&[1.5f32, -2.0], 2, &Device::Cuda(device.clone()))?;
    let cast = values.to_dtype(DType::BF16)?.to_dtype(DType::F32)?.to_vec1::<f32>()?;
    ensure!(cast == [1.5, -2.0], "a cast of [1.5, -2.0] gave {cast:?}");
    Ok(())
}

impl Cuda {
    pub(crate) fn open(ordinal: usize, precision: Precision) -> Result<Self> {
        super::driver::load()?;
        let device = CudaDevice::new_with_stream(ordinal).with_context(|| format!("cannot open GPU {ordinal}"))?;
        // SAFETY: all work and all allocations use this one stream, which orders them.
        unsafe { device.disable_event_tracking() };
        // By default cuBLAS may add partial sums in the output's type.
        let f32_sums = blas::cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        // SAFETY: the handle is live.
        unsafe { blas::cublasSetMathMode(*device.cublas_handle().handle(), f32_sums) }.result()?;
        let (stream, workspace) = (device.cuda_stream(), device.alloc_zeros::<u8>(BLAS_WORKSPACE_BYTES)?);
        let address = workspace.device_ptr(&stream).0 as *mut c_void;
        // SAFETY: the workspace lives as long as `self`, through which every product goes.
        unsafe { blas::cublasSetWorkspace_v2(*device.cublas_handle().handle(), address, BLAS_WORKSPACE_BYTES) }
            .result()?;
        keep_freed_memory(stream.context().cu_device())?;
        let ptx = match precision {
            Precision::F32 => include_str!(concat!(env!("OUT_DIR"), "/float.ptx")),
            Precision::Bf16 => include_str!(concat!(env!("OUT_DIR"), "/bf16.ptx")),
        };
        let module = device.cuda_stream().context().load_module(ptx.into()).context(REFUSED)?;
        run_a_kernel_of_candle(&device).context(REFUSED)?;
        let (fast_module, blas_lt) = (OnceLock::new(), OnceLock::new());
        Ok(Self { device, module, fast_module, blas_lt, functions: Mutex::default(), blas_workspace: workspace })
    }

    /// It holds machine code for the build's capability, so that most cards need not compile it first.
    fn fast_module(&self) -> Result<&Arc<CudaModule>> {
        let image = || Ptx::from_binary(include_bytes!(concat!(env!("OUT_DIR"), "/fast.fatbin")).to_vec());
        on_first_use(&self.fast_module, || self.device.cuda_stream().context().load_module(image()).context(REFUSED))
    }

    pub(crate) fn device(&self) -> Device {
        Device::Cuda(self.device.clone())
    }

    /// The device address of a view's first element.
    fn address(&self, tensor: &Tensor) -> Result<u64> {
        let (storage, layout) = tensor.storage_and_layout();
        let Storage::Cuda(storage) = &*storage else { bail!("{tensor:?} is not on the GPU") };
        let stream = self.device.cuda_stream();
        let start = match &storage.slice {
            CudaStorageSlice::BF16(slice) => slice.device_ptr(&stream).0,
            CudaStorageSlice::F32(slice) => slice.device_ptr(&stream).0,
            CudaStorageSlice::F64(slice) => slice.device_ptr(&stream).0,
            CudaStorageSlice::U8(slice) => slice.device_ptr(&stream).0,
            CudaStorageSlice::U32(slice) => slice.device_ptr(&stream).0,
            _ => bail!("no kernel takes {:?}", tensor.dtype()),
        };
        Ok(start + (layout.start_offset() * tensor.dtype().size_in_bytes()) as u64)
    }
}

impl Gpu for Cuda {
    fn name(&self) -> String {
        self.device.cuda_stream().context().name().unwrap_or_else(|_| "GPU".into())
    }

    /// cuBLASLt takes a scale for each row on Hopper alone.
    fn has_fp8(&self) -> bool {
        self.device.cuda_stream().context().compute_capability().is_ok_and(|capability| capability == (9, 0))
    }

    fn free_memory(&self) -> Result<Option<u64>> {
        Ok(Some(self.device.cuda_stream().context().mem_get_info()?.0 as u64))
    }

    fn release_freed_memory(&self) -> Result<()> {
        let context = self.device.cuda_stream().context().clone();
        // A tensor is freed in its stream's order, which may be that of an earlier engine.
        context.synchronize()?;
        match default_pool(context.cu_device()) {
            // SAFETY: the pool is the device's own, and lasts as long.
            Some(pool) => Ok(unsafe { driver::cuMemPoolTrimTo(pool, 0) }.result()?),
            None => Ok(()),
        }
    }

    fn launch(&self, launch: &Launch) -> Result<()> {
        let mut functions = self.functions.lock().unwrap_or_else(PoisonError::into_inner);
        let function = match functions.entry(launch.kernel) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let module = if launch.is_fast { self.fast_module()? } else { &self.module };
                entry.insert(module.load_function(launch.kernel)?)
            }
        };
        // The driver reads as many bytes as each parameter has: on a little-endian host, the low ones.
        let words = launch.args.iter().map(|arg| match arg {
            Arg::In(tensor) | Arg::Out(tensor) => self.address(tensor),
            Arg::Int(value) => Ok(*value as u64),
            Arg::Long(value) => Ok(*value),
            Arg::Float(value) => Ok(value.to_bits().into()),
        });
        let words = words.collect::<Result<Vec<u64>>>()?;
        let stream = self.device.cuda_stream();
        let mut builder = stream.launch_builder(function);
        for word in &words {
            builder.arg(word);
        }
        let [x, y, z] = launch.grid.map(|size| size as u32);
        let config = LaunchConfig { grid_dim: (x, y, z), block_dim: (launch.block as u32, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: the emulator checks this same launch against the kernel's signature and its buffers' bounds.
        unsafe { builder.launch(config) }.with_context(|| format!("launching {}", launch.kernel))?;
        Ok(())
    }

    fn gemm(&self, call: &BlasCall) -> Result<()> {
        let operation = |matrix: &BlasMatrix| match matrix.transposed {
            true => blas::cublasOperation_t::CUBLAS_OP_T,
            false => blas::cublasOperation_t::CUBLAS_OP_N,
        };
        let element = |matrix: &BlasMatrix| match matrix.tensor.dtype() {
            DType::BF16 => blas::cudaDataType::CUDA_R_16BF,
            _ => blas::cudaDataType::CUDA_R_32F,
        };
        let BlasCall { a, b, c, .. } = call;
        self.device.cuda_stream().context().bind_to_thread()?;
        // SAFETY: sizes and strides come from the layouts of live tensors.
        unsafe {
            gemm_strided_batched_ex(
                *self.device.cublas_handle().handle(),
                operation(a),
                operation(b),
                call.m.try_into()?,
                call.n.try_into()?,
                call.k.try_into()?,
                (&raw const call.alpha).cast(),
                self.address(&a.tensor)? as *const c_void,
                element(a),
                a.leading.try_into()?,
                a.batch_stride.try_into()?,
                self.address(&b.tensor)? as *const c_void,
                element(b),
                b.leading.try_into()?,
                b.batch_stride.try_into()?,
                (&raw const call.beta).cast(),
                self.address(&c.tensor)? as *mut c_void,
                element(c),
                c.leading.try_into()?,
                c.batch_stride.try_into()?,
                call.batch.try_into()?,
                blas::cublasComputeType_t::CUBLAS_COMPUTE_32F,
                blas::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        }
        .context("cuBLAS")
    }

    fn fp8_gemm(&self, Fp8Call { y, x, weight, adds }: &Fp8Call) -> Result<()> {
        let stream = self.device.cuda_stream();
        stream.context().bind_to_thread()?;
        let operands = Operands {
            y: self.address(y)?,
            x: self.address(&x.bytes)?,
            x_scales: self.address(&x.scales)?,
            weight: self.address(&weight.bytes)?,
            weight_scales: self.address(&weight.scales)?,
            rows: y.dim(0)?,
            inputs: x.bytes.dim(1)?,
            outputs: y.dim(1)?,
            adds: *adds,
        };
        let workspace = (self.blas_workspace.device_ptr(&stream).0, BLAS_WORKSPACE_BYTES);
        // SAFETY: the sizes are those of live tensors. One stream orders all work, so the workspace can be shared.
        unsafe { on_first_use(&self.blas_lt, BlasLt::open)?.multiply(&operands, workspace, stream.cu_stream().cast()) }
    }

    fn capture(self: Arc<Self>, work: &dyn Fn() -> Result<()>) -> Result<Replay> {
        let stream = self.device.cuda_stream();
        stream.begin_capture(driver::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        // The capture must end even if the work fails.
        let (worked, graph) = (work(), stream.end_capture(driver::CUgraphInstantiate_flags(0)));
        worked?;
        let graph = Captured(graph?.context("it is empty")?);
        Ok(Box::new(move || graph.launch()))
    }
}

#[cfg(test)]
mod tests {
    use crate::{Engine, Precision};
    use candle_core::DType;

    #[test]
    fn what_an_earlier_engine_dropped_is_available_to_the_next() {
        for engine in Engine::all_for_cuda_kernels(Precision::Bf16).unwrap() {
            let Some(at_first) = engine.available_gpu_memory().unwrap() else { continue };
            let half = engine.output(at_first as usize / 2, DType::U8).unwrap();
            assert!(engine.available_gpu_memory().unwrap().unwrap() < at_first / 10 * 6);
            drop((half, engine));
            let next = Engine::cuda(0, Precision::Bf16).unwrap();
            assert!(next.available_gpu_memory().unwrap().unwrap() > at_first / 10 * 9);
        }
    }
}
