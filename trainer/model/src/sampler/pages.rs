//! The cache's pages that no row holds: the free ones, and those shelved for a dialogue's next message.

use std::{cmp::Reverse, collections::BinaryHeap};
use stretch_kernels::PAGE;

/// Where the rows that only fill up a batch write.
pub(super) const IDLE_PAGE: u32 = 0;
/// The other side of a dialogue may be sampled between two messages.
const SHELF_CALLS: usize = 2;

pub(super) fn pages_for(tokens: usize) -> usize {
    tokens.div_ceil(PAGE)
}

struct Shelved {
    /// Stands for the weights, and for what came before the tokens.
    label: u64,
    tokens: Vec<u32>,
    pages: Vec<u32>,
    calls_left: usize,
}

pub(super) struct Pages {
    /// The lowest come first, so that memory which is never needed is never touched.
    free: BinaryHeap<Reverse<u32>>,
    /// Oldest first.
    shelf: Vec<Shelved>,
    /// Dialogues that go on within a call leave the ended ones oldest. Between calls, the oldest is needed first.
    pub evicts_oldest: bool,
}

impl Pages {
    pub fn new(count: usize) -> Self {
        Self { free: (IDLE_PAGE + 1..count as u32).map(Reverse).collect(), shelf: Vec::new(), evicts_oldest: false }
    }

    pub fn available(&self) -> usize {
        self.free.len() + self.shelf.iter().map(|shelved| shelved.pages.len()).sum::<usize>()
    }

    /// Adds to `held` until it has room for `tokens`. False if the pages run out.
    pub fn grow(&mut self, held: &mut Vec<u32>, tokens: usize) -> bool {
        while held.len() < pages_for(tokens) {
            if let Some(Reverse(page)) = self.free.pop() {
                held.push(page);
                continue;
            }
            let Some(newest) = self.shelf.len().checked_sub(1) else { return false };
            let mut evicted = self.shelf.remove(if self.evicts_oldest { 0 } else { newest });
            self.shrink(&mut evicted.pages, 0);
        }
        true
    }

    /// Frees those of `held` that `tokens` do not need.
    pub fn shrink(&mut self, held: &mut Vec<u32>, tokens: usize) {
        self.free.extend(held.drain(pages_for(tokens)..).map(Reverse));
    }

    pub fn shelve(&mut self, label: u64, tokens: Vec<u32>, pages: Vec<u32>) {
        self.shelf.push(Shelved { label, tokens, pages, calls_left: SHELF_CALLS });
    }

    /// The pages that hold the longest start of `tokens`, and its length.
    pub fn unshelve(&mut self, label: u64, tokens: &[u32]) -> (Vec<u32>, usize) {
        let mut best = None;
        let mut longest = 0;
        for (index, shelved) in self.shelf.iter().enumerate().filter(|(_, shelved)| shelved.label == label) {
            let common = shelved.tokens.iter().zip(tokens).take_while(|(a, b)| a == b).count();
            // One that parts early belongs to another dialogue, which needs it more.
            if common > longest && 2 * common >= shelved.tokens.len() {
                best = Some(index);
                longest = common;
            }
        }
        let mut pages = best.map(|index| self.shelf.remove(index).pages).unwrap_or_default();
        self.shrink(&mut pages, longest);
        (pages, longest)
    }

    /// Frees what has waited too long, or all of the shelf once no dialogue goes on.
    pub fn start_call(&mut self, is_dialogue: bool) {
        self.evicts_oldest = false;
        for expired in self.shelf.extract_if(.., |shelved| shelved.calls_left == 0 || !is_dialogue) {
            self.free.extend(expired.pages.into_iter().map(Reverse));
        }
        for shelved in &mut self.shelf {
            shelved.calls_left -= 1;
        }
    }
}
