//! Operations research: the execution rate (ER) and the solving accuracy (SA).

use super::{benchmark::Benchmark, results::Results, subject::Played};
use crate::config::Config;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use stretch_domains::{
    Message, Question, Reply,
    data::{GivenProblem, sha256},
    or::{Execution, Format, Rule, learner_prompt},
    sandbox::Sandbox,
};

pub struct OrBenchmark<'a> {
    config: &'a Config,
    problems: Vec<GivenProblem>,
    sandbox: Sandbox,
}

#[derive(Serialize, Deserialize)]
pub struct Attempt {
    reply: Option<Reply>,
    execution: Execution,
}

impl Attempt {
    fn is_cut_off(&self) -> bool {
        self.reply.as_ref().is_some_and(|reply| !reply.complete)
    }

    fn line(&self, problem: &GivenProblem, rule: Rule) -> Value {
        let optimum = if let Execution::Optimum(value) = self.execution { Some(value) } else { None };
        let under =
            |(name, rule): (&str, Rule)| (name.to_string(), json!(self.execution.correct(problem.answer, rule)));
        json!({
            "executed": self.execution.executed(),
            "correct": self.execution.correct(problem.answer, rule),
            "reason": self.execution.reason(problem.answer, rule),
            "correct_by_rule": Map::from_iter(Rule::ALL.map(under)),
            "value": optimum,
            "answer": problem.answer,
            "cut_off": self.is_cut_off(),
            "response": self.reply.as_ref().map(|reply| &reply.text),
        })
    }
}

impl<'a> OrBenchmark<'a> {
    pub fn new(config: &'a Config, problems: Vec<GivenProblem>) -> Self {
        Self { config, problems, sandbox: Sandbox::new(config.sandbox.clone()) }
    }
}

impl Benchmark for OrBenchmark<'_> {
    type Attempt = Attempt;

    fn rows(&self) -> usize {
        self.problems.len()
    }

    fn question(&self, row: usize) -> Question {
        let prompt = learner_prompt(&self.config.or, self.problems[row].question.clone());
        let format = self.config.or.format;
        let sandbox = self.sandbox.clone();
        Question::new("given", prompt, move |reply: &Message| Execution::grade(&reply.content, format, &sandbox))
    }

    fn prepare(&self) -> Result<()> {
        if self.config.or.format == Format::Python { self.sandbox.check() } else { Ok(()) }
    }

    fn protocol(&self) -> Result<Value> {
        let limits = &self.config.sandbox;
        Ok(json!({
            "data_sha256": sha256(serde_json::to_vec(&self.problems)?),
            "format": self.config.or.format,
            "limits": {"cpu_seconds": limits.cpu_seconds, "memory_mib": limits.memory_mib},
        }))
    }

    fn attempt(played: Played) -> Attempt {
        Attempt { reply: played.reply(), execution: played.grade.into() }
    }

    fn is_scored(attempt: &Attempt) -> bool {
        attempt.execution.executed().is_some()
    }

    fn lines(&self, attempts: &[Attempt]) -> Vec<Value> {
        let rule = self.config.eval.rule;
        attempts.iter().zip(&self.problems).map(|(attempt, problem)| attempt.line(problem, rule)).collect()
    }

    fn figures(&self, results: &Results) -> Value {
        let executed = results.share("executed");
        let solved = results.share("correct");
        let under =
            |(name, _): (&str, Rule)| (name.to_string(), json!(results.share(&format!("correct_by_rule/{name}"))));
        json!({
            "rule": self.config.eval.rule,
            "er": executed.value,
            "sa": solved.value,
            "intervals": {"er": executed.interval, "sa": solved.interval},
            "scored": solved.n,
            "unlabelled": self.problems.iter().filter(|problem| problem.answer.is_none()).count(),
            "cut_off": results.count("cut_off"),
            "sa_by_rule": Map::from_iter(Rule::ALL.map(under)),
        })
    }
}
