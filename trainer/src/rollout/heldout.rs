//! Accuracy on problems that training never sees, one attempt each.

use super::sampling::{Draws, Rollout};
use crate::{
    config::Config,
    support::{
        keys::{Key, Phase},
        statistics::mean,
    },
};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fmt};
use stretch_domains::Problems;
use stretch_model::Policy;

/// Problems for each rank between two looks at a request to stop.
const BATCH: usize = 256;

/// A run's evaluations so far.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Heldout {
    pub base: Option<Accuracy>,
    pub after_warmup: Option<Accuracy>,
    pub r#final: Option<Accuracy>,
    #[serde(default)]
    pub during: Vec<Point>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub best: Option<Best>,
}

/// The evaluation with the highest score, from the end of the warm-up on. The earliest wins a tie.
#[derive(Clone, Serialize, Deserialize)]
pub struct Best {
    pub step: usize,
    pub score: f64,
    pub accuracy: f64,
    pub chosen_on: String,
    pub note: String,
}

impl Heldout {
    pub fn described(&self) -> [(&'static str, String); 3] {
        let describe = |accuracy: &Option<Accuracy>| match accuracy {
            Some(accuracy) => accuracy.to_string(),
            None => "not measured yet".into(),
        };
        [
            ("base", describe(&self.base)),
            ("after warm-up", describe(&self.after_warmup)),
            ("final", describe(&self.r#final)),
        ]
    }

    /// Whether `point` is the best so far.
    pub fn consider(&mut self, point: &Point) -> bool {
        let is_better = |score: &f64| self.best.as_ref().is_none_or(|best| *score > best.score);
        let Some(score) = point.score.filter(is_better) else { return false };
        self.best = Some(Best {
            step: point.step,
            score,
            accuracy: point.accuracy,
            chosen_on: "validation".into(),
            note: "The run's held-out problems chose this step, which makes them validation data. \
                Its figures there are optimistic: report it on other problems."
                .into(),
        });
        true
    }

    /// From the end of the warm-up on, for a run that has come this far.
    pub fn curve(&self, step: usize, generated_tokens: usize) -> Vec<Point> {
        let first = self.after_warmup.as_ref().and_then(|accuracy| accuracy.at(0, 0));
        let last = self.r#final.as_ref().and_then(|accuracy| accuracy.at(step, generated_tokens));
        first.into_iter().chain(self.during.iter().copied()).chain(last).collect()
    }
}

/// Of the learning curve.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Point {
    pub step: usize,
    pub generated_tokens: usize,
    pub accuracy: f64,
    /// The mean reward.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub score: Option<f64>,
    pub n: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Accuracy {
    /// None if `n` is 0.
    pub accuracy: Option<f64>,
    /// The mean reward.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub score: Option<f64>,
    /// Scored problems.
    pub n: usize,
    /// Problems that were too long for the model, or whose attempt could not be scored.
    pub unscored: usize,
    pub by_kind: BTreeMap<String, f64>,
    /// A character for each problem: 1 solved, 0 not, - unscored.
    #[serde(default)]
    pub outcomes: String,
    /// The first problem, whatever came of it.
    pub example: Option<Example>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Example {
    pub question: String,
    pub answer: String,
    pub reason: String,
}

impl Accuracy {
    pub fn outcome(&self, problem: usize) -> Option<f64> {
        char::from(*self.outcomes.as_bytes().get(problem)?).to_digit(2).map(f64::from)
    }

    pub fn at(&self, step: usize, generated_tokens: usize) -> Option<Point> {
        Some(Point { step, generated_tokens, accuracy: self.accuracy?, score: self.score, n: self.n })
    }
}

impl fmt::Display for Accuracy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.accuracy {
            Some(share) => write!(f, "{:.1}% of {}", 100.0 * share, self.n)?,
            None => write!(f, "not measured")?,
        }
        if let Some(score) = self.score.filter(|score| self.accuracy.is_some_and(|share| (share - score).abs() > 1e-9))
        {
            write!(f, ", mean reward {score:.3}")?;
        }
        if self.unscored > 0 {
            write!(f, ", {} unscored", self.unscored)?;
        }
        Ok(())
    }
}

/// Of the attempts at a held-out problem. `stretch eval` takes the same, and so gives a run's own score.
pub fn key(config: &Config, problem: usize) -> Key {
    Key::new(config.seed, Phase::Heldout, 0).at(problem)
}

pub fn one_draw(rollout: &Rollout, steps_done: usize) -> Draws {
    let eval = &rollout.config.eval;
    Draws { temperature: eval.temperature, cut: eval.cut(), steps_done, ..rollout.draws(1) }
}

pub fn evaluate(
    rollout: &Rollout,
    problems: &dyn Problems,
    policy: &Policy,
    size: usize,
    steps_done: usize,
) -> Result<Accuracy> {
    let Rollout { config, ranks, .. } = rollout;
    let mut questions = Vec::new();
    let mut indices = Vec::new();
    for (index, question) in problems.heldout(size)?.into_iter().enumerate() {
        if let Some(encoded) = rollout.encode_question(question)? {
            questions.push((encoded, key(config, index)));
            indices.push(index);
        }
    }
    let questions: Vec<_> = questions.iter().map(|(encoded, key)| (encoded, *key)).collect();

    let once = one_draw(rollout, steps_done);
    let mut scores_by_kind: BTreeMap<String, Vec<f64>> = BTreeMap::new();
    let mut example = None;
    let mut scores = Vec::new();
    let mut rewards = Vec::new();
    for batch in questions.chunks(BATCH * ranks.size) {
        rollout.check_stop()?;
        let own = rollout.attempt(policy, ranks.share(batch), once)?;
        for ((encoded, _), attempts) in batch.iter().zip(ranks.concatenate(own)?) {
            let question = &encoded.question;
            scores_by_kind.entry(question.kind.clone()).or_default().extend(attempts.successes.rate());
            scores.push(attempts.successes.rate());
            rewards.extend(attempts.grades[0].score);
            example.get_or_insert_with(|| Example {
                question: question.text().into(),
                answer: attempts.texts[0].clone(),
                reason: attempts.grades[0].reason.clone(),
            });
        }
    }

    let mut outcomes = vec!['-'; size];
    for (index, score) in indices.into_iter().zip(scores) {
        outcomes[index] = score.map_or('-', |score| if score > 0.0 { '1' } else { '0' });
    }
    let n = scores_by_kind.values().flatten().count();
    Ok(Accuracy {
        accuracy: mean(scores_by_kind.values().flatten().copied()),
        score: mean(rewards),
        n,
        unscored: size - n,
        by_kind: scores_by_kind.into_iter().filter_map(|(kind, scores)| Some((kind, mean(scores)?))).collect(),
        outcomes: outcomes.into_iter().collect(),
        example,
    })
}
