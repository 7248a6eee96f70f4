//! Golden replay: a supervised pass over good questions and correct answers, which keeps both formats intact.

use crate::{
    config::Config,
    ranks::Ranks,
    rollout::group::Group,
    support::{keys::Key, statistics::mean},
    train::{
        metrics::ReplayMetrics,
        update::{Trainee, descend},
    },
};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::{collections::VecDeque, ops::Range};
use stretch_model::{Dropout, Example, Loss};

/// A prompt, a reply, and the runs of that which the other side of a dialogue wrote. Checkpoints hold it as an array.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Entry(Vec<u32>, Vec<u32>, #[serde(default)] Vec<Range<usize>>);

/// The newest distinct entries of one role, oldest first.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Golden(VecDeque<Entry>);

impl Golden {
    /// Keeps the replies that ended by themselves and whose reward is good.
    fn keep(&mut self, group: &Group, is_good: impl Fn(f64) -> bool, capacity: usize) {
        for (trace, reward) in group.traces.iter().zip(&group.rewards) {
            if !trace.stopped || !reward.is_some_and(&is_good) {
                continue;
            }
            let entry = Entry(group.prompt.clone(), trace.ids.clone(), trace.given.clone());
            if !self.0.contains(&entry) {
                self.0.push_back(entry);
            }
        }
        let excess = self.0.len().saturating_sub(capacity);
        self.0.drain(..excess);
    }

    fn examples(&self) -> Vec<Example> {
        self.0.iter().cloned().map(|Entry(prompt, ids, given)| Example::supervised_except(prompt, ids, given)).collect()
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Buffer {
    questions: Golden,
    answers: Golden,
}

/// Who learns from a pass.
pub enum Trainees<'a> {
    Shared(Trainee<'a>),
    /// Each from its own role's entries.
    Separate {
        scaffolder: Trainee<'a>,
        learner: Trainee<'a>,
    },
}

impl Buffer {
    pub fn add(&mut self, questions: &[Group], answers: &[Group], config: &Config) {
        let capacity = config.replay.capacity;
        for group in questions {
            self.questions.keep(group, |reward| reward > 0.0, capacity);
        }
        for group in answers {
            self.answers.keep(group, |reward| reward >= config.reward.threshold(), capacity);
        }
    }

    /// Of a step without a pass.
    pub fn metrics(&self) -> ReplayMetrics {
        ReplayMetrics { questions: self.questions.0.len(), answers: self.answers.0.len(), steps: 0, loss: None }
    }

    /// `rate` is the Learner's.
    pub fn replay(
        &self,
        config: &Config,
        ranks: &Ranks,
        trainees: Trainees,
        rate: f64,
        key: Key,
    ) -> Result<ReplayMetrics> {
        let mut losses = Vec::new();
        for (trainee, examples) in self.passes(trainees) {
            losses.extend(pass(config, ranks, trainee, examples, rate, key)?);
        }
        Ok(ReplayMetrics { steps: losses.len(), loss: mean(losses), ..self.metrics() })
    }

    fn passes<'a>(&self, trainees: Trainees<'a>) -> Vec<(Trainee<'a>, Vec<Example>)> {
        let questions = self.questions.examples();
        let answers = self.answers.examples();
        match trainees {
            Trainees::Shared(both) => vec![(both, questions.into_iter().chain(answers).collect())],
            Trainees::Separate { scaffolder, learner } => vec![(scaffolder, questions), (learner, answers)],
        }
    }
}

/// The loss of each step taken.
fn pass(
    config: &Config,
    ranks: &Ranks,
    mut trainee: Trainee,
    mut examples: Vec<Example>,
    rate: f64,
    key: Key,
) -> Result<Vec<f64>> {
    let size = config.optim.step_size(rate * config.replay.lambda);
    key.shuffle(&mut examples);
    let mut losses = Vec::new();
    for (index, batch) in examples.chunks(config.replay.batch).enumerate() {
        let dropout = Dropout { rate: config.lora.dropout as f32, key: key.at(index).0 };
        let loss = Loss { dropout: (config.lora.dropout > 0.0).then_some(dropout), ..Loss::SUPERVISED };
        let update = descend(ranks, &mut trainee, ranks.deal(batch.into()), &loss, size)?;
        if update.updated {
            losses.extend(update.loss);
        }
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
        golden.keep(
            &Group { rank: 0, prompt: vec![9], own_prompts: Vec::new(), traces, rewards },
            |reward| reward >= 1.0,
            2,
        );
        assert_eq!(golden.0, [2, 3].map(|id| Entry(vec![9], vec![id, 0], vec![])));
    }
}
