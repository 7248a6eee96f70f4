//! One step of STRETCH. docs/method.md lists where it departs from the paper.

use super::{
    collection::{BothTurns, Collection, both_turns},
    proposals::Proposer,
    reward::{reward_questions, shuffle_rewards},
    round::Round,
    state::State,
    turn::Turn,
};
use crate::{
    config::{Stretch, Turns},
    rollout::{Rollout, attempts::Attempts, examples::Solution, group::Group, meter::Measured},
    support::{
        keys::{Key, Phase},
        stage::Stage,
    },
    train::{
        metrics::{BaseModelMetrics, LearnerMetrics, Metrics, ReplayMetrics, SolutionMetrics},
        schedule::context_indices,
        transcript::{Line, Role},
        update::{Rollouts, Update, grpo, imitate},
    },
};
use anyhow::Result;
use std::{collections::HashSet, mem, sync::Arc};
use stretch_domains::Domain;
use stretch_model::Policy;

pub fn step(rollout: &Rollout, domain: &dyn Domain, state: &mut State) -> Result<(Metrics, Vec<Line>)> {
    let Rollout { ranks, meter, .. } = rollout;
    let proposer = &Proposer::new(rollout, domain);
    let step = Step::next(proposer, state)?;
    let number = step.number;
    let mut measured = Measured::default();
    let base_models = meter.measure(ranks, &mut measured, || step.find_base_models(state))?;

    let TrainedTurns { scaffolder, learner, skipped_contexts } = if step.settings.turns == Turns::Together {
        let (turns, of_sampling) = step.sampled_turns(state)?;
        measured += of_sampling;
        meter.measure(ranks, &mut measured, || step.train_both(state, turns))?
    } else {
        meter.measure(ranks, &mut measured, || step.serial_turns(state))?
    };
    let mut taught = vec![&learner.turn];
    taught.extend(step.settings.train_on_probes.then_some(&scaffolder.turn));
    let solutions = meter.measure(ranks, &mut measured, || step.learn_solutions(state, &taught))?;
    let replay =
        meter.measure(ranks, &mut measured, || step.replay(state, &scaffolder.valid_groups(), &learner.groups))?;

    // Where the Scaffolder takes no turn, its figures are those of the questions that the Learner got.
    let questions = if scaffolder.turn.is_empty() { &learner.turn } else { &scaffolder.turn };
    let level = state.players().curriculum.level();
    let metrics = Metrics {
        base_models,
        scaffolder: Some(questions.metrics(&scaffolder.groups, scaffolder.update)),
        solutions: Some(solutions),
        replay: Some(replay),
        level: Some(level),
        ..Metrics::new(number, learner.learner_metrics(&taught), measured, step.rate, skipped_contexts)
    };
    for turn in [&scaffolder.turn, &learner.turn] {
        state.progress.curriculum.history.add(turn, step.settings.contexts_per_step);
        state.progress.curriculum.needs.observe(turn, &proposer.kinds, domain.has_given_contexts());
    }
    state.progress.curriculum.hints.observe(&scaffolder.turn);
    state.progress.curriculum.grow_if_easy(step.settings, metrics.mean_p(), level, domain.top_level());

    let mut lines = scaffolder.turn.transcript(number, Role::Scaffolder);
    lines.extend(learner.turn.transcript(number, Role::Learner));
    Ok((metrics, lines))
}

struct Step<'a> {
    rollout: &'a Rollout<'a>,
    proposer: &'a Proposer<'a>,
    settings: &'a Stretch,
    /// From 1.
    number: usize,
    /// The Learner's.
    rate: f64,
    /// If weights from before an earlier step sampled this one.
    earlier_round: Option<Arc<Round>>,
    /// The Learner that the Scaffolder's turn probes, if those attempts may be trained on after its weights have moved.
    probed_learner: Option<Policy>,
}

struct TrainedTurns {
    scaffolder: TrainedTurn,
    learner: TrainedTurn,
    skipped_contexts: usize,
}

/// A turn, and what its role learned from it.
struct TrainedTurn {
    turn: Turn,
    groups: Vec<Group>,
    update: Update,
}

impl TrainedTurn {
    /// The Scaffolder's groups without the rewards of invalid texts, which a shuffle may have made positive.
    fn valid_groups(&self) -> Vec<Group> {
        let mut groups = self.groups.clone();
        let rewards = groups.iter_mut().flat_map(|group| &mut group.rewards);
        for (reward, question) in rewards.zip(self.turn.questions()) {
            *reward = reward.filter(|_| question.is_valid() == Some(true));
        }
        groups
    }

    /// `taught` is the turns whose attempts the Learner may train on.
    fn learner_metrics(&self, taught: &[&Turn]) -> LearnerMetrics {
        let answers: Vec<&Attempts> = taught.iter().flat_map(|turn| turn.answers()).collect();
        let mut metrics = LearnerMetrics::new(&answers, &self.groups, self.update);
        let own_attempts = self.turn.questions().flat_map(|question| &question.attempts);
        metrics.doubtful =
            Some(own_attempts.flat_map(|attempts| &attempts.grades).filter(|grade| grade.doubtful).count());
        metrics.bare_contexts = Some(self.turn.questions().filter(|question| question.is_bare).count());
        metrics
    }
}

impl<'a> Step<'a> {
    fn next(proposer: &'a Proposer, state: &State) -> Result<Self> {
        let rollout = proposer.rollout;
        let settings = &rollout.config.stretch;
        let earlier_round = state.earlier_round();
        let needs_copy = earlier_round.is_none() && settings.has_stale_attempts();
        Ok(Self {
            rollout,
            proposer,
            settings,
            number: state.progress.step + 1,
            rate: state.rate(rollout.config),
            earlier_round,
            probed_learner: needs_copy.then(|| state.policy.snapshot()).transpose()?,
        })
    }

    /// A round's first step does that for all of them.
    fn find_base_models(&self, state: &mut State) -> Result<Option<BaseModelMetrics>> {
        let Proposer { rollout, domain, .. } = self.proposer;
        let Some(modeller) = domain.modeller().filter(|_| self.earlier_round.is_none()) else { return Ok(None) };
        let of_step = |step| context_indices(rollout.config, domain.epoch_size(), step);
        let mut seen = HashSet::new();
        let contexts: Vec<_> = state.round_steps().flat_map(of_step).filter(|context| seen.insert(*context)).collect();
        state.progress.base_models.complete(rollout, modeller, &state.policy, &contexts, self.number).map(Some)
    }

    /// As in the paper: the Learner's questions come from the Scaffolder after its update.
    fn serial_turns(&self, state: &mut State) -> Result<TrainedTurns> {
        let progress = &state.progress;
        let collection = Collection::new(self.proposer, &progress.curriculum, &progress.base_models, self.number)?;
        let turn = collection.scaffolder_turn(state.players())?;
        let scaffolder = self.train_scaffolder(state, turn)?;
        let turn = collection.learner_turn(state.players())?;
        let learner = self.train_learner(state, turn, &scaffolder)?;
        Ok(TrainedTurns { scaffolder, learner, skipped_contexts: collection.skipped_contexts() })
    }

    fn sampled_turns(&self, state: &mut State) -> Result<(BothTurns, Measured)> {
        let mut ahead = mem::take(&mut state.turns_ahead);
        let sample = || both_turns(self.proposer, state.players(), &state.progress.base_models, state.round_steps());
        let next = ahead.next(self.rollout, state.steps_done_in_round(), sample);
        state.turns_ahead = ahead;
        next
    }

    fn train_both(&self, state: &mut State, turns: BothTurns) -> Result<TrainedTurns> {
        let scaffolder = self.train_scaffolder(state, turns.scaffolder)?;
        let learner = self.train_learner(state, turns.learner, &scaffolder)?;
        Ok(TrainedTurns { scaffolder, learner, skipped_contexts: turns.skipped_contexts })
    }

    fn train_scaffolder(&self, state: &mut State, mut turn: Turn) -> Result<TrainedTurn> {
        let Self { rollout, settings, .. } = *self;
        reward_questions(&mut turn, settings);
        if settings.shuffle_rewards {
            shuffle_rewards(&mut turn, self.key(Phase::Shuffle));
        }
        let groups = if settings.trains_scaffolder() { turn.question_groups() } else { Vec::new() };
        let Rollout { config, ranks, meter, .. } = rollout;
        let rate = self.rate * config.optim.scaffolder_lr_scale;
        let _stage = Stage::begin("the Scaffolder's update");
        let sampled_by = self.earlier_round.as_deref().map(Round::scaffolder_policy);
        let batch = [Rollouts { groups: groups.clone(), sampled_by }];
        let trainee = state.scaffolder_for_grpo(config.optim.scaffolder_entropy);
        let update = meter.update.time(|| grpo(config, ranks, trainee, &batch, rate))?;
        Ok(TrainedTurn { turn, groups, update })
    }

    fn train_learner(&self, state: &mut State, mut turn: Turn, scaffolder: &TrainedTurn) -> Result<TrainedTurn> {
        let Self { rollout, settings, .. } = *self;
        // Nothing trains on these rewards. They are for the metrics and the transcript.
        reward_questions(&mut turn, settings);

        let kept_groups = |turn: &Turn| turn.answers().filter_map(|attempts| attempts.kept_group(settings)).collect();
        let earlier = match &self.earlier_round {
            Some(round) => Some(&round.learner),
            None => self.probed_learner.as_ref().filter(|_| scaffolder.update.updated),
        };
        let sampled_by = earlier.filter(|_| settings.turns == Turns::Together);
        let mut batch = vec![Rollouts { groups: kept_groups(&turn), sampled_by }];
        if settings.train_on_probes {
            batch.push(Rollouts { groups: kept_groups(&scaffolder.turn), sampled_by: earlier });
        }

        let Rollout { config, ranks, meter, .. } = rollout;
        let _stage = Stage::begin("the Learner's update");
        let update = meter.update.time(|| grpo(config, ranks, state.learner_for_grpo(), &batch, self.rate))?;
        let groups = batch.into_iter().flat_map(|rollouts| rollouts.groups).collect();
        Ok(TrainedTurn { turn, groups, update })
    }

    /// One supervised step on the authors' solutions to the questions at which every attempt failed.
    fn learn_solutions(&self, state: &mut State, turns: &[&Turn]) -> Result<SolutionMetrics> {
        let Rollout { config, ranks, meter, .. } = self.rollout;
        let examples: Vec<_> = turns.iter().flat_map(|turn| turn.solutions()).map(Solution::example).collect();
        let questions = examples.len();
        let _stage = Stage::begin("authors' solutions");
        let size = config.optim.step_size(self.rate * config.curriculum.solutions);
        let update = meter.update.time(|| imitate(ranks, state.learner_for_sft(), examples, size))?;
        Ok(SolutionMetrics { questions, tokens: update.trained_tokens, loss: update.loss })
    }

    /// Adds the step's good questions and correct answers to the buffer, and makes a pass over it if one is due.
    fn replay(&self, state: &mut State, questions: &[Group], answers: &[Group]) -> Result<ReplayMetrics> {
        let Rollout { config, ranks, meter, .. } = self.rollout;
        if config.replay.lambda == 0.0 {
            return Ok(state.progress.buffer.metrics());
        }
        meter.update.time(|| {
            state.progress.buffer.add(questions, answers, config);
            if !self.number.is_multiple_of(config.replay.every) {
                return Ok(state.progress.buffer.metrics());
            }
            let _stage = Stage::begin("replay");
            state.replay(config, ranks, self.rate, self.key(Phase::Replay))
        })
    }

    fn key(&self, phase: Phase) -> Key {
        Key::new(self.rollout.config.seed, phase, self.number)
    }
}
