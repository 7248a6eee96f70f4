//! Operations research: the execution rate (ER) and the solving accuracy (SA).

use super::{Benchmark, Subject, key, statistics::share};
use crate::{config::Config, endpoints::Endpoints};
use anyhow::Result;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use stretch_domains::{
    Message, Reply,
    data::{GivenProblem, sha256},
    or::{Execution, Format, Rule, learner_prompt},
    sandbox::Sandbox,
};

pub struct Solving<'a> {
    config: &'a Config,
    problems: Vec<GivenProblem>,
    sandbox: Sandbox,
}

#[derive(Serialize, Deserialize)]
pub struct Attempt {
    reply: Option<Reply>,
    execution: Execution,
}

impl<'a> Solving<'a> {
    pub fn new(config: &'a Config, problems: Vec<GivenProblem>) -> Self {
        Self { config, problems, sandbox: Sandbox::new(config.sandbox.clone()) }
    }
}

impl Benchmark for Solving<'_> {
    type Attempt = Attempt;

    fn rows(&self) -> usize {
        self.problems.len()
    }

    fn prompt(&self, row: usize) -> Vec<Message> {
        learner_prompt(&self.config.or, self.problems[row].question.clone())
    }

    fn protocol(&self) -> Result<Value> {
        let limits = &self.config.sandbox;
        Ok(json!({
            "data_sha256": sha256(serde_json::to_vec(&self.problems)?),
            "format": self.config.or.format,
            "limits": {"cpu_seconds": limits.cpu_seconds, "memory_mib": limits.memory_mib},
        }))
    }

    fn attempt(&self, subject: &Subject, _: &Endpoints, rows: &[usize]) -> Result<Vec<Attempt>> {
        let (format, no_reply) = (self.config.or.format, subject.why_no_reply());
        if format == Format::Python {
            self.sandbox.check()?;
        }
        let execute = |reply: Option<Reply>| {
            let execution = match &reply {
                Some(reply) => Execution::of(&reply.text, format, &self.sandbox)?,
                None => Execution::Unscored(no_reply.into()),
            };
            Ok(Attempt { reply, execution })
        };
        let chats: Vec<_> = rows.iter().map(|row| (self.prompt(*row), key(self.config, *row, 0))).collect();
        subject.replies(rows, &chats)?.into_par_iter().map(execute).collect()
    }

    fn is_scored(attempt: &Attempt) -> bool {
        attempt.execution.executed().is_some()
    }

    fn report(&self, attempts: &[Attempt]) -> (Vec<Value>, Value) {
        let (rule, rows) = (self.config.eval.rule, || attempts.iter().zip(&self.problems));
        let is_cut_off = |attempt: &Attempt| attempt.reply.as_ref().is_some_and(|reply| !reply.complete);
        let line = |(attempt, GivenProblem { answer, .. }): (&Attempt, &GivenProblem)| {
            json!({
                "executed": attempt.execution.executed(),
                "correct": attempt.execution.correct(*answer, rule),
                "reason": attempt.execution.reason(*answer, rule),
                "value": if let Execution::Optimum(value) = attempt.execution { Some(value) } else { None },
                "answer": answer,
                "cut_off": is_cut_off(attempt),
                "response": attempt.reply.as_ref().map(|reply| &reply.text),
            })
        };
        let accuracy = |rule| share(rows().map(|(attempt, problem)| attempt.execution.correct(problem.answer, rule)));
        let (er, sa) = (share(attempts.iter().map(|attempt| attempt.execution.executed())), accuracy(rule));
        let figures = json!({
            "rule": rule,
            "er": er.value,
            "sa": sa.value,
            "intervals": {"er": er.interval, "sa": sa.interval},
            "scored": sa.n,
            "unlabelled": self.problems.iter().filter(|problem| problem.answer.is_none()).count(),
            "cut_off": attempts.iter().filter(|attempt| is_cut_off(attempt)).count(),
            "sa_by_rule": Map::from_iter(Rule::ALL.map(|(name, rule)| (name.into(), json!(accuracy(rule))))),
        });
        (rows().map(line).collect(), figures)
    }
}
