//! Rounds f32 to bf16, two to a word, as the bf16 dot instruction takes them.

use super::{Isa, math::bf16_bits};

#[inline(always)]
fn pair(low: f32, high: f32) -> f32 {
    f32::from_bits(bf16_bits(low) | bf16_bits(high) << 16)
}

/// These leave what does not fill a vector, and return how many words they wrote. The instruction takes a subnormal
/// number for 0, and so does the product.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::{arch::x86_64::*, mem::transmute};

    #[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
    fn rounded(first: &[f32; 16], second: &[f32; 16]) -> __m512i {
        // SAFETY: all four are 512 bits, any of which are valid.
        unsafe {
            let [first, second] = [transmute::<[f32; 16], __m512>(*first), transmute::<[f32; 16], __m512>(*second)];
            transmute::<__m512bh, __m512i>(_mm512_cvtne2ps_pbh(second, first))
        }
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
    pub fn along(out: &mut [f32], values: &[f32]) -> usize {
        let vectors = values.as_chunks::<16>().0.as_chunks::<2>().0;
        for (out, [first, second]) in out.as_chunks_mut::<16>().0.iter_mut().zip(vectors) {
            // SAFETY: as above.
            *out = unsafe { transmute::<__m512i, [f32; 16]>(rounded(first, second)) };
        }
        16 * vectors.len()
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
    pub fn across(out: &mut [f32], first: &[f32], second: &[f32]) -> usize {
        let in_turn: [u16; 32] = std::array::from_fn(|index| (index / 2 + index % 2 * 16) as u16);
        // SAFETY: as above.
        let in_turn = unsafe { transmute::<[u16; 32], __m512i>(in_turn) };
        let vectors = first.as_chunks::<16>().0.iter().zip(second.as_chunks::<16>().0);
        let written = 16 * vectors.len();
        for (out, (first, second)) in out.as_chunks_mut::<16>().0.iter_mut().zip(vectors) {
            let pairs = _mm512_permutexvar_epi16(in_turn, rounded(first, second));
            // SAFETY: as above.
            *out = unsafe { transmute::<__m512i, [f32; 16]>(pairs) };
        }
        written
    }
}

/// Neighbours share a word. An odd last value gets a zero.
#[inline(always)]
pub(crate) fn pair_along(isa: Isa, out: &mut [f32], values: &[f32]) {
    let done = match isa.0 {
        // SAFETY: an `Isa` exists only for instructions that the processor has.
        #[cfg(target_arch = "x86_64")]
        super::Level::Avx512Bf16 | super::Level::Amx => unsafe { x86::along(out, values) },
        _ => 0,
    };
    for (out, values) in out[done..].iter_mut().zip(values[2 * done..].chunks(2)) {
        *out = pair(values[0], values.get(1).copied().unwrap_or(0.0));
    }
}

/// Each of `first` shares a word with its like in `second`, which is empty for zeros.
#[inline(always)]
pub(crate) fn pair_across(isa: Isa, out: &mut [f32], first: &[f32], second: &[f32]) {
    let done = match isa.0 {
        // SAFETY: as above.
        #[cfg(target_arch = "x86_64")]
        super::Level::Avx512Bf16 | super::Level::Amx => unsafe { x86::across(out, first, second) },
        _ => 0,
    };
    for (index, out) in out.iter_mut().enumerate().skip(done) {
        *out = pair(first[index], second.get(index).copied().unwrap_or(0.0));
    }
}
