//! `stretch eval`: checks its input, then has `evaluation` do what its folder still lacks.

use super::model::ModelArgs;
use crate::{
    config::{Config, Layers},
    evaluation::{BATCH, Evaluation, Subject, compare},
    exit::checking_input,
    overlap,
    rollout::turns,
    run_folder::stored_settings,
};
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use std::{
    io::Write,
    path::{Path, PathBuf},
};
use stretch_domains::{
    data::{GivenProblem, Renaming, locate, read_labelled_problems, read_responses, sha256},
    endpoint::Endpoint,
};
use stretch_model::Workload;

const LOCAL: [&str; 3] = ["backbone", "adapter", "run"];

#[derive(clap::Args)]
#[command(mut_arg("backbone", |arg| arg.required_unless_present_any(["endpoint", "responses", "compare"])))]
pub struct Eval {
    #[arg(long, value_parser = ["or"], required_unless_present = "compare")]
    domain: Option<String>,
    /// A name from `stretch data --list`, or a path
    #[arg(long, value_name = "NAME|PATH", required_unless_present = "compare")]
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

impl Eval {
    pub fn run(&self) -> Result<()> {
        let report = match (&self.compare[..], &self.data, &self.out) {
            ([first, second], ..) => checking_input(|| compare(first, second))?,
            (_, data, out) => {
                self.evaluate(data.as_ref().context("--data is missing")?, out.as_ref().context("--out is missing")?)?
            }
        };
        Ok(writeln!(std::io::stdout(), "{report:#}")?)
    }

    fn config(&self) -> Result<Config> {
        let mut layers = Layers::default();
        layers.add_arguments(&self.config, &self.set)?;
        for (key, flag) in [("endpoint.base_url", &self.endpoint), ("endpoint.model", &self.model)] {
            flag.iter().for_each(|text| layers.set(key, text.as_str()));
        }
        let run = self.local.run.as_deref().map(|run| stored_settings(run)?.resolve(false)).transpose()?;
        layers.resolve_for_evaluation(run.as_ref())
    }

    fn evaluate(&self, data: &str, out: &Path) -> Result<Value> {
        let config = checking_input(|| self.config())?;
        let all = checking_input(|| read_labelled_problems(&locate(data, "or")?, &self.field))?;
        let problems = &all[..if config.eval.size == 0 { all.len() } else { all.len().min(config.eval.size) }];
        let run = self.local.run.as_deref().or_else(|| self.local.adapter.as_deref()?.parent());
        let trained_on = run.map(|run| overlap::with_run(run, problems)).transpose()?.flatten();
        let evaluation = Evaluation { config: &config, data, problems, trained_on, out };
        match (&self.responses, &self.endpoint) {
            (Some(file), _) => of_responses(&evaluation, file, &all),
            (_, Some(_)) => of_endpoint(&evaluation),
            _ => self.of_local_model(&evaluation),
        }
    }

    fn of_local_model(&self, evaluation: &Evaluation) -> Result<Value> {
        let (config, (model, tokenizer)) = (evaluation.config, self.local.open()?);
        let encode = |problem| tokenizer.prompt(&turns(&evaluation.prompt(problem)));
        let prompts = checking_input(|| evaluation.problems.iter().map(encode).collect::<Result<Vec<_>>>())?;
        let positions = model.architecture.max_positions;
        let new_tokens = config.sampling.max_new_tokens.min(positions / 2).max(1);
        let room = config.sampling.max_prompt_tokens.min(positions.saturating_sub(new_tokens));
        let prompts: Vec<_> = prompts.into_iter().map(|prompt| (prompt.len() <= room).then_some(prompt)).collect();
        let longest = prompts.iter().flatten().map(Vec::len).max().unwrap_or(1);

        let digest = |values: Vec<f32>| sha256(values.into_iter().flat_map(f32::to_le_bytes).collect::<Vec<_>>());
        let adapter = model.adapter.as_ref().map(|adapter| adapter.values().map(digest)).transpose()?;
        let described = json!({"backbone": model.source.name(), "adapter_sha256": adapter});
        let sampling = json!({
            "temperature": config.eval.temperature,
            "max_new_tokens": new_tokens,
            "seed": config.seed,
            "precision": self.local.precision(),
        });
        let work = Workload { prompt_tokens: longest, new_tokens, prompts: BATCH, ..Workload::default() };
        evaluation.run(described, sampling, || {
            let policy = Box::new(self.local.load(model, &tokenizer, work)?);
            Ok(Subject::Local { policy, tokenizer: &tokenizer, prompts, new_tokens })
        })
    }
}

fn of_responses(evaluation: &Evaluation, file: &Path, all: &[GivenProblem]) -> Result<Value> {
    let responses = checking_input(|| {
        let responses = read_responses(file)?;
        let (count, records) = (responses.len(), evaluation.problems.len());
        ensure!(
            [records, all.len()].contains(&count),
            "{} has {count} responses, and the data has {records} records; give one for each, in order",
            file.display()
        );
        Ok(responses)
    })?;
    let described = json!({"responses_sha256": sha256(json!(responses).to_string())});
    evaluation.run(described, Value::Null, || Ok(Subject::Responses(responses)))
}

fn of_endpoint(evaluation: &Evaluation) -> Result<Value> {
    let settings = &evaluation.config.endpoint;
    checking_input(|| settings.key("endpoint"))?;
    let described = json!({"endpoint": settings.base_url, "model": settings.model});
    evaluation.run(described, settings.request()?.into(), || {
        Ok(Subject::Endpoint(Box::new(Endpoint::open("endpoint", settings, &evaluation.out.join("endpoint.jsonl"))?)))
    })
}
