//! Golden replay: a supervised pass over good questions and correct answers, which keeps both formats intact.

use crate::{
    config::Config,
    group::{Group, mean},
    keys::Key,
    metrics::ReplayMetrics,
    ranks::Ranks,
    update::{Trainee, descend},
};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::{collections::VecDeque, ops::Range};
use stretch_model::{Dropout, Example, Loss};

/// A prompt, a reply, and the runs of that which the other side of a dialogue wrote.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Entry(Vec<u32>, Vec<u32>, #[serde(default)] Vec<Range<usize>>);

/// The newest distinct entries of one role, oldest first.
#[derive(Default, Serialize, Deserialize)]
pub struct Golden(VecDeque<Entry>);

impl Golden {
    /// Keeps the replies that ended by themselves and whose reward is good.
    pub fn keep(&mut self, group: &Group, good: impl Fn(f64) -> bool, capacity: usize) {
        for (trace, _) in
            group.traces.iter().zip(&group.rewards).filter(|(trace, reward)| trace.stopped && reward.is_some_and(&good))
        {
            let entry = Entry(group.prompt.clone(), trace.ids.clone(), trace.given.clone());
            if !self.0.contains(&entry) {
                self.0.push_back(entry);
            }
        }
        self.0.drain(..self.0.len().saturating_sub(capacity));
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Buffer {
    pub questions: Golden,
    pub answers: Golden,
}

impl Buffer {
    pub fn metrics(&self) -> ReplayMetrics {
        ReplayMetrics { questions: self.questions.0.len(), answers: self.answers.0.len(), steps: 0, loss: None }
    }

    /// Over both roles' entries, or with an adapter for each role over its own.
    pub fn replay(
        &self,
        ranks: &Ranks,
        learner: Trainee,
        scaffolder: Option<Trainee>,
        config: &Config,
        rate: f64,
        key: Key,
    ) -> Result<ReplayMetrics> {
        let (questions, answers) = (self.questions.0.iter(), self.answers.0.iter());
        let losses = match scaffolder {
            None => pass(ranks, questions.chain(answers), learner, config, rate, key)?,
            Some(scaffolder) => [
                pass(ranks, questions, scaffolder, config, rate, key)?,
                pass(ranks, answers, learner, config, rate, key)?,
            ]
            .concat(),
        };
        Ok(ReplayMetrics { steps: losses.len(), loss: mean(losses), ..self.metrics() })
    }
}

/// The loss of each step taken.
fn pass<'a>(
    ranks: &Ranks,
    entries: impl Iterator<Item = &'a Entry>,
    (policy, optimiser): Trainee,
    config: &Config,
    rate: f64,
    key: Key,
) -> Result<Vec<f64>> {
    let mut examples: Vec<Example> =
        entries.cloned().map(|Entry(prompt, ids, given)| Example::supervised_except(prompt, ids, given)).collect();
    key.shuffle(&mut examples);
    let mut losses = Vec::new();
    for (index, batch) in examples.chunks(config.replay.batch).enumerate() {
        let dropout =
            (config.lora.dropout > 0.0).then(|| Dropout { rate: config.lora.dropout as f32, key: key.at(index).0 });
        let update = descend(
            ranks,
            (policy, optimiser),
            ranks.deal(batch.into()),
            &Loss { dropout, ..Loss::SUPERVISED },
            config.step_size(rate * config.replay.lambda),
        )?;
        losses.extend(update.loss.filter(|_| update.updated));
    }
    Ok(losses)
}

#[cfg(test)]
mod tests {
    use super::*;
    use stretch_model::Trace;

    #[test]
    fn the_buffer_holds_the_newest_distinct_good_replies_with_their_end_token() {
        let replies = [(1, true, Some(1.0)), (2, true, Some(1.0)), (3, true, Some(1.0)), (2, true, Some(1.0))];
        let all = replies.into_iter().chain([(4, false, Some(1.0)), (5, true, Some(0.0)), (6, true, None)]);
        let (traces, rewards) =
            all.map(|(id, stopped, reward)| (Trace { ids: vec![id, 0], stopped, ..Trace::default() }, reward)).unzip();
        let mut golden = Golden::default();
        golden.keep(&Group { rank: 0, prompt: vec![9], traces, rewards }, |reward| reward >= 1.0, 2);
        assert_eq!(golden.0, [2, 3].map(|id| Entry(vec![9], vec![id, 0], vec![])));
    }
}
