//! One answer that is being sampled, as the host and the kernels both see it.

/// Slots in a page of the cache.
pub const PAGE: usize = 64;

/// As `Row` in row.cu. A finished row may stay in the batch: it repeats its step, and draws no more.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Row {
    /// Where the pages of the prompt that it shares start in the batch's list of pages.
    pub prompt_pages: u32,
    pub prompt_length: u32,
    pub own_pages: u32,
    /// Its tokens after that prompt, up to the one that the next step reads.
    pub own_length: u32,
    pub last_id: u32,
    /// Where the angles of its position 0 are among those of all places. Only LongRoPE moves that.
    pub first_place: u32,
    /// In a model with delta nets, the slots of the state after its prompt, and of its own.
    pub prompt_state: u32,
    pub own_state: u32,
    /// If it leads a run of rows that read their prompt together, how many they are.
    pub(crate) sharers: u32,
    drawn: u32,
    limit: u32,
    stopped: u32,
    key: [u32; 2],
    /// A ring of ids, each with the bits of its log-probability.
    draws: [[u32; 2]; Row::DRAWS],
}

pub(super) const WORDS: usize = size_of::<Row>() / size_of::<u32>();

impl Row {
    /// The latest draws that a row holds, and so the steps that may pass before the host reads it.
    pub const DRAWS: usize = 16;

    /// One that may draw `limit` tokens. Its place and its last token are still to be set.
    pub fn new(key: u64, limit: usize) -> Self {
        Self { limit: limit as u32, key: [mix(key) as u32, (mix(key) >> 32) as u32], ..Self::default() }
    }

    /// Fills a batch up to a graph's size. It touches only the first of the batch's pages.
    pub fn idle() -> Self {
        Self { own_length: 1, ..Self::default() }
    }

    /// Of the token that the next step reads.
    pub(super) fn slot(&self, pages: &[u32]) -> u32 {
        let index = self.own_length as usize - 1;
        pages[self.own_pages as usize + index / PAGE] * PAGE as u32 + (index % PAGE) as u32
    }

    pub(super) fn position(&self) -> usize {
        (self.prompt_length + self.own_length - 1) as usize
    }

    pub(super) fn shares_prompt(&self, other: &Self) -> bool {
        (self.prompt_pages, self.prompt_length) == (other.prompt_pages, other.prompt_length)
    }

    /// Ids and log-probabilities, from the `first`th draw on.
    pub fn draws_from(&self, first: usize) -> impl Iterator<Item = (u32, f32)> {
        (first..self.drawn as usize)
            .map(|index| self.draws[index % Self::DRAWS])
            .map(|[id, bits]| (id, f32::from_bits(bits)))
    }

    pub fn draws_left(&self) -> usize {
        if self.stopped() { 0 } else { (self.limit - self.drawn) as usize }
    }

    /// Whether it drew a stop token.
    pub fn stopped(&self) -> bool {
        self.stopped != 0
    }

    pub(super) fn uniform(&self) -> f64 {
        let key = u64::from(self.key[1]) << 32 | u64::from(self.key[0]);
        (mix(key ^ u64::from(self.drawn)) >> 11) as f64 / (1u64 << 53) as f64
    }

    pub(crate) fn record(&mut self, draw: [u32; 2], stop_tokens: &[u32]) {
        if self.draws_left() > 0 {
            self.draws[self.drawn as usize % Self::DRAWS] = draw;
            self.stopped = stop_tokens.contains(&draw[0]).into();
            self.last_id = draw[0];
            self.drawn += 1;
            self.own_length += 1;
        }
    }
}

pub(crate) fn as_rows(words: &[u32]) -> &[Row] {
    // SAFETY: a `Row` is u32s and nothing else, so each is any bits of the other. Likewise below.
    unsafe { words.align_to() }.1
}

pub(crate) fn as_rows_mut(words: &mut [u32]) -> &mut [Row] {
    unsafe { words.align_to_mut() }.1
}

pub(super) fn as_words(rows: &[Row]) -> &[u32] {
    unsafe { rows.align_to() }.1
}

/// SplitMix64's output function: nearby inputs give unrelated outputs.
#[inline(always)]
pub fn mix(x: u64) -> u64 {
    let z = x.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}
