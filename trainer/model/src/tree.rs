//! A prompt and its continuations, packed without padding. The prompt is computed once, and so is whatever they all
//! begin with.

use crate::{Continuation, Example, kept::Kept, policy::batches};
use anyhow::{Result, ensure};
use std::ops::Range;
use stretch_kernels::{Span, mix};

/// One of a group's distinct continuations, as far as one tree has it.
pub(crate) struct Branch<'a> {
    pub continuation: &'a Continuation,
    /// How often it came.
    pub count: usize,
    /// Its place in the group.
    pub index: usize,
    /// The tokens that this tree predicts.
    pub predicted: Range<usize>,
}

impl Branch<'_> {
    /// The last is only predicted, and never read.
    pub fn ids(&self) -> &[u32] {
        &self.continuation.ids[..self.predicted.end]
    }
}

pub(crate) struct Tree<'a> {
    pub prompt: &'a [u32],
    pub branches: Vec<Branch<'a>>,
    /// Tokens that every branch reads first.
    pub shared: usize,
    /// Of the angles of position 0.
    first_place: u32,
}

impl<'a> Tree<'a> {
    /// It predicts the tokens of each continuation that are `within` these. `None` if there are none.
    fn new(
        prompt: &'a [u32],
        all: &[(&'a Continuation, usize)],
        within: Range<usize>,
        first_place: usize,
    ) -> Option<Self> {
        let branch = |(index, &(continuation, count)): (usize, &(&'a Continuation, usize))| {
            let predicted = within.start..within.end.min(continuation.ids.len());
            (!predicted.is_empty()).then_some(Branch { continuation, count, index, predicted })
        };
        let branches: Vec<Branch> = all.iter().enumerate().filter_map(branch).collect();
        let first = branches.first()?.ids();
        let agreeing = |ids: &[u32]| ids[..ids.len() - 1].iter().zip(first).take_while(|(a, b)| a == b).count();
        let shared = branches.iter().map(|branch| agreeing(branch.ids())).min()?;
        Some(Self { prompt, branches, shared, first_place: first_place as u32 })
    }

    pub fn span(&self) -> Span {
        let branches = self.branches.iter().map(|branch| branch.ids().len() - 1 - self.shared).collect();
        Span { prefix: self.prompt.len() + self.shared, branches }
    }

    /// Its tokens in packed order, from a list for the prompt and one for each branch.
    fn packed(&self, prompt: impl IntoIterator<Item = u32>, branches: &[impl AsRef<[u32]>]) -> Vec<u32> {
        let apart = branches.iter().map(AsRef::as_ref).flat_map(|all| &all[self.shared..all.len() - 1]);
        prompt.into_iter().chain(branches[0].as_ref()[..self.shared].iter().chain(apart).copied()).collect()
    }

    /// The same, where each branch's list counts up from a start.
    fn counted(&self, prompt: impl IntoIterator<Item = u32>, starts: impl Iterator<Item = u32>) -> Vec<u32> {
        let run = |(start, branch): (u32, &Branch)| (start..).take(branch.ids().len()).collect();
        let runs: Vec<Vec<u32>> = starts.zip(&self.branches).map(run).collect();
        self.packed(prompt, &runs)
    }

    pub fn ids(&self) -> Vec<u32> {
        let all: Vec<&[u32]> = self.branches.iter().map(Branch::ids).collect();
        self.packed(self.prompt.iter().copied(), &all)
    }

    /// Of its tokens' angles.
    pub fn places(&self) -> Vec<u32> {
        let after_prompt = self.first_place + self.prompt.len() as u32;
        self.counted(self.first_place..after_prompt, std::iter::repeat(after_prompt))
    }

    /// It follows from the tokens, so a mask is the same whatever else is in the batch, and whichever rank has it.
    pub fn dropout_key(&self, key: u64) -> u64 {
        self.ids().into_iter().fold(key, |key, id| mix(key) ^ u64::from(id))
    }
}

/// Distinct continuations of one prompt, which stay in one batch.
pub(crate) struct Group<'a> {
    pub continuations: Vec<&'a Continuation>,
    /// One, unless LongRoPE changes its angles within a continuation. Then each set of angles has its own.
    pub trees: Vec<Tree<'a>>,
}

fn distinct(example: &Example) -> Result<Vec<(&Continuation, usize)>> {
    ensure!(!example.prompt.is_empty() && !example.continuations.is_empty(), "an example is empty");
    let mut distinct: Vec<(&Continuation, usize)> = Vec::new();
    for next in &example.continuations {
        ensure!(
            !next.ids.is_empty() && next.sampled.as_ref().is_none_or(|sampled| sampled.covers(&next.ids)),
            "a malformed trace"
        );
        match distinct.iter_mut().find(|(seen, _)| *seen == next) {
            Some((_, count)) => *count += 1,
            None => distinct.push((next, 1)),
        }
    }
    Ok(distinct)
}

impl<'a> Group<'a> {
    /// One group, or several if it would have more than `most_tokens`. Each then computes the prompt.
    /// `short_context` is the architecture's.
    pub fn of(example: &'a Example, most_tokens: usize, short_context: Option<usize>) -> Result<Vec<Self>> {
        let prompt = &example.prompt[..];
        let distinct = distinct(example)?;
        // The first token of a continuation that is predicted with the long angles.
        let switch = short_context.map_or(usize::MAX, |context| (context + 1).saturating_sub(prompt.len()));
        let group = |part: &[(&'a Continuation, usize)]| {
            let short = Tree::new(prompt, part, 0..switch, 0);
            let long = short_context.and_then(|context| Tree::new(prompt, part, switch..usize::MAX, context));
            let continuations = part.iter().map(|(continuation, _)| *continuation).collect();
            Self { continuations, trees: short.into_iter().chain(long).collect() }
        };

        let read_twice = |continuation: &Continuation| if continuation.ids.len() > switch { switch } else { 0 };
        let prompt_copies = 1 + usize::from(distinct.iter().any(|(continuation, _)| read_twice(continuation) > 0));
        let room = most_tokens.saturating_sub(prompt_copies * prompt.len());
        let size = |(continuation, _): &(&Continuation, usize)| continuation.ids.len() - 1 + read_twice(continuation);
        Ok(batches(&distinct, room, size).map(group).collect())
    }

    pub fn tokens(&self) -> usize {
        self.trees.iter().map(|tree| tree.span().tokens()).sum()
    }

    /// Where the sampler kept its tokens, if it kept them all. It keeps none with the long angles.
    pub fn kept_slots(&self, kept: &Kept) -> Option<Vec<u32>> {
        let [tree @ Tree { first_place: 0, .. }] = &self.trees[..] else { return None };
        let (prompt, starts) = kept.find(tree.prompt, tree.branches.iter().map(Branch::ids))?;
        Some(tree.counted(prompt, starts.into_iter()))
    }
}
