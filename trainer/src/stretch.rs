//! One step of STRETCH. docs/method.md lists where it departs from the paper.

use crate::{
    config::Scaffolder,
    group::Group,
    keys::{Key, Phase},
    metrics::{LearnerMetrics, Metrics, ReplayMetrics, ScaffolderMetrics},
    play::Play,
    proposals::{Author, Seat},
    rollout::Rollout,
    schedule::context_indices,
    state::State,
    transcript::{self, Line},
};
use anyhow::Result;
use stretch_domains::Domain;

pub fn step<D: Domain>(rollout: &Rollout<D>, state: &mut State) -> Result<(Metrics, Vec<Line>)> {
    let (config, meter, step) = (rollout.config, &rollout.meter, state.progress.step + 1);
    let (settings, trains_scaffolder) = (&config.stretch, config.stretch.scaffolder == Scaffolder::Trained);
    let (ranks, started) = (rollout.ranks, meter.start(rollout.ranks));
    let key = |phase| Key::new(config.seed, phase, step);
    let rate = config.rate_after(state.progress.step, state.progress.generated_tokens);
    let (seats, skipped_contexts) = seats(rollout, step, state.progress.level)?;

    // The Scaffolder's turn. Nothing is updated until the probes are done, so they meet the Learner of a step's start.
    let probed = if trains_scaffolder || settings.train_on_probes { &seats[..] } else { &[] };
    let mut probes = Play::propose(rollout, author(rollout, state), probed, key(Phase::Propose))?.attempt(
        state.past_learners.front().unwrap_or(&state.policy),
        false,
        key(Phase::Probe),
    )?;
    state.remember_learner(settings.snapshot_lag)?;
    state.progress.kind_counts.add_step(probes.kinds());
    probes.reward_questions(settings, &state.progress.kind_counts);
    let questions = if trains_scaffolder { probes.question_groups() } else { vec![] };
    let scaffolder = (state.scaffolder.as_mut().unwrap_or(&mut state.policy), &mut state.optimisers.scaffolder);
    let scaffolder_update =
        meter.update.time(|| config.grpo(ranks, scaffolder, &questions, rate * config.optim.scaffolder_lr_scale))?;

    // The Learner's turn, on a question from the Scaffolder as it now is.
    let mut lesson = Play::pose(rollout, author(rollout, state), &seats, key(Phase::Chance), key(Phase::Pose))?
        .attempt(&state.policy, true, key(Phase::Solve))?;
    lesson.reward_questions(settings, &state.progress.kind_counts);
    let answered: Vec<_> =
        lesson.answer_groups().chain(probes.answer_groups().filter(|_| settings.train_on_probes)).collect();
    let is_kept =
        |group: &&Group| group.success_rate().is_some_and(|p| (settings.keep_p[0]..=settings.keep_p[1]).contains(&p));
    let answers: Vec<_> = answered.iter().copied().filter(is_kept).collect();
    let learner = (&mut state.policy, &mut state.optimisers.learner);
    let learner_update = meter.update.time(|| config.grpo(ranks, learner, answers.iter().copied(), rate))?;

    let replay = meter.update.time(|| replay(rollout, state, &questions, &answers, rate))?;

    let (seconds, tokens_by_rank) = meter.finish(ranks, started)?;
    let metrics = Metrics {
        step,
        scaffolder: ScaffolderMetrics::new(
            if probed.is_empty() { &lesson } else { &probes },
            &questions,
            scaffolder_update,
        ),
        learner: LearnerMetrics::new(&lesson, &answered, &answers, learner_update),
        replay,
        seconds,
        tokens_by_rank,
        lr: rate,
        level: state.progress.level,
        skipped_contexts,
    };
    advance(rollout, state, &metrics);
    Ok((
        metrics,
        [transcript::lines(step, "scaffolder", &probes), transcript::lines(step, "learner", &lesson)].concat(),
    ))
}

fn author<'a, D>(rollout: &'a Rollout<D>, state: &'a State) -> Author<'a> {
    match &rollout.endpoints.scaffolder {
        Some(endpoint) => Author::Endpoint(endpoint, &state.policy),
        None if rollout.config.stretch.scaffolder == Scaffolder::None => Author::Chance,
        None => Author::Policy(state.scaffolder.as_ref().unwrap_or(&state.policy)),
    }
}

/// Adds the step's good questions and correct answers to the buffer, and makes a pass over it if one is due.
fn replay<D>(
    rollout: &Rollout<D>,
    state: &mut State,
    questions: &[Group],
    answers: &[&Group],
    rate: f64,
) -> Result<ReplayMetrics> {
    let (config, step, buffer) = (rollout.config, state.progress.step + 1, &mut state.progress.buffer);
    if config.replay.lambda == 0.0 {
        return Ok(buffer.metrics());
    }
    questions.iter().for_each(|group| buffer.questions.keep(group, |reward| reward > 0.0, config.replay.capacity));
    answers.iter().for_each(|group| buffer.answers.keep(group, |reward| reward >= 1.0, config.replay.capacity));
    if step % config.replay.every != 0 {
        return Ok(buffer.metrics());
    }
    let learner = (&mut state.policy, &mut state.optimisers.supervised);
    let scaffolder = state.scaffolder.as_mut().zip(state.optimisers.scaffolder_replay.as_mut());
    buffer.replay(rollout.ranks, learner, scaffolder, config, rate, Key::new(config.seed, Phase::Replay, step))
}

/// The step's contexts that fit the model, and how many did not.
fn seats<D: Domain>(rollout: &Rollout<D>, step: usize, level: usize) -> Result<(Vec<Seat<D>>, usize)> {
    let (config, domain) = (rollout.config, rollout.domain);
    let (indices, mut seats) = (context_indices(config, domain.epoch_size(), step), Vec::new());
    let level = (config.stretch.grow_after > 0).then_some(level);
    for &index in &indices {
        let context = domain.context(index, level, Key::new(config.seed, Phase::Context, step).at(index).0)?;
        seats.extend(rollout.encode(&rollout.scaffolder_prompt(&context))?.map(|prompt| Seat {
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
    if (1..=progress.easy_steps).contains(&settings.grow_after) && progress.level < rollout.domain.top_level() {
        (progress.level, progress.easy_steps) = (progress.level + 1, 0);
    }
}
