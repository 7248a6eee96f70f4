//! One step of STRETCH. docs/method.md lists where it departs from the paper.

use crate::{
    config::Scaffolder,
    keys::{Key, Phase},
    metrics::{LearnerMetrics, Metrics, ScaffolderMetrics},
    rollout::{Rollout, Seat},
    schedule::{context_indices, rate_share},
    state::State,
    transcript::{self, Line},
    turn::Turn,
};
use anyhow::Result;
use stretch_domains::Domain;
use stretch_model::Policy;

pub fn step<D: Domain>(rollout: &Rollout<D>, state: &mut State) -> Result<(Metrics, Vec<Line>)> {
    let (config, meter, step) = (rollout.config, &rollout.meter, state.progress.step + 1);
    let (settings, trains_scaffolder) = (&config.stretch, config.stretch.scaffolder == Scaffolder::Trained);
    let started = std::time::Instant::now();
    let key = |phase| Key::new(config.seed, phase, step);
    let rate = config.optim.lr * rate_share(config.optim.schedule, config.optim.ramp, step, config.steps);
    let (seats, skipped_contexts) = seats(rollout, step, state.progress.level)?;

    // The Scaffolder's turn. Nothing is updated until the probes are done, so they meet the Learner of the step's start.
    let probed = if trains_scaffolder || settings.train_on_probes { &seats[..] } else { &[] };
    let mut probes = Turn::propose(rollout, scaffolder(rollout, state), probed, key(Phase::Propose))?;
    probes.attempt(rollout, &state.policy, false, key(Phase::Probe))?;
    let questions = if trains_scaffolder { probes.question_groups(settings) } else { vec![] };
    let scaffolder_rate = rate * config.optim.scaffolder_lr_scale;
    let scaffolder_update = meter
        .update
        .time(|| config.grpo(&mut state.policy, &mut state.optimisers.scaffolder, &questions, scaffolder_rate))?;

    // The Learner's turn, on a question from the Scaffolder as it now is.
    let mut lesson = Turn::pose(rollout, scaffolder(rollout, state), &seats, key(Phase::Pose))?;
    lesson.attempt(rollout, &state.policy, true, key(Phase::Solve))?;
    let answers: Vec<_> =
        lesson.answer_groups().chain(probes.answer_groups().filter(|_| settings.train_on_probes)).collect();
    let learner_update = meter
        .update
        .time(|| config.grpo(&mut state.policy, &mut state.optimisers.learner, answers.iter().copied(), rate))?;

    // Golden replay.
    let (buffer, replays) = (&mut state.progress.buffer, config.replay.lambda > 0.0);
    if replays {
        questions.iter().for_each(|group| buffer.questions.keep(group, |reward| reward > 0.0, config.replay.capacity));
        answers.iter().for_each(|group| buffer.answers.keep(group, |reward| reward >= 1.0, config.replay.capacity));
    }
    let replay = match replays && step % config.replay.every == 0 {
        true => meter.update.time(|| {
            buffer.replay(&mut state.policy, &mut state.optimisers.supervised, config, rate, key(Phase::Replay))
        })?,
        false => buffer.metrics(),
    };

    let (seconds, tokens) = meter.take(started);
    let metrics = Metrics {
        step,
        scaffolder: ScaffolderMetrics::new(
            if probed.is_empty() { &lesson } else { &probes },
            &questions,
            settings,
            scaffolder_update,
        ),
        learner: LearnerMetrics::new(&lesson, &answers, learner_update),
        replay,
        seconds,
        tokens_by_rank: vec![tokens],
        lr: rate,
        level: state.progress.level,
        skipped_contexts,
    };
    advance(rollout, state, &metrics);
    Ok((
        metrics,
        [("scaffolder", &probes), ("learner", &lesson)]
            .iter()
            .flat_map(|(name, turn)| transcript::lines(step, name, turn, settings))
            .collect(),
    ))
}

/// Who writes the questions; without anyone they are drawn at random.
fn scaffolder<'a, D>(rollout: &Rollout<D>, state: &'a State) -> Option<&'a Policy> {
    (rollout.config.stretch.scaffolder != Scaffolder::None)
        .then(|| state.frozen_scaffolder.as_ref().unwrap_or(&state.policy))
}

/// The step's contexts that fit the model, and how many did not.
fn seats<D: Domain>(rollout: &Rollout<D>, step: usize, level: usize) -> Result<(Vec<Seat<D>>, usize)> {
    let (config, domain) = (rollout.config, rollout.domain);
    let (indices, mut seats) = (context_indices(config, domain.epoch_size(), step), Vec::new());
    for &index in &indices {
        let context = domain.context(index, level, Key::new(config.seed, Phase::Context, step).at(index).0)?;
        seats.extend(rollout.encode(&domain.scaffolder_prompt(&context))?.map(|prompt| Seat {
            index,
            context,
            prompt,
        }));
    }
    let skipped = indices.len() - seats.len();
    Ok((seats, skipped))
}

fn advance<D: Domain>(rollout: &Rollout<D>, state: &mut State, metrics: &Metrics) {
    let (progress, settings) = (&mut state.progress, &rollout.config.stretch);
    progress.step = metrics.step;
    progress.generated_tokens += metrics.tokens_by_rank.iter().sum::<usize>();
    progress.skipped_contexts += metrics.skipped_contexts;
    progress.flat_steps =
        if metrics.scaffolder.mixed_groups + metrics.learner.mixed_groups == 0 { progress.flat_steps + 1 } else { 0 };
    progress.easy_steps =
        if metrics.scaffolder.p.is_some_and(|p| p > settings.grow_above) { progress.easy_steps + 1 } else { 0 };
    if progress.easy_steps >= settings.grow_after && progress.level < rollout.domain.top_level() {
        (progress.level, progress.easy_steps) = (progress.level + 1, 0);
    }
}
