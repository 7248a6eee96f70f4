//! What every form of attention over packed tokens takes and gives.

use candle_core::Tensor;

/// Consecutive tokens: a prefix, then branches that each see the prefix and themselves.
#[derive(Clone, Debug)]
pub struct Span {
    pub prefix: usize,
    pub branches: Vec<usize>,
}

/// Columns are aligned for tensor cores.
const ALIGN: usize = 16;

impl Span {
    pub fn tokens(&self) -> usize {
        self.prefix + self.branches.iter().sum::<usize>()
    }

    /// Columns of the score matrix.
    pub fn width(&self) -> usize {
        self.own_start() + self.branches.iter().max().map_or(0, |longest| longest.next_multiple_of(ALIGN))
    }

    pub(super) fn own_start(&self) -> usize {
        self.prefix.next_multiple_of(ALIGN)
    }
}

/// What attention writes, and its backward pass reads.
#[derive(Clone, Copy)]
pub struct Attended<'a> {
    /// [T, J G D]
    pub y: &'a Tensor,
    /// From `Engine::log_sums`. Only flash attention uses them.
    pub log_sums: &'a Tensor,
}
