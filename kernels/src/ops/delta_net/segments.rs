//! Runs of tokens that a delta net takes in order, and what each starts from. They are the same for every layer.

use super::shape::{CHUNK, DeltaHeads};
use crate::{
    Engine, Row, Rows, Span,
    gpu::{Arg::*, Launch},
    host,
    ops::row::as_rows,
};
use anyhow::{Context, Result};
use candle_core::{DType, Tensor};
use std::ops::Range;

/// In place of a slot, a checkpoint or a source.
const NONE: u32 = u32::MAX;
/// Marks a source that is a row of `States::recent`, and not a token.
const RECENT: u32 = 1 << 31;

fn if_any(index: u32) -> Option<usize> {
    (index != NONE).then_some(index as usize)
}

/// As in segments.cu.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Segment {
    first: u32,
    count: u32,
    /// The slots of the state that it starts from, and of the one that it leaves.
    from: u32,
    to: u32,
    /// In the backward pass it has a checkpoint before each chunk and one at its end. This is the first.
    checkpoint: u32,
    /// The last checkpoint of its prefix, if it is a branch.
    fork: u32,
    /// The segments that are its branches.
    first_branch: u32,
    end_branch: u32,
}

const WORDS: usize = size_of::<Segment>() / size_of::<u32>();

impl Segment {
    fn words(self) -> [u32; WORDS] {
        [self.first, self.count, self.from, self.to, self.checkpoint, self.fork, self.first_branch, self.end_branch]
    }

    pub fn all_in(words: &[u32]) -> &[Self] {
        // SAFETY: a `Segment` is u32s and nothing else.
        unsafe { words.align_to() }.1
    }

    pub fn tokens(self) -> Range<usize> {
        self.first as usize..(self.first + self.count) as usize
    }

    /// `None` is a state of zeros.
    pub fn slot_before(self) -> Option<usize> {
        if_any(self.from)
    }

    pub fn slot_after(self) -> Option<usize> {
        if_any(self.to)
    }

    pub fn fork(self) -> Option<usize> {
        if_any(self.fork)
    }

    pub fn branches(self) -> Range<usize> {
        self.first_branch as usize..self.end_branch as usize
    }

    pub fn first_checkpoint(self) -> usize {
        self.checkpoint as usize
    }

    pub fn last_checkpoint(self) -> usize {
        self.first_checkpoint() + self.tokens().len().div_ceil(CHUNK)
    }

    /// Each chunk's tokens, after the checkpoint that comes before them.
    pub fn chunks(self) -> impl DoubleEndedIterator<Item = (usize, Range<usize>)> {
        let Range { start, end } = self.tokens();
        let tokens = (start..end).step_by(CHUNK).map(move |first| first..end.min(first + CHUNK));
        (self.first_checkpoint()..self.last_checkpoint()).zip(tokens)
    }
}

/// What one tap of the convolution takes for one token.
pub(super) enum Source {
    /// The sequence had not begun.
    Zeros,
    Token(usize),
    /// A row of `States::recent`.
    Recent(usize),
}

impl Source {
    #[inline(always)]
    pub fn of(word: u32) -> Self {
        match word {
            NONE => Self::Zeros,
            RECENT.. => Self::Recent((word - RECENT) as usize),
            token => Self::Token(token as usize),
        }
    }
}

/// What only packed tokens have.
pub(super) struct Links {
    /// The prefixes that have branches.
    pub forks: usize,
    /// [checkpoints, 2]: the first token and the length of the chunk after each. A segment's last has none.
    pub chunks: Tensor,
    /// For each token, the places in `Segments::sources` that name it, and where its list of those starts.
    pub readers: Tensor,
    pub reader_starts: Tensor,
}

pub struct Segments {
    pub(super) table: Tensor,
    /// The first so many segments start from no other. The rest are their branches.
    roots: usize,
    /// [T, taps]
    pub(super) sources: Tensor,
    links: Option<Links>,
}

impl Segments {
    pub(super) fn links(&self) -> Result<&Links> {
        self.links.as_ref().context("a step's rows need the sampler's states")
    }

    /// The segments that can run side by side: first the roots, and then any branches.
    pub(super) fn waves(&self) -> impl DoubleEndedIterator<Item = Range<usize>> {
        [0..self.roots, self.roots..self.table.dims()[0]].into_iter().filter(|wave| !wave.is_empty())
    }

    /// Of a step's rows, the first ones, in the same memory.
    pub fn first(&self, rows: usize) -> Result<Self> {
        let table = self.table.narrow(0, 0, rows)?;
        Ok(Self { table, roots: rows, sources: self.sources.narrow(0, 0, rows)?, links: None })
    }
}

/// The prefixes and then the branches. `slots` says where each prefix leaves its state; by default only forks do.
fn of_spans(spans: &[Span], slots: Option<&[u32]>) -> Vec<Segment> {
    let mut prefixes = Vec::new();
    let mut branches = Vec::new();
    let mut next_token = 0;
    let mut next_checkpoint = 0;
    let mut next = |count: usize| {
        let place =
            Segment { first: next_token, count: count as u32, checkpoint: next_checkpoint, ..Segment::default() };
        next_token += place.count;
        next_checkpoint = place.last_checkpoint() as u32 + 1;
        place
    };
    let mut forks = 0..;
    for (index, span) in spans.iter().enumerate() {
        let prefix = next(span.prefix);
        let to = match slots {
            Some(slots) => slots[index],
            None if span.tokens() > span.prefix => forks.next().unwrap_or(NONE),
            None => NONE,
        };
        let first_branch = (spans.len() + branches.len()) as u32;
        for &length in span.branches.iter().filter(|length| **length > 0) {
            branches.push(Segment { from: to, to: NONE, fork: prefix.last_checkpoint() as u32, ..next(length) });
        }
        let end_branch = (spans.len() + branches.len()) as u32;
        prefixes.push(Segment { from: NONE, to, fork: NONE, first_branch, end_branch, ..prefix });
    }
    [prefixes, branches].concat()
}

/// [T, taps]. A branch's first tokens look back into its prefix.
fn sources_in(spans: &[Span], taps: usize) -> Vec<u32> {
    let mut sources = Vec::new();
    let mut append = |latest: &mut Vec<u32>, count: usize| {
        for _ in 0..count {
            latest.rotate_left(1);
            latest[taps - 1] = (sources.len() / taps) as u32;
            sources.extend_from_slice(latest);
        }
    };
    for span in spans {
        let mut of_prefix = vec![NONE; taps];
        append(&mut of_prefix, span.prefix);
        span.branches.iter().for_each(|length| append(&mut of_prefix.clone(), *length));
    }
    sources
}

/// Whether the row reads the token after the one that the row before it reads. So a dialogue's new tokens are read.
fn continues(rows: &[Row], index: usize) -> bool {
    let Some([before, row]) = index.checked_sub(1).and_then(|before| rows[before..].first_chunk()) else {
        return false;
    };
    before.draws_left() > 0 && row.draws_left() > 0 && before.own_state == row.own_state
}

/// A row forks its prompt's state with its first token. A finished row repeats its step, and so must touch no state.
fn slot_before(row: &Row) -> u32 {
    match (row.draws_left(), row.own_length, row.prompt_length) {
        (0, ..) | (_, 1, 0) => NONE,
        (_, 1, _) => row.prompt_state,
        _ => row.own_state,
    }
}

/// It is empty if an earlier row leads its run.
fn of_row(rows: &[Row], index: usize) -> Segment {
    let row = &rows[index];
    let count =
        if continues(rows, index) { 0 } else { 1 + (index + 1..).take_while(|next| continues(rows, *next)).count() };
    let to = if row.draws_left() > 0 { row.own_state } else { NONE };
    Segment { first: index as u32, count: count as u32, from: slot_before(row), to, ..Segment::default() }
}

fn source_of_row(rows: &[Row], index: usize, tap: usize, taps: usize) -> u32 {
    let back = taps - 1 - tap;
    let in_run = (0..back).take_while(|step| continues(rows, index - step)).count();
    match slot_before(&rows[index - in_run]) {
        _ if in_run == back => (index - back) as u32,
        NONE => NONE,
        slot => RECENT + slot * (taps - 1) as u32 + (tap + in_run) as u32,
    }
}

impl Engine {
    /// For packed tokens. With `slots`, each span's prefix leaves its state in that slot of the sampler's.
    pub fn segments(&self, spans: &[Span], heads: DeltaHeads, slots: Option<&[u32]>) -> Result<Segments> {
        let segments = of_spans(spans, slots);
        let sources = sources_in(spans, heads.taps);
        let tokens = sources.len() / heads.taps;

        let checkpoints = segments.iter().map(|segment| segment.last_checkpoint() + 1).max().unwrap_or(0);
        let mut chunks = vec![[0; 2]; checkpoints];
        for (checkpoint, tokens) in segments.iter().flat_map(|segment| segment.chunks()) {
            chunks[checkpoint] = [tokens.start as u32, tokens.len() as u32];
        }
        let mut readers: Vec<u32> =
            (0..sources.len() as u32).filter(|place| sources[*place as usize] != NONE).collect();
        readers.sort_by_key(|place| sources[*place as usize]);
        let start_of = |token: u32| readers.partition_point(|place| sources[*place as usize] < token) as u32;
        let reader_starts: Vec<u32> = (0..=tokens as u32).map(start_of).collect();

        let words: Vec<u32> = segments.iter().flat_map(|segment| segment.words()).collect();
        Ok(Segments {
            table: self.upload(&words, (segments.len(), WORDS))?,
            roots: spans.len(),
            sources: self.upload(&sources, (tokens, heads.taps))?,
            links: Some(Links {
                forks: segments.iter().filter(|segment| !segment.branches().is_empty()).count(),
                chunks: self.upload(chunks.as_flattened(), (checkpoints, 2))?,
                readers: self.upload(&readers, readers.len())?,
                reader_starts: self.upload(&reader_starts, reader_starts.len())?,
            }),
        })
    }

    /// Room for those of a step, which `segment_rows` fills.
    pub fn segments_for_rows(&self, rows: usize, heads: DeltaHeads) -> Result<Segments> {
        let table = self.output((rows, WORDS), DType::U32)?;
        Ok(Segments { table, roots: rows, sources: self.output((rows, heads.taps), DType::U32)?, links: None })
    }

    pub fn segment_rows(&self, Segments { table, sources, .. }: &Segments, rows: &Rows) -> Result<()> {
        let (count, taps) = sources.dims2()?;
        if self.is_gpu() {
            let args = [Out(table), Out(sources), In(&rows.words), Int(count), Int(taps)];
            return Launch::flat("segment_rows", count, &args).run(self.gpu()?);
        }
        let words: &[u32] = &host::read(&rows.words)?;
        let rows = as_rows(words);
        host::write(table, |table: &mut [u32]| {
            for (index, words) in table.as_chunks_mut().0.iter_mut().enumerate() {
                *words = of_row(rows, index).words();
            }
        })?;
        host::write(sources, |sources: &mut [u32]| {
            for (place, source) in sources.iter_mut().enumerate() {
                *source = source_of_row(rows, place / taps, place % taps, taps);
            }
        })
    }
}
