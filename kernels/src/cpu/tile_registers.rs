//! AMX's eight tile registers, and a portable imitation with which any processor can test the code around them.
//!
//! Safety, for every method: a pointer reaches 16 rows of 16 words, which lie `stride` words apart.

#![allow(unsafe_op_in_unsafe_fn)]

use super::lanes::Lanes;

/// A register has so many rows, of so many 32-bit words.
pub(super) const SIDE: usize = 16;

pub(super) trait Registers {
    /// Sets registers 0 to 3 to zero.
    unsafe fn clear_sums(&mut self);
    unsafe fn load<const TO: usize>(&mut self, from: *const f32, stride: usize);
    unsafe fn store<const FROM: usize>(&mut self, to: *mut f32, stride: usize);
    /// `A` and `B` hold bf16 pairs along the summed dimension.
    unsafe fn add_product<const SUMS: usize, const A: usize, const B: usize>(&mut self);
}

#[derive(Default)]
pub(super) struct Imitated([[[f32; SIDE]; SIDE]; 8]);

impl Registers for Imitated {
    unsafe fn clear_sums(&mut self) {
        self.0[..4].fill([[0.0; SIDE]; SIDE]);
    }

    unsafe fn load<const TO: usize>(&mut self, from: *const f32, stride: usize) {
        self.0[TO] = std::array::from_fn(|row| Lanes::load(from.add(row * stride)));
    }

    unsafe fn store<const FROM: usize>(&mut self, to: *mut f32, stride: usize) {
        for (row, words) in self.0[FROM].iter().enumerate() {
            words.store(to.add(row * stride));
        }
    }

    unsafe fn add_product<const SUMS: usize, const A: usize, const B: usize>(&mut self) {
        let [a, b] = [self.0[A], self.0[B]];
        for (sums, a) in self.0[SUMS].iter_mut().zip(a) {
            for (pair, line) in a.into_iter().zip(b) {
                *sums = sums.add_pair_dot(Lanes::splat(pair), line);
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
pub(super) use real::{Real, are_granted};

#[cfg(target_arch = "x86_64")]
mod real {
    use super::{Registers, SIDE};
    use std::{
        arch::{asm, x86_64::__cpuid_count},
        cell::Cell,
    };

    const WORD_BYTES: usize = size_of::<f32>();

    /// Whether the processor has the registers, and the system lets this process use them.
    pub fn are_granted() -> bool {
        const AMX_BF16: u32 = 1 << 22;
        const AMX_TILE: u32 = 1 << 24;
        let features = __cpuid_count(7, 0).edx;
        features & AMX_BF16 != 0 && features & AMX_TILE != 0 && ask_for_permission()
    }

    /// Linux saves the registers only for a process that has asked, and ends any other that touches them.
    #[cfg(target_os = "linux")]
    fn ask_for_permission() -> bool {
        const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
        const XFEATURE_XTILEDATA: libc::c_long = 18;
        // SAFETY: the call takes no pointer.
        unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
    }

    #[cfg(not(target_os = "linux"))]
    fn ask_for_permission() -> bool {
        false
    }

    /// As `ldtilecfg` reads it.
    #[repr(C, align(64))]
    #[derive(Default)]
    struct Configuration {
        palette: u8,
        reserved: [u8; 15],
        row_bytes: [u16; 16],
        rows: [u8; 16],
    }

    pub struct Real(());

    impl Real {
        /// # Safety
        /// `are_granted` was true.
        #[inline(always)]
        pub unsafe fn configured() -> Self {
            thread_local!(static IS_CONFIGURED: Cell<bool> = const { Cell::new(false) });
            if !IS_CONFIGURED.replace(true) {
                let mut configuration = Configuration { palette: 1, ..Configuration::default() };
                configuration.row_bytes[..8].fill((SIDE * WORD_BYTES) as u16);
                configuration.rows[..8].fill(SIDE as u8);
                asm!("ldtilecfg [{}]", in(reg) &configuration, options(nostack, readonly));
            }
            Self(())
        }
    }

    impl Registers for Real {
        #[inline(always)]
        unsafe fn clear_sums(&mut self) {
            asm!("tilezero tmm0", "tilezero tmm1", "tilezero tmm2", "tilezero tmm3", options(nostack, nomem));
        }

        #[inline(always)]
        unsafe fn load<const TO: usize>(&mut self, from: *const f32, stride: usize) {
            let bytes = stride * WORD_BYTES;
            asm!("tileloadd tmm{}, [{} + {}]", const TO, in(reg) from, in(reg) bytes, options(nostack, readonly));
        }

        #[inline(always)]
        unsafe fn store<const FROM: usize>(&mut self, to: *mut f32, stride: usize) {
            let bytes = stride * WORD_BYTES;
            asm!("tilestored [{} + {}], tmm{}", in(reg) to, in(reg) bytes, const FROM, options(nostack));
        }

        #[inline(always)]
        unsafe fn add_product<const SUMS: usize, const A: usize, const B: usize>(&mut self) {
            asm!("tdpbf16ps tmm{}, tmm{}, tmm{}", const SUMS, const A, const B, options(nostack, nomem));
        }
    }
}
