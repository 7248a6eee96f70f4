//! One step of plain GRPO: sample a group for each of the step's rows, and update on their rewards.

use super::{
    metrics::{LearnerMetrics, Metrics},
    schedule::{context_indices, rate_after},
    transcript::Line,
    update::{Rollouts, Trainee, grpo},
};
use crate::{
    rollout::{Draws, Rollout},
    support::{
        keys::{Key, Phase},
        stage::Stage,
    },
};
use anyhow::Result;
use stretch_domains::Question;
use stretch_model::Retain;

/// The rows of an epoch.
pub struct Rows<'a> {
    pub count: usize,
    /// It takes the row's place, and a seed for what its environment draws.
    pub question_at: &'a dyn Fn(usize, u64) -> Result<Question>,
}

/// The run has taken `steps_done` steps so far, and generated `tokens_done` tokens.
pub fn step(
    rollout: &Rollout,
    rows: Rows,
    trainee: Trainee,
    steps_done: usize,
    tokens_done: usize,
) -> Result<(Metrics, Vec<Line>)> {
    let Rollout { config, ranks, meter, .. } = rollout;
    let started = meter.start(ranks);
    let step = steps_done + 1;
    let _stage = Stage::begin(format!("step {step}"));

    let drawn = context_indices(config, rows.count, step);
    let key = Key::new(config.seed, Phase::Solve, step);
    let mut fitting = Vec::new();
    for &row in &drawn {
        fitting.extend(rollout.encode_question((rows.question_at)(row, key.at(row).0)?)?.map(|asked| (row, asked)));
    }

    let own: Vec<_> = ranks.share(&fitting).iter().map(|(row, asked)| (asked, key.at(*row).at(0))).collect();
    let draws = Draws { steps_done, retain: Retain::Activations, ..rollout.draws(config.stretch.m) };
    let sampling = Stage::begin("attempts");
    let attempts = ranks.concatenate(rollout.attempt(trainee.policy, &own, draws)?)?;
    drop(sampling);

    let _stage = Stage::begin("the update");
    let groups = attempts.iter().filter_map(|attempts| attempts.kept_group(&config.stretch)).collect();
    let batch = [Rollouts::on_policy(groups)];
    let rate = rate_after(config, steps_done, tokens_done);
    let update = meter.update.time(|| grpo(config, ranks, trainee, &batch, rate))?;

    let mut learner = LearnerMetrics::new(&Vec::from_iter(&attempts), &batch[0].groups, update);
    learner.success_rates =
        learner.solved.map(|_| attempts.iter().filter_map(|attempts| attempts.successes.rate()).collect());
    let metrics = Metrics::new(step, learner, meter.finish(ranks, started)?, rate, drawn.len() - fitting.len());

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
