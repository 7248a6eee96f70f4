use crate::{
    config::{Config, Layers, MAX_GROUP, MAX_TOKENS},
    device::{Device, hardware},
    exit::checking_input,
    group::Group,
    keys::Key,
    local_model::check_length,
    meter::Meter,
    output::Stdout,
    ranks::{GpuArgs, Ranks, together},
};
use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use nix::sys::resource::{UsageWho, getrusage};
use serde::Serialize;
use std::{
    collections::BTreeMap,
    io::Write,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};
use stretch_model::{
    Adapter, Architecture, Base, ChatTokenizer, Engine, Optimiser, Policy, Request, Sampling, Source, WeightFiles,
    Workload,
};

fn between(low: usize, high: usize) -> RangedU64ValueParser<usize> {
    (low as u64..=high as u64).into()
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

#[derive(Serialize)]
struct Report {
    generate_s: f64,
    update_s: f64,
    step_s: f64,
    ranks: usize,
    /// Parts of `step_s`, as means over the ranks. Memory and kernels are the first rank's.
    exchange_s: f64,
    waiting_s: f64,
    peak_rss_mib: i64,
    /// The most that was in use on the GPU, looked at every 20 ms.
    peak_gpu_mib: Option<u64>,
    planned_mib: u64,
    logprob_gap: Option<f64>,
    reused_tokens: usize,
    device: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    kernels: Option<BTreeMap<&'static str, BTreeMap<&'static str, f64>>>,
}

impl Bench {
    fn config(&self) -> Result<Config> {
        let mut layers = Layers::default();
        self.set.iter().try_for_each(|assignment| layers.add_assignment(assignment))?;
        let config = layers.resolve(false)?;
        Ok(Config { device: self.gpus.device(self.device)?.unwrap_or(config.device).resolved(), ..config })
    }

    pub fn run(&self) -> Result<()> {
        let config = checking_input(|| self.config())?;
        together(&config, self.gpus, 1, |ranks| self.measure(&config, ranks))
    }

    fn measure(&self, config: &Config, ranks: &Ranks) -> Result<()> {
        let sizes = format!("{:?}", [self.n, self.m, self.prompt_tokens, self.new_tokens]);
        checking_input(|| ranks.check_same(vec![("--n, --m or the tokens".into(), sizes)]))?;
        let prepare = || {
            let source = Source::locate(self.backbone.as_deref().unwrap_or(config.device.default_backbone()))?;
            let (architecture, engine) = (Architecture::read(&source)?, config.engine(ranks.gpu)?);
            let (prompt_tokens, new_tokens) = (self.prompt_tokens, self.new_tokens);
            let work = Workload {
                prompt_tokens,
                new_tokens,
                group: self.m,
                prompts: self.n.div_ceil(ranks.size),
                optimisers: 1,
                ..config.workload(false)
            };
            check_length(&architecture, work)?;
            let plan = config.plan(&architecture, hardware(&engine, config.precision, ranks.local_size)?, work);
            if self.dry_run {
                log::info!("Memory plan for {}:\n{}", engine.describe(), plan.to_string().trim_end());
            }
            plan.check()?;
            let open = || {
                anyhow::Ok((
                    ChatTokenizer::load(&source, &architecture, config.sampling.template())?.tokens(),
                    WeightFiles::open(&source, &architecture)?,
                ))
            };
            let weights = (!self.random_weights && !self.dry_run).then(open).transpose()?;
            Ok((weights, architecture, if self.profile { engine.profiled() } else { engine }, plan))
        };
        let (weights, architecture, engine, plan) = ranks.machine_first(|| checking_input(prepare))?;
        if self.dry_run {
            return Ok(());
        }
        let (adapter, free_at_first) =
            (Adapter::fresh(&architecture, config.lora_shape(), 0)?, engine.free_gpu_memory()?);
        let (tokens, base) = match weights {
            None => (architecture.vocabulary, Base::random(engine.clone(), architecture)?),
            Some((tokens, files)) => (tokens, Base::load(engine.clone(), architecture, tokens, &files)?),
        };
        let policy = Policy::new(Arc::new(base), Some(adapter), plan.limits)?;
        let (report, least_free) = with_least_free_memory(&engine, || self.step(config, ranks, policy, tokens))?;
        let peak_gpu_mib = free_at_first.zip(least_free).map(|(first, least)| first.saturating_sub(least) >> 20);
        let report = Report { peak_gpu_mib, planned_mib: plan.peak_bytes() >> 20, ..report };
        if ranks.is_first() { self.print(&report) } else { Ok(()) }
    }

    fn step(&self, config: &Config, ranks: &Ranks, mut policy: Policy, tokens: usize) -> Result<Report> {
        let (engine, mut optimiser) = (policy.base().engine().clone(), Optimiser::new(&policy)?);
        let request = |index| Request {
            prompt: (0..self.prompt_tokens)
                .map(|position| (Key(1).at(index).at(position).0 % tokens as u64) as u32)
                .collect(),
            keys: (0..self.m).map(|sample| Key(2).at(index).at(sample).0).collect(),
        };
        let requests: Vec<Request> = ranks.share(&Vec::from_iter(0..self.n)).iter().copied().map(request).collect();
        let sampling = Sampling {
            temperature: config.sampling.temperature as f32,
            max_new_tokens: self.new_tokens,
            stop_tokens: &[],
            keep: true,
        };

        engine.device().synchronize()?;
        ranks.gather(&())?;
        let meter = Meter::default();
        let start = meter.start(ranks);
        let traces = policy.sample(&requests, &sampling)?;
        let (generate_s, generating) = (start.elapsed().as_secs_f64(), engine.take_profile());
        let group = |(Request { prompt, keys }, traces)| Group {
            rank: ranks.rank,
            prompt,
            traces,
            rewards: keys.iter().map(|key| Some(*key as f64 / u64::MAX as f64)).collect(),
        };
        let groups = ranks.concatenate(requests.into_iter().zip(traces).map(group).collect())?;
        let update = config.grpo(ranks, (&mut policy, &mut optimiser), &groups, config.optim.lr)?;
        engine.device().synchronize()?;
        let (seconds, _) = meter.finish(ranks, start)?;
        let step_s = seconds.total;
        ensure!(
            update.updated && update.trained_tokens == self.n * self.m * self.new_tokens,
            "the update did not cover every token"
        );

        Ok(Report {
            generate_s,
            update_s: step_s - generate_s,
            step_s,
            ranks: ranks.size,
            exchange_s: seconds.exchange,
            waiting_s: seconds.waiting,
            peak_rss_mib: getrusage(UsageWho::RUSAGE_SELF)?.max_rss()
                >> if cfg!(target_os = "macos") { 20 } else { 10 },
            peak_gpu_mib: None,
            planned_mib: 0,
            logprob_gap: update.logprob_gap,
            reused_tokens: update.reused_tokens,
            device: engine.describe(),
            kernels: self.profile.then(|| [("generate", generating), ("update", engine.take_profile())].into()),
        })
    }

    fn print(&self, report: &Report) -> Result<()> {
        let (mut out, Report { device, generate_s, update_s, step_s, planned_mib, .. }) = (Stdout, report);
        if self.json {
            return Ok(writeln!(out, "{}", serde_json::to_string(report)?)?);
        }
        let peak = report.peak_gpu_mib.unwrap_or(report.peak_rss_mib as u64);
        writeln!(out, "{device}\ngenerate {generate_s:.2} s, update {update_s:.2} s, step {step_s:.2} s")?;
        if let Report { ranks: ranks @ 2.., exchange_s, waiting_s, .. } = report {
            writeln!(out, "{ranks} ranks, each with {exchange_s:.2} s in exchange and {waiting_s:.2} s waiting")?;
        }
        writeln!(out, "peak memory {peak} MiB, of {planned_mib} planned")?;
        for (phase, kernels) in report.kernels.iter().flatten() {
            kernels.iter().try_for_each(|(name, seconds)| writeln!(out, "{phase:<9} {name:<19}{seconds:>8.3} s"))?;
        }
        Ok(())
    }
}

/// What `work` returns, and the least memory that the GPU had free meanwhile.
fn with_least_free_memory<R>(engine: &Engine, work: impl FnOnce() -> Result<R>) -> Result<(R, Option<u64>)> {
    let (stop, stopped) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let watcher = scope.spawn(move || {
            let waits = std::iter::repeat_with(|| stopped.recv_timeout(Duration::from_millis(20)));
            waits
                .take_while(|wait| *wait == Err(mpsc::RecvTimeoutError::Timeout))
                .map_while(|_| engine.free_gpu_memory().ok()?)
                .min()
        });
        let result = work();
        drop(stop);
        Ok((result?, watcher.join().ok().flatten()))
    })
}
