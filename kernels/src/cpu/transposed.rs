//! A packed matrix, read as its transpose one block at a time. So a weight is held once for both directions.

use super::{
    Isa,
    operands::Packed,
    tile::{PANEL, TILE_COLUMNS},
};
use std::ops::Range;

type Line = [f32; PANEL];
/// With bf16 pairs, so many lines hold 16 by 16 numbers.
const PAIRED_LINES: usize = PANEL / 2;

impl Packed {
    /// The lines that hold 16 by 16 numbers.
    fn square_lines(&self) -> usize {
        if self.pairs { PAIRED_LINES } else { PANEL }
    }

    /// The lines of one panel.
    pub(super) fn steps(&self) -> usize {
        if self.pairs { self.sizes[1].div_ceil(2) } else { self.sizes[1] }
    }

    /// The transpose's block from `column` and over `steps` lies in these runs of lines.
    pub(super) fn sources(&self, column: usize, steps: Range<usize>) -> impl Iterator<Item = &[Line]> {
        let side = self.square_lines();
        let first = (column / PANEL * side).min(self.steps());
        let end = (first + TILE_COLUMNS / PANEL * side).min(self.steps());
        let panels = self.words().chunks(self.steps()).take(steps.end.div_ceil(side)).skip(steps.start / side);
        panels.map(move |panel| &panel[first..end])
    }

    /// Writes that block as [panel][step] lines. `steps` starts at a multiple of 16, and a panel has room for one.
    pub(super) fn transpose_into(&self, isa: Isa, block: &mut [f32], column: usize, steps: Range<usize>) {
        let side = self.square_lines();
        let panel_lines = steps.len().next_multiple_of(PANEL);
        let block = block.as_chunks_mut::<PANEL>().0;
        for (index, source) in self.sources(column, steps).enumerate() {
            for (panel, square) in source.chunks(side).enumerate() {
                let out = &mut block[panel * panel_lines + index * side..][..side];
                match (self.pairs, square.first_chunk(), out.first_chunk_mut()) {
                    #[cfg(target_arch = "x86_64")]
                    // SAFETY: an `Isa` exists only for instructions that the processor has.
                    (true, Some(square), Some(out)) if isa.is_wide() => unsafe { x86::transpose_pairs(out, square) },
                    (true, ..) => transpose_pairs(out, square),
                    (false, ..) => transpose_floats(out, square),
                }
            }
        }
    }
}

/// Lanes for which `square` has no line are 0.
fn transpose_floats(out: &mut [Line], square: &[Line]) {
    for (step, line) in out.iter_mut().enumerate() {
        *line = std::array::from_fn(|lane| square.get(lane).map_or(0.0, |source| source[step]));
    }
}

/// Two neighbouring words hold 2 by 2 numbers. Those are transposed, and so is the 8 by 8 grid that they form.
fn transpose_pairs(out: &mut [Line], square: &[Line]) {
    for (step, line) in out.iter_mut().enumerate() {
        let mut words = [[0.0; 2]; PAIRED_LINES];
        for (words, source) in words.iter_mut().zip(square) {
            let [left, right] = [source[2 * step].to_bits(), source[2 * step + 1].to_bits()];
            *words = [left & 0xffff | right << 16, left >> 16 | right & 0xffff_0000].map(f32::from_bits);
        }
        line.copy_from_slice(words.as_flattened());
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::{Line, PAIRED_LINES};
    use std::{arch::x86_64::*, mem::transmute};

    /// Swaps the upper right and the lower left of each square of `2 * HALF` by `2 * HALF` 64-bit elements.
    #[target_feature(enable = "avx512f")]
    fn swap_corners<const HALF: usize>(lines: &mut [__m512i; PAIRED_LINES]) {
        let from_upper: [u64; 8] = std::array::from_fn(|i| if i & HALF == 0 { i } else { 8 + i - HALF } as u64);
        let from_lower = from_upper.map(|index| index + HALF as u64);
        // SAFETY: both are 512 bits, any of which are valid.
        let [from_upper, from_lower] = unsafe { transmute::<[[u64; 8]; 2], [__m512i; 2]>([from_upper, from_lower]) };
        for upper in (0..PAIRED_LINES).filter(|line| line & HALF == 0) {
            let [first, second] = [lines[upper], lines[upper + HALF]];
            lines[upper] = _mm512_permutex2var_epi64(first, from_upper, second);
            lines[upper + HALF] = _mm512_permutex2var_epi64(first, from_lower, second);
        }
    }

    #[target_feature(enable = "avx512f")]
    pub fn transpose_pairs(out: &mut [Line; PAIRED_LINES], square: &[Line; PAIRED_LINES]) {
        // SAFETY: as above.
        let mut lines = unsafe { transmute::<[Line; PAIRED_LINES], [__m512i; PAIRED_LINES]>(*square) };
        for line in &mut lines {
            // This swaps the middle two of each element's four numbers.
            let differences = _mm512_xor_si512(*line, _mm512_srli_epi64::<16>(*line));
            let second = _mm512_and_si512(differences, _mm512_set1_epi64(0xffff_0000));
            *line = _mm512_xor_si512(*line, _mm512_or_si512(second, _mm512_slli_epi64::<16>(second)));
        }
        swap_corners::<1>(&mut lines);
        swap_corners::<2>(&mut lines);
        swap_corners::<4>(&mut lines);
        // SAFETY: as above.
        *out = unsafe { transmute::<[__m512i; PAIRED_LINES], [Line; PAIRED_LINES]>(lines) };
    }
}
