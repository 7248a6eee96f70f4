//! `stretch eval`: checks its input, then has `evaluation` do what its folder still lacks.

use super::model::ModelArgs;
use crate::{
    config::{Config, DomainName, Layers},
    device::Device,
    domain_file,
    endpoints::Endpoints,
    evaluation::{
        Answering, BATCH, Bargaining, Benchmark, Evaluation, Playing, Solving, Subject, compare, stored_behaviour,
    },
    exit::checking_input,
    local_chat::turns,
    output::Stdout,
    overlap,
    run_folder::stored_settings,
};
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use std::{
    io::Write,
    path::{Path, PathBuf},
};
use stretch_domains::{
    data::{Renaming, locate, read_labelled_problems, read_listings, read_math_problems, read_responses, sha256},
    endpoint::Endpoint,
    negotiation::Seller,
};
use stretch_model::Workload;

const LOCAL: [&str; 3] = ["backbone", "adapter", "run"];

#[derive(clap::Args)]
#[command(mut_arg("backbone", |arg| arg.required_unless_present_any(["endpoint", "responses", "compare"])))]
pub struct Eval {
    /// or, negotiation, math, or your own FILE.py
    #[arg(long, required_unless_present = "compare")]
    domain: Option<String>,
    /// A name from `stretch data --list`, or a path [default for FILE.py: its heldout()]
    #[arg(long, value_name = "NAME|PATH")]
    data: Option<String>,
    /// The column that holds a field, such as answer=result; may be repeated
    #[arg(long, value_name = "FIELD=COLUMN")]
    field: Vec<Renaming>,
    #[command(flatten)]
    local: ModelArgs,
    /// An OpenAI-compatible server, such as http://localhost:8000/v1
    #[arg(long, value_name = "URL", requires = "model", conflicts_with_all = LOCAL)]
    endpoint: Option<String>,
    /// The model's name at the endpoint
    #[arg(long, value_name = "NAME", requires = "endpoint", conflicts_with_all = LOCAL)]
    model: Option<String>,
    /// Replies from any other system: JSON lines of {"response": TEXT}, one for each record
    #[arg(long, value_name = "FILE", conflicts_with_all = LOCAL, conflicts_with_all = ["endpoint", "model"])]
    responses: Option<PathBuf>,
    /// A TOML file of settings; may be repeated
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// One setting, such as eval.rule=orlm; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Where the results go. The same command goes on with an evaluation that was interrupted
    #[arg(long, value_name = "DIR", required_unless_present = "compare")]
    out: Option<PathBuf>,
    /// Print the paired difference of two finished evaluations, B less A
    #[arg(long, value_names = ["A", "B"], num_args = 2, action = clap::ArgAction::Set)]
    #[arg(conflicts_with_all = LOCAL, conflicts_with_all = ["data", "endpoint", "responses", "out", "set", "config"])]
    compare: Vec<PathBuf>,
}

fn first<T>(mut records: Vec<T>, config: &Config) -> Vec<T> {
    if config.eval.size > 0 {
        records.truncate(config.eval.size);
    }
    records
}

impl Eval {
    pub fn run(&self) -> Result<()> {
        let report = match &self.compare[..] {
            [a, b] => checking_input(|| compare(a, b))?,
            _ => self.evaluate()?,
        };
        Ok(writeln!(Stdout, "{report:#}")?)
    }

    /// The run that `--run` names, or that `--adapter` is a folder of.
    fn run_of_model(&self) -> Result<Option<(&Path, Config)>> {
        let of_adapter = || self.local.adapter.as_deref()?.parent().filter(|run| run.join("checkpoints").is_dir());
        self.local
            .run
            .as_deref()
            .or_else(of_adapter)
            .map(|run| Ok((run, stored_settings(run)?.resolve_stored()?)))
            .transpose()
    }

    fn config(&self, run: Option<&Config>) -> Result<Config> {
        let mut layers = self.out.as_deref().map_or(Ok(Layers::default()), stored_behaviour)?;
        layers.add_arguments(&self.config, &self.set)?;
        for key in ["device", "precision"] {
            ensure!(!self.set.iter().any(|set| set.starts_with(key)), "an evaluation takes its {key} from --{key}");
        }
        for (key, flag) in
            [("domain", &self.domain), ("endpoint.base_url", &self.endpoint), ("endpoint.model", &self.model)]
        {
            flag.iter().for_each(|text| layers.set(key, text.as_str()));
        }
        let (mut config, is_local) =
            (layers.resolve_for_evaluation(run)?, self.endpoint.is_none() && self.responses.is_none());
        config.choose_seller(is_local && self.local.device.resolved() != Device::Cpu);
        if config.domain == DomainName::Negotiation {
            ensure!(
                is_local || config.negotiation.seller != Seller::Backbone,
                "negotiation.seller=backbone needs a local model"
            );
            Endpoints::check_keys(&config)?;
        }
        Ok(config)
    }

    fn evaluate(&self) -> Result<Value> {
        let out = self.out.as_deref().context("--out is needed")?;
        let run = checking_input(|| self.run_of_model())?;
        let config = &checking_input(|| self.config(run.as_ref().map(|(_, config)| config)))?;
        let data = self.data.as_deref().unwrap_or(domain_file::HELDOUT);
        let locate = || {
            ensure!(self.data.is_some(), "--data is needed");
            locate(data, &config.domain.name())
        };
        let evaluation = |texts: Vec<String>| {
            let run = run.as_ref().filter(|(_, trained)| trained.domain == config.domain);
            let trained_on = run.map(|(run, _)| overlap::with_run(&config.domain, run, &texts)).transpose()?;
            anyhow::Ok(Evaluation { config, data, trained_on, out })
        };
        match &config.domain {
            DomainName::File(file) => {
                let mut domain = checking_input(|| domain_file::open(config, file, None))?;
                let all = checking_input(|| domain_file::values(&domain, data))?;
                let records = all.len();
                domain.heldout = first(all, config);
                self.of_subject(
                    &Evaluation { config, data, trained_on: None, out },
                    &Playing::new(config, domain)?,
                    records,
                )
            }
            DomainName::Or => {
                let all = checking_input(|| read_labelled_problems(&locate()?, &self.field))?;
                let (records, problems) = (all.len(), first(all, config));
                let evaluation = evaluation(problems.iter().map(|problem| problem.question.clone()).collect())?;
                self.of_subject(&evaluation, &Solving::new(config, problems), records)
            }
            DomainName::Math => {
                let all = checking_input(|| read_math_problems(&locate()?, &self.field, true))?;
                let (records, problems) = (all.len(), first(all, config));
                let evaluation = evaluation(problems.iter().map(|problem| problem.question.clone()).collect())?;
                self.of_subject(&evaluation, &Answering::new(config, problems), records)
            }
            DomainName::Negotiation => {
                let listings = first(checking_input(|| read_listings(&locate()?, &self.field))?, config);
                let evaluation = evaluation(listings.iter().map(|listing| listing.description.clone()).collect())?;
                self.of_subject(&evaluation, &Bargaining::new(config, listings), 0)
            }
        }
    }

    /// `records` counts those past `eval.size` too.
    fn of_subject(&self, evaluation: &Evaluation, benchmark: &impl Benchmark, records: usize) -> Result<Value> {
        if let Some(file) = &self.responses {
            let responses = checking_input(|| {
                ensure!(
                    !benchmark.is_dialogue(),
                    "a file of responses cannot hold a dialogue; use a model or --endpoint"
                );
                let responses = read_responses(file)?;
                ensure!(
                    [benchmark.rows(), records].contains(&responses.len()),
                    "{} has {} responses, and the data has {records} records; give one for each, in order",
                    file.display(),
                    responses.len()
                );
                Ok(responses)
            })?;
            let described = json!({"responses_sha256": sha256(json!(responses).to_string())});
            return evaluation.run(benchmark, described, Value::Null, || Ok(Subject::Responses(responses)));
        }
        if self.endpoint.is_none() {
            return self.of_local_model(evaluation, benchmark);
        }
        let settings = &evaluation.config.endpoint;
        checking_input(|| settings.key("endpoint"))?;
        let described = json!({"endpoint": settings.base_url, "model": settings.model});
        evaluation.run(benchmark, described, settings.request()?.into(), || {
            Ok(Subject::Endpoint(Box::new(Endpoint::open(
                "endpoint",
                settings,
                &evaluation.out.join("endpoint.jsonl"),
            )?)))
        })
    }

    fn of_local_model(&self, evaluation: &Evaluation, benchmark: &impl Benchmark) -> Result<Value> {
        let (config, (model, tokenizer)) =
            (evaluation.config, self.local.open_with(|_| evaluation.config.sampling.template())?);
        let (positions, mut limits) = (model.architecture.max_positions, config.sampling.clone());
        limits.temperature = config.eval.temperature;
        limits.max_new_tokens = limits.max_new_tokens.min(positions / 2).max(1);
        limits.max_prompt_tokens = limits.max_prompt_tokens.min(positions.saturating_sub(limits.max_new_tokens));
        let length = |row| Ok(tokenizer.prompt(&turns(&benchmark.prompt(row)))?.len());
        let posed = (0..benchmark.rows()).filter(|row| !benchmark.prompt(*row).is_empty());
        let lengths = checking_input(|| posed.map(length).collect::<Result<Vec<_>>>())?;
        let longest = if benchmark.is_dialogue() { usize::MAX } else { lengths.into_iter().max().unwrap_or(1) };
        let prompt_tokens = longest.min(limits.max_prompt_tokens);

        let described = model.describe()?;
        let mut sampling = json!({
            "temperature": limits.temperature,
            "max_new_tokens": limits.max_new_tokens,
            "precision": self.local.precision(),
        });
        // An evaluation that was stored before these settings has neither, and must still match.
        if limits.thinking.0.is_some() {
            sampling["thinking"] = json!(limits.thinking);
            sampling["date"] = json!(limits.date);
        }
        let work = Workload { prompt_tokens, new_tokens: limits.max_new_tokens, prompts: BATCH, ..Workload::default() };
        evaluation.run(benchmark, described, sampling, || {
            Ok(Subject::Local {
                policy: Box::new(self.local.load_with(config.clone(), model, &tokenizer, work)?),
                tokenizer: &tokenizer,
                limits,
            })
        })
    }
}
