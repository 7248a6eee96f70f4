//! Accuracy on problems that training never sees, one attempt each.

use crate::{
    group::mean,
    keys::{Key, Phase},
    rollout::{Draws, Rollout},
};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fmt};
use stretch_domains::Domain;
use stretch_model::Policy;

/// Problems for each rank between two looks at Ctrl-C.
const BATCH: usize = 256;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Heldout {
    pub base: Option<Accuracy>,
    pub after_warmup: Option<Accuracy>,
    pub r#final: Option<Accuracy>,
    #[serde(default)]
    pub during: Vec<Point>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Point {
    pub step: usize,
    pub generated_tokens: usize,
    pub accuracy: f64,
    pub n: usize,
}

impl Accuracy {
    pub fn at(&self, step: usize, generated_tokens: usize) -> Option<Point> {
        Some(Point { step, generated_tokens, accuracy: self.accuracy?, n: self.n })
    }
}

impl fmt::Display for Accuracy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.accuracy {
            Some(share) => write!(f, "{:.1}% of {}", 100.0 * share, self.n)?,
            None => write!(f, "not measured")?,
        }
        if self.unscored > 0 { write!(f, ", {} unscored", self.unscored) } else { Ok(()) }
    }
}

impl Heldout {
    pub fn described(&self) -> [(&'static str, String); 3] {
        [("base", &self.base), ("after warm-up", &self.after_warmup), ("final", &self.r#final)]
            .map(|(when, accuracy)| (when, accuracy.as_ref().map_or("not measured yet".into(), Accuracy::to_string)))
    }

    /// From the end of the warm-up on, for a run that has come this far.
    pub fn curve(&self, step: usize, generated_tokens: usize) -> Vec<Point> {
        let first = self.after_warmup.as_ref().and_then(|accuracy| accuracy.at(0, 0));
        let last = self.r#final.as_ref().and_then(|accuracy| accuracy.at(step, generated_tokens));
        first.into_iter().chain(self.during.iter().copied()).chain(last).collect()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Accuracy {
    /// None if `n` is 0.
    pub accuracy: Option<f64>,
    /// Scored problems.
    pub n: usize,
    /// Problems that were too long for the model, or whose attempt could not be scored.
    pub unscored: usize,
    pub by_kind: BTreeMap<String, f64>,
    /// The first problem, whatever came of it.
    pub example: Option<Example>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Example {
    pub question: String,
    pub answer: String,
    pub reason: String,
}

pub fn evaluate<D: Domain>(rollout: &Rollout<D>, policy: &Policy, size: usize) -> Result<Accuracy> {
    let (config, ranks, mut example) = (rollout.config, rollout.ranks, None);
    let fitted =
        rollout.domain.heldout(size)?.into_iter().map(|question| rollout.fit(question)).collect::<Result<Vec<_>>>()?;
    let key = Key::new(config.seed, Phase::Heldout, 0);
    let questions: Vec<_> =
        fitted.iter().enumerate().filter_map(|(index, posed)| Some((posed.as_ref()?, key.at(index)))).collect();
    let once = Draws { count: 1, temperature: config.eval.temperature, trained_next: false };
    let mut outcomes: BTreeMap<String, Vec<f64>> = BTreeMap::new();
    for batch in questions.chunks(BATCH * ranks.size) {
        ranks.check_interrupt()?;
        let all = ranks.concatenate(rollout.attempt(policy, ranks.share(batch), once)?)?;
        for ((posed, _), attempts) in batch.iter().zip(all) {
            outcomes.entry(posed.question.kind.clone()).or_default().extend(attempts.group.success_rate());
            example.get_or_insert_with(|| Example {
                question: posed.question.text().into(),
                answer: attempts.texts[0].clone(),
                reason: attempts.grades[0].reason.clone(),
            });
        }
    }
    let n = outcomes.values().flatten().count();
    Ok(Accuracy {
        accuracy: mean(outcomes.values().flatten().copied()),
        n,
        unscored: size - n,
        by_kind: outcomes.into_iter().filter_map(|(kind, scores)| Some((kind, mean(scores)?))).collect(),
        example,
    })
}
