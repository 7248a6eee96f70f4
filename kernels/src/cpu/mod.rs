//! Vector instructions chosen at run time, and the loops that the CPU operations share.
//!
//! No result depends on the number of threads, or on which other rows share a batch.

mod amx;
mod choice;
pub(crate) mod gemm;
mod lanes;
pub(crate) mod math;
pub(crate) mod operands;
pub(crate) mod over_rows;
pub(crate) mod pages;
mod pairs;
mod scratch;
mod tile;
mod tile_registers;
mod transposed;

pub(crate) use scratch::Scratch;

use rayon::prelude::*;

/// An instruction set. Only choice.rs makes one, so holding one proves that the processor has it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Isa(Level);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
enum Level {
    Portable,
    /// The arithmetic of the bf16 instructions, so that any processor can test the code around them.
    PortableBf16,
    /// Likewise for AMX.
    PortableAmx,
    Avx2,
    Avx512,
    Avx512Bf16,
    Amx,
}

/// Elements worth handing to another thread.
const TASK_ELEMENTS: usize = 16 * 1024;

impl Isa {
    pub(crate) fn name(self) -> &'static str {
        match self.0 {
            Level::Portable => "portable code",
            Level::PortableBf16 => "portable code with bf16",
            Level::PortableAmx => "portable code with AMX's tiles",
            Level::Avx2 => "AVX2",
            Level::Avx512 => "AVX-512",
            Level::Avx512Bf16 => "AVX-512 with bf16",
            Level::Amx => "AMX",
        }
    }

    /// Whether it multiplies bf16 by bf16 directly.
    pub(crate) fn has_bf16(self) -> bool {
        !matches!(self.0, Level::Portable | Level::Avx2 | Level::Avx512)
    }

    fn has_tile_registers(self) -> bool {
        matches!(self.0, Level::Amx | Level::PortableAmx)
    }

    /// Only with bf16 instructions is reading the weights as slow as multiplying a dozen rows by them.
    fn has_tall_tiles(self) -> bool {
        self.0 == Level::Avx512Bf16
    }

    /// Whether its registers hold the sums of a whole tile, and not of one panel alone.
    fn is_wide(self) -> bool {
        matches!(self.0, Level::Avx512 | Level::Avx512Bf16 | Level::Amx)
    }

    /// Compiles `work` for this instruction set. It, and what it calls, must be `#[inline(always)]`.
    #[inline(always)]
    pub(crate) fn vectorised<R>(self, work: impl FnOnce() -> R) -> R {
        #[cfg(target_arch = "x86_64")]
        {
            #[target_feature(enable = "avx2,fma")]
            fn avx2<R>(work: impl FnOnce() -> R) -> R {
                work()
            }
            #[target_feature(enable = "avx512f")]
            fn avx512<R>(work: impl FnOnce() -> R) -> R {
                work()
            }
            // SAFETY: an `Isa` exists only for instructions that the processor has.
            match self.0 {
                Level::Avx2 => return unsafe { avx2(work) },
                Level::Avx512 | Level::Avx512Bf16 | Level::Amx => return unsafe { avx512(work) },
                _ => {}
            }
        }
        work()
    }

    /// Calls `fill(index, row)` on each row of `out`, on all threads. `cost` is the elements that a row reads.
    pub(crate) fn rows<T: Send>(self, out: &mut [T], width: usize, cost: usize, fill: impl Fn(usize, &mut [T]) + Sync) {
        out.par_chunks_mut(width).enumerate().with_min_len(TASK_ELEMENTS.div_ceil(cost.max(1))).for_each(
            |(index, row)| {
                self.vectorised(
                    #[inline(always)]
                    || fill(index, row),
                );
            },
        );
    }
}

/// Fills each row of a tensor with vectorised code: `each_row!(isa, &tensor, width, cost, |index, row| ...)`.
macro_rules! each_row {
    ($isa:expr, $tensor:expr, $width:expr, $cost:expr, |$index:pat_param, $row:ident| $body:expr) => {
        each_row!($isa, $tensor, $width, $cost, |$index, $row: f32| $body)
    };
    ($isa:expr, $tensor:expr, $width:expr, $cost:expr, |$index:pat_param, $row:ident: $element:ty| $body:expr) => {
        $crate::host::write($tensor, |out: &mut [$element]| {
            $isa.rows(
                out,
                $width,
                $cost,
                #[inline(always)]
                |$index, $row| $body,
            )
        })?
    };
}
pub(crate) use each_row;
