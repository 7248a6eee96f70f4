//! The sampling of a step of STRETCH: questions, and the Learner's attempts at them. Nothing here changes a weight.

use super::{
    base_models::BaseModels,
    candidates::Search,
    contexts::Contexts,
    curriculum::Curriculum,
    proposals::{Author, EncodedContext, Order, Proposer},
    questions::Questions,
    turn::Turn,
};
use crate::{
    config::{Asking, Scaffolder},
    rollout::{Draws, Rollout},
    support::{
        keys::{Key, Phase},
        stage::Stage,
    },
    train::{schedule::context_indices, transcript::Role},
};
use anyhow::Result;
use std::ops::RangeInclusive;
use stretch_model::{Policy, Retain};

/// The weights that sample, and the curriculum that they follow.
#[derive(Clone, Copy)]
pub struct Players<'a> {
    pub learner: &'a Policy,
    pub scaffolder: &'a Policy,
    pub curriculum: &'a Curriculum,
}

impl<'a> Players<'a> {
    fn author(self, rollout: &'a Rollout) -> Author<'a> {
        match &rollout.endpoints.scaffolder {
            Some(endpoint) => Author::Endpoint(endpoint, self.learner),
            None if rollout.config.stretch.scaffolder == Scaffolder::None => Author::Chance,
            None => Author::Policy(self.scaffolder),
        }
    }
}

/// Both turns of a step, from before either role's update.
pub struct BothTurns {
    pub scaffolder: Turn,
    pub learner: Turn,
    pub skipped_contexts: usize,
}

/// One step's contexts.
pub struct Collection<'a> {
    proposer: &'a Proposer<'a>,
    step: usize,
    contexts: Contexts,
    /// With other requests, where the curriculum makes any.
    learners_contexts: Option<Contexts>,
}

impl<'a> Collection<'a> {
    pub fn new(proposer: &'a Proposer, curriculum: &Curriculum, base_models: &BaseModels, step: usize) -> Result<Self> {
        let config = proposer.rollout.config;
        let indices = context_indices(config, proposer.domain.epoch_size(), step);
        let draw = |turn| Contexts::draw(proposer, curriculum, base_models, &indices, step, turn);
        let asks_for_kinds = config.curriculum.ask != Asking::Nothing && !proposer.kinds.is_empty();
        let asks_again = asks_for_kinds && config.stretch.has_scaffolder_turn();
        let contexts = draw(Role::Scaffolder)?;
        let learners_contexts = asks_again.then(|| draw(Role::Learner)).transpose()?;
        Ok(Self { proposer, step, contexts, learners_contexts })
    }

    pub fn skipped_contexts(&self) -> usize {
        self.contexts.skipped
    }

    /// n questions for each context, each probed by m attempts.
    pub fn scaffolder_turn(&self, players: Players) -> Result<Turn> {
        let rollout = self.proposer.rollout;
        let orders = self.scaffolder_orders();
        let proposals = self.proposer.propose(players.author(rollout), &orders, retained_of_questions(rollout))?;
        let questions = Questions { contexts: self.scaffolder_contexts(), proposals };

        let _stage = Stage::begin("probes");
        let to_probe = questions.to_attempt(self.key(Phase::Probe));
        let probes = rollout.attempt(players.learner, &to_probe, draws(rollout, self.step))?;
        questions.turn(rollout, Role::Scaffolder, probes)
    }

    /// m attempts at one question for each context.
    pub fn learner_turn(&self, players: Players) -> Result<Turn> {
        let rollout = self.proposer.rollout;
        let mut search = self.search()?;
        search.draw(players.author(rollout))?;
        let questions = search.finish(&players.curriculum.needs)?;

        let _stage = Stage::begin("attempts");
        let answers = Draws { retain: Retain::Activations, ..draws(rollout, self.step) };
        let attempts = rollout.attempt(players.learner, &questions.to_attempt(self.key(Phase::Solve)), answers)?;
        questions.turn(rollout, Role::Learner, attempts)
    }

    fn search(&self) -> Result<Search<'_>> {
        Search::start(self.proposer, self.own_contexts(Role::Learner), self.step)
    }

    fn scaffolder_contexts(&self) -> Vec<&EncodedContext> {
        let has_turn = self.proposer.rollout.config.stretch.has_scaffolder_turn();
        let mut contexts = self.own_contexts(Role::Scaffolder);
        contexts.retain(|encoded| has_turn && !encoded.is_bare_only());
        contexts
    }

    fn scaffolder_orders(&self) -> Vec<Order<'_>> {
        let mut orders = Vec::new();
        for encoded in self.scaffolder_contexts() {
            let key = self.key(Phase::Propose).at(encoded.lineage.index);
            let questions = 0..self.proposer.rollout.config.stretch.n;
            orders.push(Order { encoded, keys: questions.map(|question| key.at(question).0).collect() });
        }
        orders
    }

    fn key(&self, phase: Phase) -> Key {
        Key::new(self.proposer.rollout.config.seed, phase, self.step)
    }

    fn own_contexts(&self, turn: Role) -> Vec<&EncodedContext> {
        let contexts = self.learners_contexts.as_ref().filter(|_| turn == Role::Learner).unwrap_or(&self.contexts);
        self.proposer.rollout.ranks.share(&contexts.encoded).iter().collect()
    }
}

/// The turns of all of `steps`, with one pass for all questions, one for their audit and one for all attempts.
pub fn both_turns(
    proposer: &Proposer,
    players: Players,
    base_models: &BaseModels,
    steps: RangeInclusive<usize>,
) -> Result<Vec<BothTurns>> {
    let rollout = proposer.rollout;
    let draws = draws(rollout, *steps.start());
    let collect = |step| Collection::new(proposer, players.curriculum, base_models, step);
    let collections: Vec<_> = steps.map(collect).collect::<Result<_>>()?;
    let questions = questions_of_both_turns(proposer, players, &collections)?;

    let _stage = Stage::begin("attempts");
    let mut to_attempt = Vec::new();
    let mut learners_counts = Vec::new();
    for (collection, [scaffolders, learners]) in collections.iter().zip(&questions) {
        let to_solve = learners.to_attempt(collection.key(Phase::Solve));
        learners_counts.push(to_solve.len());
        to_attempt.push([to_solve, scaffolders.to_attempt(collection.key(Phase::Probe))].concat());
    }
    let attempts = rollout.attempt_for_steps(players.learner, &to_attempt, draws)?;

    let mut turns = Vec::new();
    for (index, mut attempts) in attempts.into_iter().enumerate() {
        let [scaffolders, learners] = &questions[index];
        let probes = attempts.split_off(learners_counts[index]);
        turns.push(BothTurns {
            scaffolder: scaffolders.turn(rollout, Role::Scaffolder, probes)?,
            learner: learners.turn(rollout, Role::Learner, attempts)?,
            skipped_contexts: collections[index].skipped_contexts(),
        });
    }
    Ok(turns)
}

/// For each step, those of the Scaffolder's turn and those of the Learner's.
fn questions_of_both_turns<'c>(
    proposer: &Proposer,
    players: Players,
    collections: &'c [Collection],
) -> Result<Vec<[Questions<'c>; 2]>> {
    let rollout = proposer.rollout;
    let mut orders = Vec::new();
    let mut searches = Vec::new();
    for collection in collections {
        let search = collection.search()?;
        let candidates = search.orders(search.all_draws());
        searches.push((search, candidates.len()));
        orders.extend(collection.scaffolder_orders());
        orders.extend(candidates);
    }
    let mut proposals = proposer.propose(players.author(rollout), &orders, retained_of_questions(rollout))?.into_iter();

    let mut questions = Vec::new();
    for (collection, (mut search, candidates)) in collections.iter().zip(searches) {
        let contexts = collection.scaffolder_contexts();
        let scaffolders = Questions { proposals: proposals.by_ref().take(contexts.len()).collect(), contexts };
        search.add(proposals.by_ref().take(candidates).collect());
        questions.push([scaffolders, search.finish(&players.curriculum.needs)?]);
    }
    Ok(questions)
}

fn retained_of_questions(rollout: &Rollout) -> Retain {
    if rollout.config.stretch.trains_scaffolder() { Retain::Activations } else { Retain::Nothing }
}

/// Of the attempts at a question.
fn draws(rollout: &Rollout, step: usize) -> Draws {
    Draws { steps_done: step - 1, ..rollout.draws(rollout.config.stretch.m) }
}
