//! Operations research: the execution rate (ER) and the solving accuracy (SA).

use super::{
    benchmark::{Benchmark, Report},
    subject::Played,
};
use crate::{
    config::Config,
    support::statistics::{Estimate, share},
};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use stretch_domains::{
    Question, Reply,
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
        json!({
            "executed": self.execution.executed(),
            "correct": self.execution.correct(problem.answer, rule),
            "reason": self.execution.reason(problem.answer, rule),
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

    fn accuracy(&self, attempts: &[Attempt], rule: Rule) -> Estimate {
        let rows = attempts.iter().zip(&self.problems);
        share(rows.map(|(attempt, problem)| attempt.execution.correct(problem.answer, rule)))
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
        Question::new("given", prompt, move |reply: &str| Execution::grade(reply, format, &sandbox))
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

    fn report(&self, attempts: &[Attempt]) -> Report {
        let rule = self.config.eval.rule;
        let executed = share(attempts.iter().map(|attempt| attempt.execution.executed()));
        let solved = self.accuracy(attempts, rule);
        let mut solved_by_rule = Map::new();
        for (name, rule) in Rule::ALL {
            solved_by_rule.insert(name.into(), json!(self.accuracy(attempts, rule)));
        }
        Report {
            lines: attempts.iter().zip(&self.problems).map(|(attempt, problem)| attempt.line(problem, rule)).collect(),
            figures: json!({
                "rule": rule,
                "er": executed.value,
                "sa": solved.value,
                "intervals": {"er": executed.interval, "sa": solved.interval},
                "scored": solved.n,
                "unlabelled": self.problems.iter().filter(|problem| problem.answer.is_none()).count(),
                "cut_off": attempts.iter().filter(|attempt| attempt.is_cut_off()).count(),
                "sa_by_rule": solved_by_rule,
            }),
        }
    }
}
