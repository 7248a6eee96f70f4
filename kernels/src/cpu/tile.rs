//! The innermost loop of a matrix product: up to 6 rows by 64 columns, or a tall tile, summed in registers.

#![allow(unsafe_op_in_unsafe_fn)]

use super::{Isa, Level, lanes::Lanes};

pub(super) const PANEL: usize = 16;
pub(super) const TILE_ROWS: usize = 6;
pub(super) const TILE_COLUMNS: usize = 4 * PANEL;
/// A tall tile takes up to so many rows past B at once. Its A has them side by side, padded to this many.
pub(super) const TALL_ROWS: usize = 16;

/// What the 32-bit words of the operands hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Words {
    F32,
    /// B holds bf16 pairs along k, A holds f32.
    PairsInB,
    PairsInBoth,
}

/// `c = alpha * a * b`, plus `c` if `add`. Strides count words.
#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub words: Words,
    pub rows: usize,
    pub columns: usize,
    /// Words of B along k.
    pub steps: usize,
    pub a: *const f32,
    pub a_row: usize,
    pub a_step: usize,
    pub b: *const f32,
    pub b_step: usize,
    pub b_panel: usize,
    pub c: *mut f32,
    pub c_row: usize,
    pub alpha: f32,
    pub add: bool,
    /// Weights that a later tile needs: one cache line of each is fetched in a step. They need not be valid.
    pub upcoming: [*const f32; 2],
}

#[inline(always)]
unsafe fn multiply<L: Lanes, const ROWS: usize, const PANELS: usize, const WORDS: u8>(t: &Tile) {
    let mut sums = [[L::splat(0.0); PANELS]; ROWS];
    // There are too few registers for a tall tile's row addresses.
    let a_row = if ROWS > TILE_ROWS { 1 } else { t.a_row };
    // Closures would be compiled without the caller's instruction set.
    macro_rules! accumulate {
        ($a:expr, $b:expr, $unpack:expr, $add:ident) => {
            let mut b = [L::splat(0.0); PANELS];
            for (panel, b) in b.iter_mut().enumerate() {
                *b = $unpack(L::load($b.add(panel * t.b_panel)));
            }
            for (row, sums) in sums.iter_mut().enumerate() {
                let a = L::splat(*$a.add(row * a_row));
                for (sum, b) in sums.iter_mut().zip(&b) {
                    *sum = sum.$add(a, *b);
                }
            }
        };
    }
    for step in 0..t.steps {
        let b = t.b.add(step * t.b_step);
        if WORDS == Words::F32 as u8 {
            accumulate!(t.a.add(step * t.a_step), b, std::convert::identity, add_product);
            continue;
        }
        prefetch(t.upcoming[0].wrapping_add(step * PANEL));
        if PANELS > 1 {
            prefetch(t.upcoming[1].wrapping_add(step * PANEL));
        }
        if WORDS == Words::PairsInB as u8 {
            accumulate!(t.a.add(2 * step), b, L::first, add_product);
            accumulate!(t.a.add(2 * step + 1), b, L::second, add_product);
        } else {
            accumulate!(t.a.add(step * t.a_step), b, std::convert::identity, add_pair_dot);
        }
    }
    let alpha = L::splat(t.alpha);
    let whole = t.columns >= PANELS * PANEL && t.rows == ROWS;
    // A tile that overhangs C is finished in a copy.
    let mut edge = std::mem::MaybeUninit::<[f32; TILE_ROWS * TILE_COLUMNS]>::uninit();
    let (c, c_row) = if whole { (t.c, t.c_row) } else { (edge.as_mut_ptr().cast::<f32>(), PANELS * PANEL) };
    if !whole && t.add {
        c.write_bytes(0, ROWS * c_row);
        copy_rows(t.c, t.c_row, c, c_row, t);
    }
    for (row, sums) in sums.iter().enumerate() {
        for (panel, sum) in sums.iter().enumerate() {
            let c = c.add(row * c_row + panel * PANEL);
            (if t.add { L::load(c) } else { L::splat(0.0) }).add_product(alpha, *sum).store(c);
        }
    }
    if !whole {
        copy_rows(c, c_row, t.c, t.c_row, t);
    }
}

#[inline(always)]
unsafe fn copy_rows(from: *const f32, from_row: usize, to: *mut f32, to_row: usize, t: &Tile) {
    for row in 0..t.rows {
        to.add(row * to_row).copy_from_nonoverlapping(from.add(row * from_row), t.columns);
    }
}

#[inline(always)]
unsafe fn by_rows<L: Lanes, const PANELS: usize, const WORDS: u8>(t: &Tile) {
    match t.rows {
        1 => multiply::<L, 1, PANELS, WORDS>(t),
        2 => multiply::<L, 2, PANELS, WORDS>(t),
        3 => multiply::<L, 3, PANELS, WORDS>(t),
        4 => multiply::<L, 4, PANELS, WORDS>(t),
        5 => multiply::<L, 5, PANELS, WORDS>(t),
        _ => multiply::<L, 6, PANELS, WORDS>(t),
    }
}

/// With 16 registers, sums for one panel are all that fit.
#[inline(always)]
unsafe fn panel_by_panel<L: Lanes>(t: &Tile) {
    for panel in 0..t.columns.div_ceil(PANEL) {
        let columns = (t.columns - panel * PANEL).min(PANEL);
        let part = Tile { b: t.b.add(panel * t.b_panel), c: t.c.add(panel * PANEL), columns, ..*t };
        match t.words {
            Words::F32 => by_rows::<L, 1, { Words::F32 as u8 }>(&part),
            Words::PairsInB => by_rows::<L, 1, { Words::PairsInB as u8 }>(&part),
            Words::PairsInBoth => by_rows::<L, 1, { Words::PairsInBoth as u8 }>(&part),
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::*;
    use std::arch::x86_64::{__m256, __m512};

    #[inline(always)]
    unsafe fn all_panels<const WORDS: u8>(t: &Tile) {
        match t.columns.div_ceil(PANEL) {
            1 => by_rows::<__m512, 1, WORDS>(t),
            2 => by_rows::<__m512, 2, WORDS>(t),
            3 => by_rows::<__m512, 3, WORDS>(t),
            _ => by_rows::<__m512, 4, WORDS>(t),
        }
    }

    #[target_feature(enable = "avx2,fma")]
    pub(super) unsafe fn avx2(t: &Tile) {
        panel_by_panel::<[__m256; 2]>(t);
    }

    #[target_feature(enable = "avx512f")]
    pub(super) unsafe fn avx512<const WORDS: u8>(t: &Tile) {
        all_panels::<WORDS>(t);
    }

    #[target_feature(enable = "avx512f,avx512bf16")]
    pub(super) unsafe fn avx512_bf16(t: &Tile) {
        const WORDS: u8 = Words::PairsInBoth as u8;
        match (t.rows, t.columns) {
            (..=TILE_ROWS, _) => all_panels::<WORDS>(t),
            (_, ..=PANEL) => multiply::<__m512, TALL_ROWS, 1, WORDS>(t),
            _ => multiply::<__m512, 12, 2, WORDS>(t),
        }
    }
}

/// Asks for the cache line at an address that need not be valid.
#[inline(always)]
pub(super) fn prefetch(_line: *const f32) {
    // SAFETY: every x86-64 processor has the instruction, and it cannot fault.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_line.cast());
    }
}

impl Tile {
    /// How many panels the registers hold the sums of, for a tall tile.
    pub(super) fn tall_panels(&self) -> usize {
        if self.rows <= 12 { 2 } else { 1 }
    }

    /// # Safety
    /// A and C are valid for `rows`, B for whole panels, and `PairsInBoth` is used only if `isa.has_bf16()`.
    /// With tile registers, those go to amx.rs instead.
    /// A tall one needs `isa.has_tall_tiles()`, and has at most `tall_panels`.
    pub(super) unsafe fn run(&self, isa: Isa) {
        match (isa.0, self.words) {
            #[cfg(target_arch = "x86_64")]
            (Level::Avx512Bf16, Words::PairsInBoth) => x86::avx512_bf16(self),
            #[cfg(target_arch = "x86_64")]
            (Level::Avx512 | Level::Avx512Bf16 | Level::Amx, Words::F32) => x86::avx512::<{ Words::F32 as u8 }>(self),
            #[cfg(target_arch = "x86_64")]
            (Level::Avx512 | Level::Avx512Bf16 | Level::Amx, _) => x86::avx512::<{ Words::PairsInB as u8 }>(self),
            #[cfg(target_arch = "x86_64")]
            (Level::Avx2, _) => x86::avx2(self),
            _ => panel_by_panel::<[f32; 16]>(self),
        }
    }
}
