//! The flags of `stretch bench`, and the step that it times.

use super::{
    super::gpus::GpuArgs,
    gpu_memory::with_least_free_memory,
    report::{Kernels, Report},
};
use crate::{
    config::{Config, Device, Layers, MAX_GROUP, MAX_TOKENS, hardware},
    export::local_model::check_length,
    ranks::{Ranks, together},
    rollout::{group::Group, meter::Meter},
    selfplay::update::{Trainee, grpo},
    support::{exit::checking_input, keys::Key},
    task::presets::{self, BackboneSize},
};
use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use nix::sys::resource::{UsageWho, getrusage};
use std::sync::Arc;
use stretch_model::{
    Adapter, Architecture, Base, ChatTokenizer, Engine, Optimiser, Plan, Policy, Request, Sampling, Source, Trace,
    WeightFiles, Workload,
};

const MIB: u64 = 1 << 20;
const PROMPT_KEY: Key = Key(1);
const SAMPLE_KEY: Key = Key(2);

fn between(low: usize, high: usize) -> RangedU64ValueParser<usize> {
    let range = low as u64..=high as u64;
    range.into()
}

#[derive(clap::Args)]
pub struct Bench {
    /// A short name, a hub id or a folder [default: qwen2.5-7b on a GPU, else smollm2-135m]
    #[arg(long, value_name = "NAME|HUB_ID|DIR")]
    backbone: Option<String>,
    /// Prompts, of all ranks together
    #[arg(long, default_value_t = 8, value_parser = between(1, MAX_GROUP))]
    n: usize,
    /// Completions of each prompt
    #[arg(long, default_value_t = 8, value_parser = between(2, MAX_GROUP))]
    m: usize,
    #[arg(long, value_name = "N", default_value_t = 192, value_parser = between(1, MAX_TOKENS))]
    prompt_tokens: usize,
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = between(1, MAX_TOKENS))]
    new_tokens: usize,
    /// Needs only the model's config.json
    #[arg(long)]
    random_weights: bool,
    /// cpu, cuda or cuda:N
    #[arg(long)]
    device: Option<Device>,
    #[command(flatten)]
    gpus: GpuArgs,
    /// One of a run's settings, such as precision=f32 or gpu.graphs=false; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Also time each kernel. A GPU then waits for each, and uses no graphs, so the step is slower
    #[arg(long)]
    profile: bool,
    /// Print the memory plan, and load no weights
    #[arg(long)]
    dry_run: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// All that is checked before any weight is loaded.
struct Prepared {
    architecture: Architecture,
    engine: Engine,
    plan: Plan,
    /// `None` with random weights, and in a dry run.
    weights: Option<Weights>,
}

struct Weights {
    /// The tokenizer's, which may be fewer than the embedding's rows.
    tokens: usize,
    files: WeightFiles,
}

impl Bench {
    pub fn run(&self) -> Result<()> {
        let config = checking_input(|| self.config())?;
        let default_gpus = 1;
        together(&config, self.gpus.asked(), default_gpus, |ranks| self.run_on_rank(&config, ranks))
    }

    fn config(&self) -> Result<Config> {
        let mut layers = Layers::default();
        for assignment in &self.set {
            layers.add_assignment(assignment)?;
        }
        let config = presets::resolve(&layers, BackboneSize::Large)?;
        let device = self.gpus.asked().device(self.device)?.unwrap_or(config.device);
        Ok(Config { device: device.resolved(), ..config })
    }

    fn run_on_rank(&self, config: &Config, ranks: &Ranks) -> Result<()> {
        let sizes = format!("{:?}", [self.n, self.m, self.prompt_tokens, self.new_tokens]);
        checking_input(|| ranks.check_same(vec![("--n, --m or the tokens".into(), sizes)]))?;
        let prepared = ranks.machine_first(|| checking_input(|| self.prepare(config, ranks)))?;
        if self.dry_run {
            return Ok(());
        }
        let report = self.measure(config, ranks, prepared)?;
        if !ranks.is_first() {
            return Ok(());
        }
        if self.json { report.print_json() } else { report.print_text() }
    }

    fn workload(&self, config: &Config, ranks: &Ranks) -> Workload {
        Workload {
            prompt_tokens: self.prompt_tokens,
            new_tokens: self.new_tokens,
            group: self.m,
            prompts: self.n.div_ceil(ranks.size),
            optimisers: 1,
            ..config.workload()
        }
    }

    fn prepare(&self, config: &Config, ranks: &Ranks) -> Result<Prepared> {
        let backbone = self.backbone.as_deref().unwrap_or(config.device.default_backbone());
        let source = Source::locate(backbone)?;
        let architecture = Architecture::read(&source)?;
        let engine = config.engine(ranks.gpu)?;

        let work = self.workload(config, ranks);
        check_length(&architecture, work)?;
        let available = hardware(&engine, config.precision, ranks.local_size)?;
        let plan = config.plan(&architecture, available, work);
        if self.dry_run {
            log::info!("Memory plan for {}:\n{}", engine.describe(), plan.to_string().trim_end());
        }
        plan.check()?;

        let weights = if self.random_weights || self.dry_run {
            None
        } else {
            let tokens = ChatTokenizer::load(&source, &architecture, config.sampling.template())?.tokens();
            let files = WeightFiles::open(&source, &architecture)?;
            Some(Weights { tokens, files })
        };
        let engine = if self.profile { engine.profiled() } else { engine };
        Ok(Prepared { architecture, engine, plan, weights })
    }

    fn measure(&self, config: &Config, ranks: &Ranks, prepared: Prepared) -> Result<Report> {
        let Prepared { architecture, engine, plan, weights } = prepared;
        let adapter = Adapter::fresh(&architecture, config.lora_shape(), 0)?;
        let free_at_first = engine.free_gpu_memory()?;
        let tokens = match &weights {
            Some(weights) => weights.tokens,
            None => architecture.vocabulary,
        };
        let base = match weights {
            Some(Weights { files, .. }) => Base::load(engine.clone(), architecture, tokens, &files)?,
            None => Base::random(engine.clone(), architecture)?,
        };
        let policy = Policy::new(Arc::new(base), Some(adapter), plan.limits)?;

        let (mut report, least_free) = with_least_free_memory(&engine, || self.step(config, ranks, policy, tokens))?;
        report.planned_mib = plan.peak_bytes() / MIB;
        if let (Some(first), Some(least)) = (free_at_first, least_free) {
            report.peak_gpu_mib = Some(first.saturating_sub(least) / MIB);
        }
        Ok(report)
    }

    /// This rank's share of the prompts, which are random ids below `tokens`.
    fn requests(&self, ranks: &Ranks, tokens: usize) -> Vec<Request> {
        let indices: Vec<usize> = (0..self.n).collect();
        let mut requests = Vec::new();
        for &index in ranks.share(&indices) {
            let mut prompt = Vec::new();
            for position in 0..self.prompt_tokens {
                let Key(random) = PROMPT_KEY.at(index).at(position);
                prompt.push((random % tokens as u64) as u32);
            }
            let mut keys = Vec::new();
            for sample in 0..self.m {
                let Key(key) = SAMPLE_KEY.at(index).at(sample);
                keys.push(key);
            }
            requests.push(Request { prompt, keys });
        }
        requests
    }

    /// Leaves the GPU's peak and the plan for `measure` to fill in.
    fn step(&self, config: &Config, ranks: &Ranks, mut policy: Policy, tokens: usize) -> Result<Report> {
        let engine = policy.base().engine().clone();
        let mut optimiser = Optimiser::new(&policy)?;
        let requests = self.requests(ranks, tokens);
        let sampling = Sampling {
            temperature: config.sampling.temperature as f32,
            max_new_tokens: self.new_tokens,
            stop_tokens: &[],
            keep: true,
        };

        // All ranks start the clock together.
        engine.device().synchronize()?;
        ranks.gather(&())?;
        let meter = Meter::default();
        let start = meter.start(ranks);

        let traces = policy.sample(&requests, &sampling)?;
        let generate_s = start.elapsed().as_secs_f64();
        let generate_kernels = engine.take_profile();

        let groups = ranks.concatenate(with_random_rewards(ranks.rank, requests, traces))?;
        let trainee = Trainee { policy: &mut policy, optimiser: &mut optimiser };
        let update = grpo(config, ranks, trainee, &groups, config.optim.lr)?;
        engine.device().synchronize()?;
        let (seconds, _) = meter.finish(ranks, start)?;
        let sampled_tokens = self.n * self.m * self.new_tokens;
        ensure!(update.updated && update.trained_tokens == sampled_tokens, "the update did not cover every token");

        let kernels = Kernels { generate: generate_kernels, update: engine.take_profile() };
        Ok(Report {
            generate_s,
            update_s: seconds.total - generate_s,
            step_s: seconds.total,
            ranks: ranks.size,
            exchange_s: seconds.exchange,
            waiting_s: seconds.waiting,
            peak_rss_mib: peak_rss_mib()?,
            peak_gpu_mib: None,
            planned_mib: 0,
            logprob_gap: update.logprob_gap,
            reused_tokens: update.reused_tokens,
            device: engine.describe(),
            kernels: self.profile.then_some(kernels),
        })
    }
}

/// No group is flat, so the update trains on all of them.
fn with_random_rewards(rank: usize, requests: Vec<Request>, traces: Vec<Vec<Trace>>) -> Vec<Group> {
    let mut groups = Vec::new();
    for (request, traces) in requests.into_iter().zip(traces) {
        let rewards = request.keys.iter().map(|key| Some(*key as f64 / u64::MAX as f64)).collect();
        groups.push(Group { rank, prompt: request.prompt, traces, rewards });
    }
    groups
}

fn peak_rss_mib() -> Result<i64> {
    let peak = getrusage(UsageWho::RUSAGE_SELF)?.max_rss();
    // macOS counts bytes, and Linux KiB.
    Ok(if cfg!(target_os = "macos") { peak >> 20 } else { peak >> 10 })
}
