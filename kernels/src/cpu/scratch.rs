//! Working memory that each thread keeps between operations, so that they allocate nothing once warm.

use std::{
    cell::RefCell,
    ops::{Deref, DerefMut},
};

/// Floats in a cache line.
const LINE: usize = 16;
/// More than this is given back: every thread would come to hold the largest size that any has needed.
const MOST_KEPT: usize = 1 << 20;

// A stack: a thread that waits for others runs their tasks meanwhile, and those take scratch too.
thread_local!(static SPARE: RefCell<Vec<Vec<f32>>> = const { RefCell::new(Vec::new()) });

/// Floats with arbitrary values, from the start of a cache line.
pub(crate) struct Scratch {
    memory: Vec<f32>,
    start: usize,
    length: usize,
}

impl Scratch {
    pub(crate) fn new(length: usize) -> Self {
        let mut memory = SPARE.with_borrow_mut(Vec::pop).unwrap_or_default();
        if memory.len() < length + LINE {
            memory = vec![0.0; (length + LINE).next_power_of_two().min(MOST_KEPT).max(length + LINE)];
        }
        Self { start: memory.as_ptr().align_offset(LINE * size_of::<f32>()).min(LINE), memory, length }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.memory.len() <= MOST_KEPT {
            SPARE.with_borrow_mut(|spare| spare.push(std::mem::take(&mut self.memory)));
        }
    }
}

impl Deref for Scratch {
    type Target = [f32];

    #[inline(always)]
    fn deref(&self) -> &[f32] {
        &self.memory[self.start..][..self.length]
    }
}

impl DerefMut for Scratch {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.memory[self.start..][..self.length]
    }
}
