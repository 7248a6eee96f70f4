use super::model::fit;
use crate::{
    config::{MAX_GROUP, MAX_TOKENS, defaults},
    device::{Device, Precision},
    exit::checking_input,
    group::Group,
    keys::Key,
};
use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use nix::sys::resource::{UsageWho, getrusage};
use std::{io::Write, sync::Arc, time::Instant};
use stretch_model::{
    Adapter, Architecture, Base, ChatTokenizer, Optimiser, Policy, Request, Sampling, Source, WeightFiles, Workload,
};

fn between(low: usize, high: usize) -> RangedU64ValueParser<usize> {
    (low as u64..=high as u64).into()
}

#[derive(clap::Args)]
pub struct Bench {
    /// A short name, a hub id or a folder [default: qwen2.5-7b on a GPU, else smollm2-135m]
    #[arg(long, value_name = "NAME|HUB_ID|DIR")]
    backbone: Option<String>,
    /// Prompts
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
    #[arg(long, default_value = "auto")]
    device: Device,
    #[arg(long, default_value = "bf16")]
    precision: Precision,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Bench {
    pub fn run(&self) -> Result<()> {
        let (config, device) = (defaults()?, self.device.resolved());
        let (prompt_tokens, new_tokens, lora) = (self.prompt_tokens, self.new_tokens, config.lora_shape());
        let work = Workload {
            prompt_tokens,
            new_tokens,
            group: self.m,
            prompts: self.n,
            lora: Some(lora),
            optimisers: 1,
            micro_batch_tokens: None,
        };
        let (architecture, (engine, limits), files) = checking_input(|| {
            let source = Source::locate(self.backbone.as_deref().unwrap_or(device.default_backbone()))?;
            let architecture = Architecture::read(&source)?;
            let fitted = fit(device, self.precision, &architecture, work)?;
            let open = || {
                anyhow::Ok((
                    ChatTokenizer::load(&source, &architecture)?.tokens(),
                    WeightFiles::open(&source, &architecture)?,
                ))
            };
            let files = (!self.random_weights).then(open).transpose()?;
            Ok((architecture, fitted, files))
        })?;
        let (adapter, description) = (Adapter::fresh(&architecture, lora, 0)?, engine.describe());
        let (tokens, base) = match files {
            Some((tokens, files)) => (tokens, Base::load(engine, architecture, tokens, &files)?),
            None => (architecture.vocabulary, Base::random(engine, architecture)?),
        };
        let mut policy = Policy::new(Arc::new(base), Some(adapter), limits)?;
        let mut optimiser = Optimiser::new(&policy)?;
        let request = |index| Request {
            prompt: (0..prompt_tokens)
                .map(|position| (Key(1).at(index).at(position).0 % tokens as u64) as u32)
                .collect(),
            keys: (0..self.m).map(|sample| Key(2).at(index).at(sample).0).collect(),
        };
        let requests: Vec<Request> = (0..self.n).map(request).collect();

        let start = Instant::now();
        let traces =
            policy.sample(&requests, &Sampling { temperature: 1.0, max_new_tokens: new_tokens, stop_tokens: &[] })?;
        let generate_s = start.elapsed().as_secs_f64();
        let group = |(Request { prompt, keys }, traces)| Group {
            prompt,
            traces,
            rewards: keys.iter().map(|key| Some(*key as f64 / u64::MAX as f64)).collect(),
        };
        let groups: Vec<Group> = requests.into_iter().zip(traces).map(group).collect();
        let update = config.grpo(&mut policy, &mut optimiser, &groups, config.optim.lr)?;
        policy.base().engine().device().synchronize()?;
        let step_s = start.elapsed().as_secs_f64();
        ensure!(
            update.updated && update.trained_tokens == self.n * self.m * new_tokens,
            "the update did not cover every token"
        );

        let update_s = step_s - generate_s;
        let peak_rss_mib =
            getrusage(UsageWho::RUSAGE_SELF)?.max_rss() >> if cfg!(target_os = "macos") { 20 } else { 10 };
        let report = match self.json {
            true => serde_json::json!({"generate_s": generate_s, "update_s": update_s, "step_s": step_s, "peak_rss_mib": peak_rss_mib,
                "logprob_gap": update.logprob_gap, "device": description}).to_string(),
            false => format!("{description}\ngenerate {generate_s:.2} s, update {update_s:.2} s, step {step_s:.2} s, peak memory {peak_rss_mib} MiB"),
        };
        Ok(writeln!(std::io::stdout(), "{report}")?)
    }
}
