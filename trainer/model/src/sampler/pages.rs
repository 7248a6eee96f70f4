//! The cache's pages and states that no row holds: the free ones, and those shelved for a dialogue's next message.

use std::{cmp::Reverse, collections::BinaryHeap};
use stretch_kernels::PAGE;

/// Where the rows that only fill up a batch write.
pub(super) const IDLE_PAGE: u32 = 0;
/// The other side of a dialogue may be sampled between two messages.
const SHELF_CALLS: usize = 2;

pub(super) fn pages_for(tokens: usize) -> usize {
    tokens.div_ceil(PAGE)
}

/// What the cache holds of some tokens.
#[derive(Default)]
pub(super) struct Held {
    pub pages: Vec<u32>,
    /// In a model with delta nets, the slot of their states after those tokens.
    pub state: Option<u32>,
}

struct Shelved {
    /// Stands for the weights, and for what came before the tokens.
    label: u64,
    tokens: Vec<u32>,
    held: Held,
    calls_left: usize,
}

pub(super) struct Pages {
    /// The lowest come first, so that memory which is never needed is never touched.
    free: BinaryHeap<Reverse<u32>>,
    /// `None` for a model without delta nets.
    free_states: Option<BinaryHeap<Reverse<u32>>>,
    /// Oldest first.
    shelf: Vec<Shelved>,
    /// Dialogues that go on within a call leave the ended ones oldest. Between calls, the oldest is needed first.
    pub evicts_oldest: bool,
}

impl Pages {
    /// A model without delta nets has no `states`.
    pub fn new(count: usize, states: usize) -> Self {
        Self {
            free: (IDLE_PAGE + 1..count as u32).map(Reverse).collect(),
            free_states: (states > 0).then(|| (0..states as u32).map(Reverse).collect()),
            shelf: Vec::new(),
            evicts_oldest: false,
        }
    }

    pub fn available(&self) -> usize {
        self.free.len() + self.shelf.iter().map(|shelved| shelved.held.pages.len()).sum::<usize>()
    }

    /// Without delta nets there is no limit.
    pub fn available_states(&self) -> usize {
        self.free_states.as_ref().map_or(usize::MAX, |free| free.len() + self.shelf.len())
    }

    /// Adds to `held` until it has room for `tokens`. False if the cache runs out.
    pub fn grow(&mut self, held: &mut Held, tokens: usize) -> bool {
        loop {
            while held.pages.len() < pages_for(tokens)
                && let Some(Reverse(page)) = self.free.pop()
            {
                held.pages.push(page);
            }
            if let (None, Some(free)) = (held.state, &mut self.free_states) {
                held.state = free.pop().map(|Reverse(slot)| slot);
            }
            if held.pages.len() >= pages_for(tokens) && held.state.is_some() == self.free_states.is_some() {
                return true;
            }
            let Some(newest) = self.shelf.len().checked_sub(1) else { return false };
            let mut evicted = self.shelf.remove(if self.evicts_oldest { 0 } else { newest });
            self.release(&mut evicted.held);
        }
    }

    pub fn release(&mut self, held: &mut Held) {
        self.free.extend(held.pages.drain(..).map(Reverse));
        if let Some(free) = &mut self.free_states {
            free.extend(held.state.take().map(Reverse));
        }
    }

    pub fn shelve(&mut self, label: u64, tokens: Vec<u32>, held: Held) {
        self.shelf.push(Shelved { label, tokens, held, calls_left: SHELF_CALLS });
    }

    /// What holds the longest start of `tokens`, and the length of that.
    pub fn unshelve(&mut self, label: u64, tokens: &[u32]) -> (Held, usize) {
        let mut best = None;
        let mut longest = 0;
        for (index, shelved) in self.shelf.iter().enumerate().filter(|(_, shelved)| shelved.label == label) {
            let common = shelved.tokens.iter().zip(tokens).take_while(|(a, b)| a == b).count();
            // A state cannot be taken back to an earlier token. Pages that part early belong to another dialogue.
            let least =
                if shelved.held.state.is_some() { shelved.tokens.len() } else { shelved.tokens.len().div_ceil(2) };
            if common > longest && common >= least {
                best = Some(index);
                longest = common;
            }
        }
        let mut held = best.map(|index| self.shelf.remove(index).held).unwrap_or_default();
        self.free.extend(held.pages.drain(pages_for(longest)..).map(Reverse));
        (held, longest)
    }

    /// Frees what has waited too long, or all of the shelf once no dialogue goes on.
    pub fn start_call(&mut self, is_dialogue: bool) {
        self.evicts_oldest = false;
        let expired: Vec<_> = self.shelf.extract_if(.., |shelved| shelved.calls_left == 0 || !is_dialogue).collect();
        for mut shelved in expired {
            self.release(&mut shelved.held);
        }
        for shelved in &mut self.shelf {
            shelved.calls_left -= 1;
        }
    }
}
