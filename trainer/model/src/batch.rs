//! Groups in one pass of the decoder, and the tokens that its rows predict.

use crate::{
    context::{Context, Packed},
    decoder::{Decoder, Tape},
    tree::{Group, Tree},
};
use anyhow::Result;
use candle_core::Tensor;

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

/// For a tree whose tokens begin at row `start`, and whose group's continuations at `first_sequence`.
fn predictions_of(tree: &Tree, start: usize, first_sequence: usize) -> Vec<Prediction> {
    let mut predictions = Vec::<Prediction>::new();
    let span = tree.span();
    let mut branch_start = start + span.prefix;
    for (place, branch) in tree.branches.iter().enumerate() {
        let continuation = branch.continuation;
        let sampled = continuation.sampled.as_ref();
        for (position, &target) in branch.ids().iter().enumerate() {
            let term = (branch.predicted.contains(&position) && continuation.trains(position)).then(|| Term {
                sampled: sampled.map(|sampled| sampled.logprobs[position]),
                before: sampled.and_then(|sampled| Some(sampled.before.as_ref()?[position])),
                weight: continuation.weight,
                count: branch.count,
                sequence: first_sequence + branch.index,
                position,
            });
            if place > 0 && position < tree.shared {
                predictions[position].terms.extend(term);
                continue;
            }
            let next_row = match position <= tree.shared {
                true => start + tree.prompt.len() + position,
                false => branch_start + position - tree.shared,
            };
            predictions.push(Prediction { row: next_row as u32 - 1, target, terms: Vec::from_iter(term) });
        }
        branch_start += span.branches[place];
    }
    predictions.retain(|prediction| !prediction.terms.is_empty());
    predictions
}

/// One micro-batch.
pub(crate) struct Batch {
    pub ids: Vec<u32>,
    pub packed: Packed,
    pub predictions: Vec<Prediction>,
    pub sequences: usize,
}

impl Batch {
    pub fn new(decoder: &Decoder, groups: &[Group]) -> Result<Self> {
        let mut ids = Vec::new();
        let mut places = Vec::new();
        let mut spans = Vec::new();
        let mut predictions = Vec::new();
        let mut sequences = 0;
        for group in groups {
            for tree in &group.trees {
                predictions.extend(predictions_of(tree, ids.len(), sequences));
                ids.extend(tree.ids());
                places.extend(tree.places());
                spans.push(tree.span());
            }
            sequences += group.continuations.len();
        }
        Ok(Self { packed: Packed::new(decoder.base, &spans, &places, None)?, ids, predictions, sequences })
    }

    /// `x` is the layer's input, or gets that from the layer `before`.
    pub fn forward_layer(&self, decoder: &Decoder, index: usize, x: Tensor, before: Option<&Tape>) -> Result<Tape> {
        let tape = decoder.tape(index, x)?;
        let Tape { input, activations } = &tape;
        decoder.begin_layer(index, input, activations, before.map(|before| &before.activations))?;
        decoder.layer(index, input, activations, Context::Packed(&self.packed))?;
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
