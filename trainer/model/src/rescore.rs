//! The trainer's own log-probabilities for answers that will be trained on after the weights have moved.

use crate::{
    Continuation, Example, Policy, activity::ACTIVITY, batch::Batch, decoder::Decoder, loss::predicted,
    ready_adapter::ReadyAdapter, tree::Group,
};
use anyhow::Result;

impl Policy {
    /// Fills in `Sampled::before`, for examples that this policy sampled and another is to train on.
    pub fn rescore(&self, examples: Vec<&mut Example>, temperature: f32) -> Result<()> {
        if self.base.engine.samples_exactly() {
            let continuations = examples.into_iter().flat_map(|example| &mut example.continuations);
            for sampled in continuations.filter_map(|continuation| continuation.sampled.as_mut()) {
                sampled.before = Some(sampled.logprobs.clone());
            }
            return Ok(());
        }
        self.make_room_for_update();
        self.base.engine.run(|| {
            let adapter = ReadyAdapter::for_forward(self.weights())?;
            let decoder = Decoder::new(&self.base, &adapter);
            for example in examples {
                let scored = self.score_distinct(&decoder, example, temperature)?;
                for continuation in &mut example.continuations {
                    let before = scored.iter().find(|(distinct, _)| distinct == continuation);
                    if let Some(sampled) = &mut continuation.sampled {
                        sampled.before = before.map(|(_, logprobs)| logprobs.clone());
                    }
                }
            }
            Ok(())
        })
    }

    /// A token that is not trained on gets 0.
    fn score_distinct(
        &self,
        decoder: &Decoder,
        example: &Example,
        temperature: f32,
    ) -> Result<Vec<(Continuation, Vec<f32>)>> {
        let mut scored = Vec::new();
        for group in Group::of(example, self.limits.group_tokens, self.base.architecture.short_context())? {
            let first = scored.len();
            for &continuation in &group.continuations {
                scored.push((continuation.clone(), vec![0.0; continuation.ids.len()]));
            }
            let batch = Batch::new(decoder, &[group])?;
            let hidden = batch.forward(decoder, |_| Ok(()))?;
            let logprobs = predicted(decoder, &batch, &hidden, temperature, self.limits.head_rows)?;
            for (prediction, logprob) in batch.predictions.iter().zip(logprobs) {
                for term in &prediction.terms {
                    let (_, own) = &mut scored[first + term.sequence];
                    own[term.position] = logprob;
                }
            }
            ACTIVITY.add(|counts| counts.read_tokens += batch.ids.len());
        }
        Ok(scored)
    }
}
