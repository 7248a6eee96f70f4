//! Plain GRPO: sample a group for each of a step's rows, and update on their rewards.

use super::{
    metrics::{LearnerMetrics, Metrics},
    schedule::context_indices,
    transcript::Line,
    update::{Rollouts, Trainee, grpo},
};
use crate::{
    rollout::{Draws, EncodedQuestion, Rollout, attempts::Attempts, meter::Measured},
    support::{
        keys::{Key, Phase},
        stage::Stage,
    },
};
use anyhow::Result;
use std::ops::RangeInclusive;
use stretch_domains::Question;
use stretch_model::{Policy, Retain};

/// The rows of an epoch.
pub struct Rows<'a> {
    pub count: usize,
    /// It takes the row's place, and a seed for what its environment draws.
    pub question_at: &'a dyn Fn(usize, u64) -> Result<Question>,
}

/// One step's rows, with the graded attempts at each.
pub struct Batch {
    step: usize,
    /// Those that fit the model, by their place.
    fitting: Vec<(usize, EncodedQuestion)>,
    skipped: usize,
    attempts: Vec<Attempts>,
}

/// A batch for each of `steps`, from one pass.
pub fn sample(rollout: &Rollout, rows: Rows, policy: &Policy, steps: RangeInclusive<usize>) -> Result<Vec<Batch>> {
    let Rollout { config, ranks, .. } = rollout;
    let key = |step, row| Key::new(config.seed, Phase::Solve, step).at(row);
    let mut batches = Vec::new();
    for step in steps.clone() {
        let drawn = context_indices(config, rows.count, step);
        let mut fitting = Vec::new();
        for &row in &drawn {
            let question = (rows.question_at)(row, key(step, row).0)?;
            fitting.extend(rollout.encode_question(question)?.map(|asked| (row, asked)));
        }
        batches.push(Batch { step, skipped: drawn.len() - fitting.len(), fitting, attempts: Vec::new() });
    }

    let mut own = Vec::new();
    for Batch { step, fitting, .. } in &batches {
        own.push(Vec::from_iter(ranks.share(fitting).iter().map(|(row, asked)| (asked, key(*step, *row).at(0)))));
    }
    let draws = Draws { steps_done: steps.start() - 1, retain: Retain::Activations, ..rollout.draws(config.stretch.m) };
    let _stage = Stage::begin("attempts");
    let attempts = rollout.attempt_for_steps(policy, &own, draws)?;
    for (batch, own) in batches.iter_mut().zip(attempts) {
        batch.attempts = ranks.concatenate(own)?;
    }
    Ok(batches)
}

/// `measured` is of the batch's sampling. `sampled_by` is `None` if the trainee's present weights did that.
pub fn learn(
    rollout: &Rollout,
    (batch, mut measured): (Batch, Measured),
    trainee: Trainee,
    sampled_by: Option<&Policy>,
    rate: f64,
) -> Result<(Metrics, Vec<Line>)> {
    let Rollout { config, ranks, meter, .. } = rollout;
    let Batch { step, fitting, skipped, attempts } = batch;
    let _stage = Stage::begin("the update");
    let groups = attempts.iter().filter_map(|attempts| attempts.kept_group(&config.stretch)).collect();
    let batch = [Rollouts { groups, sampled_by }];
    let descend = || meter.update.time(|| grpo(config, ranks, trainee, &batch, rate));
    let update = meter.measure(ranks, &mut measured, descend)?;

    let mut learner = LearnerMetrics::new(&Vec::from_iter(&attempts), &batch[0].groups, update);
    learner.success_rates =
        learner.solved.map(|_| attempts.iter().filter_map(|attempts| attempts.successes.rate()).collect());
    let metrics = Metrics::new(step, learner, measured, rate, skipped);

    let mut lines = Vec::new();
    for ((row, asked), attempts) in fitting.iter().zip(&attempts) {
        let kind = Some(asked.question.kind.clone());
        let as_read = |attempt: usize| Some([asked.question.text(), &attempts.observations[attempt]].concat());
        let prompt = Line { step, context: *row, kind, question: as_read(0), ..Line::default() };
        let mut group = prompt.with_attempts(Some(attempts));
        for (attempt, line) in group[1..].iter_mut().enumerate() {
            line.question = as_read(attempt).filter(|_| !attempts.group.own_prompts.is_empty());
            line.solved = line.solved.filter(|_| metrics.learner.solved.is_some());
        }
        lines.extend(group);
    }
    Ok((metrics, lines))
}
