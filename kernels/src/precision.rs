//! The formats of numbers that operations use besides f32: bf16, and FP8 as e4m3.

use anyhow::Result;
use candle_core::Tensor;

/// The arithmetic of products with frozen weights. Sums are always f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    F32,
    /// On a GPU, bf16 activations. On a CPU, bf16 instructions where the processor has them.
    Bf16,
}

pub(crate) const LARGEST: f32 = 448.0;
/// cuBLASLt needs every size to be a multiple of this.
pub const FP8_MULTIPLE: usize = 16;

/// To the nearest, and of two the even. `x` is at most `LARGEST`.
pub(crate) fn to_e4m3(x: f32) -> u8 {
    let sign = (x.to_bits() >> 24) as u8 & 0x80;
    let bits = x.abs().to_bits();
    match x.abs() {
        size if size.is_nan() => 0x7f,
        size if size < 1.0 / 64.0 => sign | (size * 512.0).round_ties_even() as u8,
        _ => sign | (((bits + 0x7ffff + (bits >> 20 & 1)) >> 20) - (120 << 3)) as u8,
    }
}

pub(crate) fn from_e4m3(byte: u8) -> f32 {
    let (exponent, fraction) = (i32::from(byte >> 3 & 15), f32::from(byte & 7));
    let size = match exponent {
        0 => fraction / 512.0,
        15 if fraction == 7.0 => f32::NAN,
        _ => (1.0 + fraction / 8.0) * 2f32.powi(exponent - 7),
    };
    if byte & 0x80 == 0 { size } else { -size }
}

/// A matrix in FP8 on a GPU: its bytes, and the scale of each row.
#[derive(Clone)]
pub(crate) struct Quantised {
    pub bytes: Tensor,
    pub scales: Tensor,
}

impl Quantised {
    pub fn first(&self, rows: usize) -> Result<Self> {
        Ok(Self { bytes: self.bytes.narrow(0, 0, rows)?, scales: self.scales.narrow(0, 0, rows)? })
    }
}
