//! What `stretch bench` times: passes over random prompts, and updates on random rewards.

use super::report::Kernels;
use crate::{
    config::{Config, Stretch, Turns},
    ranks::Ranks,
    rollout::{group::Group, meter::Meter},
    selfplay::update::{Rollouts, Trainee, Update, grpo},
    support::keys::Key,
};
use anyhow::{Result, ensure};
use std::{collections::BTreeMap, time::Instant};
use stretch_model::{Cut, Optimiser, Policy, Request, Retain, Sampling};

const PROMPT_KEY: Key = Key(1);
const SAMPLE_KEY: Key = Key(2);

/// In tokens.
#[derive(Clone, Copy)]
pub struct Lengths {
    pub prompt: usize,
    pub answer: usize,
    pub are_ragged: bool,
}

pub struct Work<'a> {
    config: &'a Config,
    ranks: &'a Ranks,
    policy: Policy,
    optimiser: Optimiser,
    /// Prompts are random ids below this.
    tokens: usize,
    lengths: Lengths,
    stop_tokens: Vec<u32>,
    /// Of all ranks.
    prompts_so_far: usize,
    pub meter: Meter,
    pub generate_s: f64,
    pub kernels: Kernels,
}

fn add_seconds(total: &mut BTreeMap<&'static str, f64>, more: BTreeMap<&'static str, f64>) {
    for (kernel, seconds) in more {
        *total.entry(kernel).or_default() += seconds;
    }
}

impl<'a> Work<'a> {
    pub fn new(config: &'a Config, ranks: &'a Ranks, policy: Policy, tokens: usize, lengths: Lengths) -> Result<Self> {
        // Random weights draw all tokens about equally often, so two of these are due within the longest answer.
        let stop_count = if lengths.are_ragged { (2 * tokens).div_ceil(lengths.answer).min(tokens) } else { 0 };
        Ok(Self {
            config,
            ranks,
            optimiser: Optimiser::new(&policy)?,
            policy,
            tokens,
            lengths,
            stop_tokens: (0..stop_count as u32).collect(),
            prompts_so_far: 0,
            meter: Meter::default(),
            generate_s: 0.0,
            kernels: Kernels::default(),
        })
    }

    /// This rank's share of so many new prompts.
    fn requests(&mut self, prompts: usize, answers: usize) -> Vec<Request> {
        let indices: Vec<usize> = (self.prompts_so_far..).take(prompts).collect();
        self.prompts_so_far += prompts;
        let request = |&index: &usize| {
            let token = |position| (PROMPT_KEY.at(index).at(position).0 % self.tokens as u64) as u32;
            let key = |answer| SAMPLE_KEY.at(index).at(answer).0;
            Request::new((0..self.lengths.prompt).map(token).collect(), (0..answers).map(key).collect())
        };
        self.ranks.share(&indices).iter().map(request).collect()
    }

    /// One pass. No group is flat, so an update trains on all of them.
    fn sample(&mut self, requests: Vec<Request>, retain: Retain) -> Result<Vec<Group>> {
        self.sample_up_to(self.lengths.answer, requests, retain)
    }

    fn sample_up_to(&mut self, max_new_tokens: usize, requests: Vec<Request>, retain: Retain) -> Result<Vec<Group>> {
        let started = Instant::now();
        let sampling = Sampling {
            cut: Cut::NONE,
            temperature: self.config.sampling.temperature as f32,
            max_new_tokens,
            stop_tokens: &self.stop_tokens,
            retain,
        };
        let answers = self.meter.sample(&self.policy, &requests, &sampling)?;
        self.generate_s += started.elapsed().as_secs_f64();
        add_seconds(&mut self.kernels.generate, self.policy.base().engine().take_profile());

        let mut groups = Vec::new();
        for (request, traces) in requests.into_iter().zip(answers) {
            let rewards = request.keys.iter().map(|key| Some(*key as f64 / u64::MAX as f64)).collect();
            groups.push(Group { rank: self.ranks.rank, prompt: request.prompt, traces, rewards });
        }
        Ok(groups)
    }

    /// A pass that nothing trains on.
    pub fn pass(&mut self, prompts: usize, answers: usize) -> Result<()> {
        let requests = self.requests(prompts, answers);
        self.sample(requests, Retain::Nothing).map(drop)
    }

    fn audit(&mut self, questions: usize) -> Result<()> {
        let requests = self.requests(questions, 1);
        let tokens = self.lengths.answer.min(self.config.sampling.max_audit_tokens);
        self.sample_up_to(tokens, requests, Retain::Nothing).map(drop)
    }

    /// On this rank's groups: those that the present weights sampled, and those that `earlier` did.
    fn train(&mut self, fresh: Vec<Group>, stale: Vec<Group>, earlier: Option<&Policy>) -> Result<Update> {
        let batch = [
            Rollouts::on_policy(self.ranks.concatenate(fresh)?),
            Rollouts { groups: self.ranks.concatenate(stale)?, sampled_by: earlier },
        ];
        let trainee = Trainee::new(&mut self.policy, &mut self.optimiser);
        let update = grpo(self.config, self.ranks, trainee, &batch, self.config.optim.lr)?;
        let engine = self.policy.base().engine();
        engine.device().synchronize()?;
        add_seconds(&mut self.kernels.update, engine.take_profile());
        let traces = batch.iter().flat_map(|rollouts| &rollouts.groups).flat_map(|group| &group.traces);
        let sampled_tokens: usize = traces.map(|trace| trace.ids.len()).sum();
        ensure!(update.updated && update.trained_tokens == sampled_tokens, "the update did not cover every token");
        Ok(update)
    }

    pub fn grpo_step(&mut self, prompts: usize, answers: usize) -> Result<Update> {
        let requests = self.requests(prompts, answers);
        let groups = self.sample(requests, Retain::Activations)?;
        self.train(groups, Vec::new(), None)
    }

    /// The work of selfplay/step.rs where every question is valid and audited. Returns the Learner's update.
    pub fn whole_step(&mut self) -> Result<Update> {
        let Stretch { contexts_per_step: contexts, n, m, redraws, turns, train_on_probes, .. } = self.config.stretch;
        let draws_all = self.policy.base().engine().is_gpu() || turns == Turns::Together;
        let draws = if draws_all { 1 + redraws } else { 1 };
        let earlier = self.policy.snapshot()?;
        if turns == Turns::Serial {
            let questions = self.requests(contexts, n);
            let questions = self.sample(questions, Retain::Activations)?;
            self.audit(contexts * n)?;
            let probes = self.requests(contexts * n, m);
            let mut probes = self.sample(probes, Retain::Nothing)?;
            probes.retain(|_| train_on_probes);
            self.train(questions, Vec::new(), None)?;
            self.pass(contexts, draws)?;
            self.audit(contexts * draws)?;
            let answers = self.requests(contexts, m);
            let answers = self.sample(answers, Retain::Activations)?;
            return self.train(answers, probes, Some(&earlier));
        }
        let [questions, _] = self.sample_beside((contexts, n), (contexts, draws), Retain::Activations)?;
        self.audit(contexts * (n + draws))?;
        let [mut answers, probes] = self.sample_beside((contexts, m), (contexts * n, m), Retain::Nothing)?;
        answers.extend(probes.into_iter().filter(|_| train_on_probes));
        self.train(questions, Vec::new(), None)?;
        self.train(Vec::new(), answers, Some(&earlier))
    }

    /// One pass for two sets, each so many prompts with so many answers.
    fn sample_beside(
        &mut self,
        first: (usize, usize),
        second: (usize, usize),
        retain: Retain,
    ) -> Result<[Vec<Group>; 2]> {
        let mut requests = self.requests(first.0, first.1);
        let count = requests.len();
        requests.extend(self.requests(second.0, second.1));
        let mut groups = self.sample(requests, retain)?;
        let of_second = groups.split_off(count);
        Ok([groups, of_second])
    }
}
