//! Examples packed without padding. A prompt is computed once for its continuations, and so is whatever they all
//! begin with.

use crate::{
    Continuation, Example,
    decoder::{Attend, Decoder, Tape},
    kept::Kept,
    policy::batches,
};
use anyhow::{Result, ensure};
use candle_core::Tensor;
use stretch_kernels::{Packing, Rotation, Span, mix};

/// A prompt and its distinct continuations, each with how often it came.
pub(crate) struct Tree<'a> {
    prompt: &'a [u32],
    pub continuations: Vec<(&'a Continuation, usize)>,
    /// Tokens that every continuation reads first. A continuation's last token is only predicted, never read.
    shared: usize,
}

impl<'a> Tree<'a> {
    fn new(prompt: &'a [u32], continuations: &[(&'a Continuation, usize)]) -> Self {
        let first = &continuations[0].0.ids;
        let agreeing = |ids: &[u32]| ids[..ids.len() - 1].iter().zip(first).take_while(|(a, b)| a == b).count();
        let shared = continuations.iter().map(|(c, _)| agreeing(&c.ids)).min().unwrap_or(0);
        Self { prompt, continuations: continuations.into(), shared }
    }

    /// One tree, or several if it would have more than `most_tokens`. Each then computes the prompt.
    pub fn of(example: &'a Example, most_tokens: usize) -> Result<Vec<Self>> {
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
        let room = most_tokens.saturating_sub(example.prompt.len());
        Ok(batches(&distinct, room, |(c, _)| c.ids.len() - 1).map(|part| Self::new(&example.prompt, part)).collect())
    }

    pub fn span(&self) -> Span {
        let branches = self.continuations.iter().map(|(c, _)| c.ids.len() - 1 - self.shared).collect();
        Span { prefix: self.prompt.len() + self.shared, branches }
    }

    /// Its tokens in packed order, from a list for the prompt and one for each continuation.
    fn packed(&self, prompt: impl IntoIterator<Item = u32>, continuations: &[impl AsRef<[u32]>]) -> Vec<u32> {
        let branches = continuations.iter().map(AsRef::as_ref).flat_map(|all| &all[self.shared..all.len() - 1]);
        prompt.into_iter().chain(continuations[0].as_ref()[..self.shared].iter().chain(branches).copied()).collect()
    }

    /// The same, where each continuation's list counts up from a start.
    fn counted(&self, prompt: impl IntoIterator<Item = u32>, starts: impl Iterator<Item = u32>) -> Vec<u32> {
        let runs: Vec<Vec<u32>> =
            starts.zip(&self.continuations).map(|(start, (c, _))| (start..).take(c.ids.len()).collect()).collect();
        self.packed(prompt, &runs)
    }

    fn ids(&self) -> Vec<u32> {
        let all: Vec<&[u32]> = self.continuations.iter().map(|(c, _)| &c.ids[..]).collect();
        self.packed(self.prompt.iter().copied(), &all)
    }

    /// It follows from the tokens, so a mask is the same whatever else is in the batch, and whichever rank has it.
    pub fn dropout_key(&self, key: u64) -> u64 {
        self.ids().into_iter().fold(key, |key, id| mix(key) ^ u64::from(id))
    }

    /// Where the sampler kept its tokens, if it kept them all.
    pub fn kept_slots(&self, kept: &Kept) -> Option<Vec<u32>> {
        let (prompt, starts) = kept.find(self.prompt, self.continuations.iter().map(|(c, _)| &c.ids[..]))?;
        Some(self.counted(prompt, starts.into_iter()))
    }
}

/// One token of one continuation, in the loss.
pub(crate) struct Term {
    pub sampled: Option<f32>,
    pub before: Option<f32>,
    pub weight: f32,
    pub count: usize,
    /// Which of the batch's continuations it is in.
    pub sequence: usize,
    /// Its place in that continuation.
    pub position: usize,
}

/// A token that a row predicts. Continuations that agree so far share one.
pub(crate) struct Prediction {
    pub row: u32,
    pub target: u32,
    pub terms: Vec<Term>,
}

/// One micro-batch.
pub(crate) struct Batch {
    pub ids: Vec<u32>,
    pub at: Rotation,
    pub packing: Packing,
    pub predictions: Vec<Prediction>,
    pub sequences: usize,
}

impl Batch {
    pub fn new(decoder: &Decoder, trees: &[Tree]) -> Result<Self> {
        let (mut ids, mut positions, mut spans) = (Vec::new(), Vec::new(), Vec::new());
        let (mut predictions, mut sequences) = (Vec::<Prediction>::new(), 0);
        for tree in trees {
            let (start, first_prediction, span) = (ids.len(), predictions.len(), tree.span());
            let prompt_length = tree.prompt.len() as u32;
            ids.extend(tree.ids());
            positions.extend(tree.counted(0..prompt_length, std::iter::repeat(prompt_length)));
            let mut branch = start + span.prefix;
            for (index, (c, count)) in tree.continuations.iter().enumerate() {
                for (i, target) in c.ids.iter().enumerate() {
                    let term = Term {
                        sampled: c.sampled.as_ref().map(|sampled| sampled.logprobs[i]),
                        before: c.sampled.as_ref().and_then(|sampled| Some(sampled.before.as_ref()?[i])),
                        weight: c.weight,
                        count: *count,
                        sequence: sequences,
                        position: i,
                    };
                    let term = c.trains(i).then_some(term);
                    if index > 0 && i < tree.shared {
                        predictions[first_prediction + i].terms.extend(term);
                        continue;
                    }
                    let row =
                        if i <= tree.shared { start + tree.prompt.len() + i } else { branch + i - tree.shared } - 1;
                    predictions.push(Prediction { row: row as u32, target: *target, terms: Vec::from_iter(term) });
                }
                branch += span.branches[index];
                sequences += 1;
            }
            spans.push(span);
        }
        predictions.retain(|prediction| !prediction.terms.is_empty());
        Ok(Self { at: decoder.rotation(&positions)?, packing: decoder.packing(&spans)?, ids, predictions, sequences })
    }

    /// `x` is the layer's input, or gets that from the layer `before`.
    pub fn forward_layer(&self, decoder: &Decoder, index: usize, x: Tensor, before: Option<&Tape>) -> Result<Tape> {
        let tape = decoder.tape(x)?;
        let Tape { input, activations, key_values } = &tape;
        decoder.begin_layer(index, input, activations, before.map(|before| &before.activations))?;
        decoder.layer(index, input, activations, &Attend::Packed(key_values, &self.at, &self.packing))?;
        Ok(tape)
    }

    /// The last layer's output. `each` gets every layer's tape.
    pub fn forward(&self, decoder: &Decoder, mut each: impl FnMut(Tape) -> Result<()>) -> Result<Tensor> {
        let tokens = self.ids.len();
        let mut tape = self.forward_layer(decoder, 0, decoder.embed(&self.ids)?, None)?;
        for index in 1..decoder.base.layers.len() {
            let next = self.forward_layer(decoder, index, decoder.hidden(tokens)?, Some(&tape))?;
            each(std::mem::replace(&mut tape, next))?;
        }
        let y = decoder.hidden(tokens)?;
        decoder.finish(&y, &tape.activations)?;
        each(tape)?;
        Ok(y)
    }
}
