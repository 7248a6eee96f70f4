//! FP8 products through cuBLASLt, with a scale for each row of both operands. That needs CUDA 12.9 and a Hopper card.

use anyhow::{Context, Result};
use candle_core::cuda::cudarc::cublaslt::{result as lt, sys};
use std::ffi::c_void;
use sys::{cublasLtMatmulDescAttributes_t as Attribute, cudaDataType};

const CUBLAS_OP_T: i32 = 1;

/// One of cuBLASLt's objects, with the function that destroys it.
struct Owned<T: Copy>(T, unsafe fn(T) -> Result<(), lt::CublasError>);

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is live, and this is its only owner.
        let _ = unsafe { self.1(self.0) };
    }
}

/// Device addresses, for `y [rows, outputs] = x [rows, inputs] W'`. All are row-major and dense.
pub(super) struct Operands {
    pub y: u64,
    pub x: u64,
    pub x_scales: u64,
    pub weight: u64,
    pub weight_scales: u64,
    pub rows: usize,
    pub inputs: usize,
    pub outputs: usize,
    pub adds: bool,
}

pub(super) struct BlasLt(Owned<sys::cublasLtHandle_t>);

// SAFETY: cuBLASLt's handle may be used from any thread.
unsafe impl Send for BlasLt {}
unsafe impl Sync for BlasLt {}

/// Column-major.
fn layout(element: cudaDataType, rows: usize, columns: usize) -> Result<Owned<sys::cublasLtMatrixLayout_t>> {
    Ok(Owned(lt::create_matrix_layout(element, rows as u64, columns as u64, rows as i64)?, lt::destroy_matrix_layout))
}

fn set<T>(product: sys::cublasLtMatmulDesc_t, attribute: Attribute, value: T) -> Result<()> {
    // SAFETY: the library checks the size against the attribute's, and copies the value.
    Ok(unsafe { lt::set_matmul_desc_attribute(product, attribute, (&raw const value).cast(), size_of::<T>()) }?)
}

impl BlasLt {
    pub fn open() -> Result<Self> {
        Ok(Self(Owned(lt::create_handle()?, lt::destroy_handle)))
    }

    /// Read by columns, this is `y' = W x'`. FP8 takes no other layout than a transposed left and a plain right operand.
    ///
    /// # Safety
    /// The operands and the workspace must be live device memory of their sizes.
    pub unsafe fn multiply(&self, of: &Operands, workspace: (u64, usize), stream: *mut c_void) -> Result<()> {
        let sums_in_f32 =
            lt::create_matmul_desc(sys::cublasComputeType_t::CUBLAS_COMPUTE_32F, cudaDataType::CUDA_R_32F)?;
        let product = Owned(sums_in_f32, lt::destroy_matmul_desc);
        let by_row = sys::cublasLtMatmulMatrixScale_t::CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F as i32;
        set(product.0, Attribute::CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T)?;
        set(product.0, Attribute::CUBLASLT_MATMUL_DESC_A_SCALE_MODE, by_row)?;
        set(product.0, Attribute::CUBLASLT_MATMUL_DESC_B_SCALE_MODE, by_row)?;
        set(product.0, Attribute::CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, of.weight_scales)?;
        set(product.0, Attribute::CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, of.x_scales)?;
        let weight = layout(cudaDataType::CUDA_R_8F_E4M3, of.inputs, of.outputs)?;
        let x = layout(cudaDataType::CUDA_R_8F_E4M3, of.inputs, of.rows)?;
        let y = layout(cudaDataType::CUDA_R_16BF, of.outputs, of.rows)?;

        let (workspace, workspace_bytes) = workspace;
        let preference = Owned(lt::create_matmul_pref()?, lt::destroy_matmul_pref);
        let room = sys::cublasLtMatmulPreferenceAttributes_t::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
        let (alpha, beta) = (1f32, f32::from(of.adds));
        // SAFETY: every object is live, and the caller answers for the addresses.
        unsafe {
            lt::set_matmul_pref_attribute(preference.0, room, (&raw const workspace_bytes).cast(), size_of::<usize>())?;
            let chosen = lt::get_matmul_algo_heuristic(self.0.0, product.0, weight.0, x.0, y.0, y.0, preference.0)
                .context("cuBLASLt has no such FP8 product for this card")?;
            lt::matmul(
                self.0.0,
                product.0,
                (&raw const alpha).cast(),
                (&raw const beta).cast(),
                of.weight as *const c_void,
                weight.0,
                of.x as *const c_void,
                x.0,
                of.y as *const c_void,
                y.0,
                of.y as *mut c_void,
                y.0,
                &chosen.algo,
                workspace as *mut c_void,
                workspace_bytes,
                stream.cast(),
            )
        }
        .context("cuBLASLt")
    }
}
