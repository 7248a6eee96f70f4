//! One step of STRETCH. docs/method.md lists where it departs from the paper.

use super::{
    candidates::Search,
    contexts::Contexts,
    proposals::{Author, EncodedContext, Order, Proposer},
    questions::Questions,
    reward::{reward_questions, shuffle_rewards},
    state::State,
    turn::Turn,
};
use crate::{
    config::{Asking, Scaffolder, Stretch, Turns},
    rollout::{Draws, EncodedQuestion, Rollout, attempts::Attempts, examples::Solution, group::Group},
    support::{
        keys::{Key, Phase},
        stage::Stage,
    },
    train::{
        metrics::{LearnerMetrics, Metrics, ReplayMetrics, SolutionMetrics},
        schedule::{context_indices, rate_after},
        transcript::{Line, Role},
        update::{Rollouts, Update, grpo, imitate},
    },
};
use anyhow::Result;
use stretch_domains::Domain;
use stretch_model::{Policy, Retain};

pub fn step(rollout: &Rollout, domain: &dyn Domain, state: &mut State) -> Result<(Metrics, Vec<Line>)> {
    let started = rollout.meter.start(rollout.ranks);
    let number = state.progress.step + 1;
    let _stage = Stage::begin(format!("step {number}"));
    let proposer = &Proposer::new(rollout, domain);
    let indices = context_indices(rollout.config, domain.epoch_size(), number);
    let complete = |modeller| state.progress.base_models.complete(rollout, modeller, &state.policy, &indices, number);
    let base_models = domain.modeller().map(complete).transpose()?;
    let step = Step::next(proposer, state, &indices)?;

    let (scaffolder, learner) = if step.settings.turns == Turns::Together {
        step.both_turns(state)?
    } else {
        let scaffolder = step.scaffolder_turn(state)?;
        let learner = step.learner_turn(state, &scaffolder)?;
        (scaffolder, learner)
    };
    let mut taught = vec![&learner.turn];
    taught.extend(step.settings.train_on_probes.then_some(&scaffolder.turn));
    let solutions = step.learn_solutions(state, &taught)?;
    let replay = step.replay(state, &scaffolder.valid_groups(), &learner.groups)?;

    let measured = rollout.meter.finish(rollout.ranks, started)?;
    // Where the Scaffolder takes no turn, its figures are those of the questions that the Learner got.
    let questions = if scaffolder.turn.is_empty() { &learner.turn } else { &scaffolder.turn };
    let metrics = Metrics {
        base_models,
        scaffolder: Some(questions.metrics(&scaffolder.groups, scaffolder.update)),
        solutions: Some(solutions),
        replay: Some(replay),
        level: Some(state.progress.curriculum.level()),
        ..Metrics::new(number, learner.learner_metrics(&taught), measured, step.rate, step.contexts.skipped)
    };
    for turn in [&scaffolder.turn, &learner.turn] {
        state.progress.curriculum.history.add(turn, step.settings.contexts_per_step);
        state.progress.curriculum.needs.observe(turn, &proposer.kinds, domain.has_given_contexts());
    }
    state.progress.curriculum.hints.observe(&scaffolder.turn);
    state.progress.curriculum.grow_if_easy(step.settings, metrics.mean_p(), domain.top_level());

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
    contexts: Contexts,
    /// With other requests, where the curriculum makes any.
    learners_contexts: Option<Contexts>,
    /// The Learner that the Scaffolder's turn probes, if those attempts may be trained on after its weights have moved.
    probed_learner: Option<Policy>,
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
    fn next(proposer: &'a Proposer, state: &State, indices: &[usize]) -> Result<Self> {
        let rollout = proposer.rollout;
        let config = rollout.config;
        let progress = &state.progress;
        let number = progress.step + 1;
        let draw = |turn| Contexts::draw(proposer, &progress.curriculum, &progress.base_models, indices, number, turn);
        let asks_for_kinds = config.curriculum.ask != Asking::Nothing && !proposer.kinds.is_empty();
        let asks_again = asks_for_kinds && config.stretch.has_scaffolder_turn();
        Ok(Self {
            rollout,
            proposer,
            settings: &config.stretch,
            number,
            rate: rate_after(config, progress.step, progress.generated_tokens),
            contexts: draw(Role::Scaffolder)?,
            learners_contexts: asks_again.then(|| draw(Role::Learner)).transpose()?,
            probed_learner: config.stretch.has_stale_attempts().then(|| state.policy.snapshot()).transpose()?,
        })
    }

    /// n questions for each context, each probed by m attempts and rewarded for its difficulty.
    fn scaffolder_turn(&self, state: &mut State) -> Result<TrainedTurn> {
        let rollout = self.rollout;
        let orders = self.scaffolder_orders();
        let proposals = self.proposer.propose(self.author(state), &orders, self.retained_of_questions())?;
        let questions = Questions { contexts: orders.iter().map(|order| order.encoded).collect(), proposals };

        // Nothing is updated until the probes are done, so they meet the Learner of a step's start.
        let to_probe = questions.to_attempt(self.key(Phase::Probe));
        let probes = self.attempt("probes", &state.policy, &to_probe, self.draws())?;
        self.train_scaffolder(state, questions.turn(rollout, Role::Scaffolder, probes)?)
    }

    /// m attempts at one question for each context, from the Scaffolder as it now is.
    fn learner_turn(&self, state: &mut State, scaffolder: &TrainedTurn) -> Result<TrainedTurn> {
        let rollout = self.rollout;
        let mut search = Search::start(self.proposer, self.own_contexts(Role::Learner), self.number)?;
        search.draw(self.author(state))?;
        let questions = search.finish(&state.progress.curriculum.needs)?;

        let answers = Draws { retain: Retain::Activations, ..self.draws() };
        let attempts =
            self.attempt("attempts", &state.policy, &questions.to_attempt(self.key(Phase::Solve)), answers)?;
        self.train_learner(state, questions.turn(rollout, Role::Learner, attempts)?, scaffolder)
    }

    /// The same two turns, with one pass for all questions, one for their audit and one for all attempts.
    fn both_turns(&self, state: &mut State) -> Result<(TrainedTurn, TrainedTurn)> {
        let rollout = self.rollout;
        let author = self.author(state);
        let mut orders = self.scaffolder_orders();
        let contexts: Vec<_> = orders.iter().map(|order| order.encoded).collect();
        let mut search = Search::start(self.proposer, self.own_contexts(Role::Learner), self.number)?;
        orders.extend(search.orders(search.all_draws()));
        let mut proposals = self.proposer.propose(author, &orders, self.retained_of_questions())?;
        search.add(proposals.split_off(contexts.len()));
        let scaffolders = Questions { contexts, proposals };
        let learners = search.finish(&state.progress.curriculum.needs)?;

        let to_solve = learners.to_attempt(self.key(Phase::Solve));
        let all = [&to_solve[..], &scaffolders.to_attempt(self.key(Phase::Probe))].concat();
        let mut attempts = self.attempt("attempts", &state.policy, &all, self.draws())?;
        let probes = attempts.split_off(to_solve.len());

        let scaffolder = self.train_scaffolder(state, scaffolders.turn(rollout, Role::Scaffolder, probes)?)?;
        let learner = self.train_learner(state, learners.turn(rollout, Role::Learner, attempts)?, &scaffolder)?;
        Ok((scaffolder, learner))
    }

    fn attempt(
        &self,
        stage: &str,
        learner: &Policy,
        questions: &[(&EncodedQuestion, Key)],
        draws: Draws,
    ) -> Result<Vec<Attempts>> {
        let _stage = Stage::begin(stage);
        self.rollout.attempt(learner, questions, draws)
    }

    fn scaffolder_orders(&self) -> Vec<Order<'_>> {
        if !self.settings.has_scaffolder_turn() {
            return Vec::new();
        }
        let mut orders = Vec::new();
        for encoded in self.own_contexts(Role::Scaffolder).into_iter().filter(|encoded| !encoded.is_bare_only()) {
            let key = self.key(Phase::Propose).at(encoded.lineage.index);
            orders.push(Order { encoded, keys: (0..self.settings.n).map(|question| key.at(question).0).collect() });
        }
        orders
    }

    fn retained_of_questions(&self) -> Retain {
        if self.settings.trains_scaffolder() { Retain::Activations } else { Retain::Nothing }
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
        let batch = [Rollouts::on_policy(groups.clone())];
        let trainee = state.scaffolder_for_grpo(config.optim.scaffolder_entropy);
        let update = meter.update.time(|| grpo(config, ranks, trainee, &batch, rate))?;
        Ok(TrainedTurn { turn, groups, update })
    }

    fn train_learner(&self, state: &mut State, mut turn: Turn, scaffolder: &TrainedTurn) -> Result<TrainedTurn> {
        let Self { rollout, settings, .. } = *self;
        // Nothing trains on these rewards. They are for the metrics and the transcript.
        reward_questions(&mut turn, settings);

        let kept_groups = |turn: &Turn| turn.answers().filter_map(|attempts| attempts.kept_group(settings)).collect();
        let earlier = self.probed_learner.as_ref().filter(|_| scaffolder.update.updated);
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

    /// Of the attempts at a question.
    fn draws(&self) -> Draws {
        Draws { steps_done: self.number - 1, ..self.rollout.draws(self.settings.m) }
    }

    fn key(&self, phase: Phase) -> Key {
        Key::new(self.rollout.config.seed, phase, self.number)
    }

    fn own_contexts(&self, turn: Role) -> Vec<&EncodedContext> {
        let contexts = self.learners_contexts.as_ref().filter(|_| turn == Role::Learner).unwrap_or(&self.contexts);
        self.rollout.ranks.share(&contexts.encoded).iter().collect()
    }

    fn author<'s>(&'s self, state: &'s State) -> Author<'s> {
        match &self.rollout.endpoints.scaffolder {
            Some(endpoint) => Author::Endpoint(endpoint, &state.policy),
            None if self.settings.scaffolder == Scaffolder::None => Author::Chance,
            None => Author::Policy(state.scaffolder_policy()),
        }
    }
}
