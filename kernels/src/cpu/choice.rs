//! Which instructions to use. That goes by the processor's identity and never by timing, so a resume keeps its bytes.

use super::{Isa, Level};

impl Isa {
    /// From the oldest to the newest.
    pub(crate) fn available() -> Vec<Self> {
        let mut levels = vec![Level::Portable];
        if cfg!(test) {
            levels.extend([Level::PortableBf16, Level::PortableAmx]);
        }
        #[cfg(target_arch = "x86_64")]
        levels.extend(x86::levels());
        levels.into_iter().map(Self).collect()
    }

    /// Or the one that STRETCH_TEST_INSTRUCTIONS names, so that one processor can stand in for older ones.
    pub(crate) fn best() -> Self {
        let all = Self::available();
        let asked = std::env::var("STRETCH_TEST_INSTRUCTIONS").ok();
        let named = all.iter().copied().find(|isa| asked.as_deref() == Some(isa.name()));
        named.unwrap_or_else(|| fastest(&all, is_intel()))
    }

    /// The best one if it has bf16 instructions, or else their slow imitation.
    pub(crate) fn with_bf16() -> Self {
        Some(Self::best()).filter(|isa| isa.has_bf16()).unwrap_or(Self(Level::PortableBf16))
    }
}

/// On Intel's processors, AVX-512 multiplies bf16 more slowly than f32.
fn fastest(available: &[Isa], is_intel: bool) -> Isa {
    let is_slow = |isa: &Isa| match isa.0 {
        Level::PortableBf16 | Level::PortableAmx => true,
        Level::Avx512Bf16 => is_intel,
        _ => false,
    };
    available.iter().copied().rfind(|isa| !is_slow(isa)).unwrap_or(Isa(Level::Portable))
}

#[cfg(not(target_arch = "x86_64"))]
fn is_intel() -> bool {
    false
}

#[cfg(target_arch = "x86_64")]
use x86::is_intel;

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::{Isa, Level};
    use crate::{
        cpu::{
            gemm::{Shape, Target, multiply_lines},
            pairs::pair_along,
            tile::TILE_COLUMNS,
            tile_registers,
        },
        mix,
    };
    use std::{arch::x86_64::__cpuid, sync::LazyLock};

    pub fn is_intel() -> bool {
        let vendor = __cpuid(0);
        [vendor.ebx, vendor.edx, vendor.ecx].map(u32::to_le_bytes).as_flattened() == b"GenuineIntel"
    }

    /// Each needs those before it.
    pub fn levels() -> impl Iterator<Item = Level> {
        let is_present = |level: &Level| match level {
            Level::Avx2 => is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"),
            Level::Avx512 => is_x86_feature_detected!("avx512f"),
            Level::Avx512Bf16 => is_x86_feature_detected!("avx512bf16") && is_x86_feature_detected!("avx512bw"),
            _ => *HAS_SOUND_AMX,
        };
        [Level::Avx2, Level::Avx512, Level::Avx512Bf16, Level::Amx].into_iter().take_while(is_present)
    }

    static HAS_SOUND_AMX: LazyLock<bool> = LazyLock::new(|| {
        if !tile_registers::are_granted() {
            return false;
        }
        let agrees = trial_product(Isa(Level::Amx)) == trial_product(Isa(Level::PortableBf16));
        if !agrees {
            log::warn!("warning: AMX disagrees with its plain twin, so AVX-512 is used");
        }
        agrees
    });

    /// It has whole squares and ragged edges. Its numbers are small and whole, so any order of sums is exact.
    pub fn trial_product(isa: Isa) -> Vec<f32> {
        let [rows, columns] = [53, 59];
        let pairs = |seed: u64, words: usize| {
            let numbers = Vec::from_iter((0..2 * words as u64).map(|i| (mix(mix(seed) ^ i) % 17) as f32 - 8.0));
            let mut pairs = vec![0.0; words];
            pair_along(Isa(Level::Portable), &mut pairs, &numbers);
            pairs
        };
        let mut c = vec![1.0; rows * columns];
        for steps in [32, 21] {
            let a = pairs(1, rows * steps);
            let b = pairs(2, steps * TILE_COLUMNS);
            let to = Target { c: &mut c, shape: Shape::dense(rows, columns), alpha: 0.5, add: true };
            multiply_lines(isa, true, (&a, Shape::dense(rows, steps)), (&b, TILE_COLUMNS), to);
        }
        c
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intel_takes_amx_or_else_f32_and_amd_takes_its_bf16_instructions() {
        let all = [Level::Portable, Level::Avx2, Level::Avx512, Level::Avx512Bf16, Level::Amx].map(Isa);
        assert_eq!(fastest(&all, true).0, Level::Amx);
        assert_eq!(fastest(&all[..4], true).0, Level::Avx512);
        assert_eq!(fastest(&all[..4], false).0, Level::Avx512Bf16);
    }

    #[cfg(target_arch = "x86_64")]
    #[test]
    fn the_start_up_trial_is_exact_and_amx_is_used_where_it_is_granted() {
        let twin = x86::trial_product(Isa(Level::PortableBf16));
        assert!(twin.iter().any(|sum| sum.abs() > 100.0));
        for isa in Isa::available().into_iter().filter(|isa| isa.has_bf16()) {
            assert_eq!(x86::trial_product(isa), twin, "{}", isa.name());
        }
        let has_amx = Isa::available().iter().any(|isa| isa.0 == Level::Amx);
        assert_eq!(has_amx, crate::cpu::tile_registers::are_granted());
    }
}
