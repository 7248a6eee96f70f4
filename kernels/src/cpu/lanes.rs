//! Sixteen f32 lanes on each instruction set.
//!
//! Safety, for every method: the processor has the instructions, and pointers reach 16 words.

#![allow(unsafe_op_in_unsafe_fn)]

pub(super) trait Lanes: Copy {
    unsafe fn splat(x: f32) -> Self;
    unsafe fn load(from: *const f32) -> Self;
    unsafe fn store(self, to: *mut f32);
    /// `self + a * b`
    unsafe fn add_product(self, a: Self, b: Self) -> Self;
    /// Of lanes that hold bf16 pairs, the first of each pair.
    unsafe fn first(self) -> Self;
    unsafe fn second(self) -> Self;

    /// `self + a . b`, for lanes that hold bf16 pairs.
    #[inline(always)]
    unsafe fn add_pair_dot(self, a: Self, b: Self) -> Self {
        self.add_product(a.first(), b.first()).add_product(a.second(), b.second())
    }
}

impl Lanes for [f32; 16] {
    #[inline(always)]
    unsafe fn splat(x: f32) -> Self {
        [x; 16]
    }
    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        from.cast::<Self>().read()
    }
    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        to.cast::<Self>().write(self);
    }
    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        std::array::from_fn(|lane| self[lane] + a[lane] * b[lane])
    }
    #[inline(always)]
    unsafe fn first(self) -> Self {
        self.map(|pair| f32::from_bits(pair.to_bits() << 16))
    }
    #[inline(always)]
    unsafe fn second(self) -> Self {
        self.map(|pair| f32::from_bits(pair.to_bits() & 0xffff_0000))
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::Lanes;
    use std::{arch::x86_64::*, mem::transmute};

    impl Lanes for [__m256; 2] {
        #[inline(always)]
        unsafe fn splat(x: f32) -> Self {
            [_mm256_set1_ps(x); 2]
        }
        #[inline(always)]
        unsafe fn load(from: *const f32) -> Self {
            [_mm256_loadu_ps(from), _mm256_loadu_ps(from.add(8))]
        }
        #[inline(always)]
        unsafe fn store(self, to: *mut f32) {
            _mm256_storeu_ps(to, self[0]);
            _mm256_storeu_ps(to.add(8), self[1]);
        }
        #[inline(always)]
        unsafe fn add_product(self, a: Self, b: Self) -> Self {
            [_mm256_fmadd_ps(a[0], b[0], self[0]), _mm256_fmadd_ps(a[1], b[1], self[1])]
        }
        #[inline(always)]
        unsafe fn first(self) -> Self {
            [
                _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_castps_si256(self[0]))),
                _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_castps_si256(self[1]))),
            ]
        }
        #[inline(always)]
        unsafe fn second(self) -> Self {
            let high = _mm256_castsi256_ps(_mm256_set1_epi32(-0x1_0000));
            [_mm256_and_ps(self[0], high), _mm256_and_ps(self[1], high)]
        }
    }

    impl Lanes for __m512 {
        #[inline(always)]
        unsafe fn splat(x: f32) -> Self {
            _mm512_set1_ps(x)
        }
        #[inline(always)]
        unsafe fn load(from: *const f32) -> Self {
            _mm512_loadu_ps(from)
        }
        #[inline(always)]
        unsafe fn store(self, to: *mut f32) {
            _mm512_storeu_ps(to, self);
        }
        #[inline(always)]
        unsafe fn add_product(self, a: Self, b: Self) -> Self {
            _mm512_fmadd_ps(a, b, self)
        }
        #[inline(always)]
        unsafe fn first(self) -> Self {
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_castps_si512(self)))
        }
        #[inline(always)]
        unsafe fn second(self) -> Self {
            _mm512_castsi512_ps(_mm512_and_si512(_mm512_castps_si512(self), _mm512_set1_epi32(-0x1_0000)))
        }
        #[inline(always)]
        unsafe fn add_pair_dot(self, a: Self, b: Self) -> Self {
            _mm512_dpbf16_ps(self, transmute::<Self, __m512bh>(a), transmute::<Self, __m512bh>(b))
        }
    }
}
