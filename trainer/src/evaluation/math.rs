//! Mathematics: the share of final answers that equal their label.

use super::{
    benchmark::{Benchmark, Report},
    subject::{Subject, key},
};
use crate::{config::Config, rollout::endpoints::Endpoints, support::statistics::share};
use anyhow::Result;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stretch_domains::{
    Message, Reply,
    data::{MathProblem, sha256},
    math::{Checker, MATH_VERIFY_VERSION, prompts},
};

pub struct MathBenchmark<'a> {
    config: &'a Config,
    problems: Vec<MathProblem>,
    checker: Checker,
}

#[derive(Serialize, Deserialize)]
pub struct Attempt {
    reply: Option<Reply>,
    value: Option<String>,
    correct: Option<bool>,
    reason: String,
}

impl Attempt {
    fn is_cut_off(&self) -> bool {
        self.reply.as_ref().is_some_and(|reply| !reply.complete)
    }

    fn line(&self, problem: &MathProblem) -> Value {
        json!({
            "executed": self.reply.as_ref().map(|_| self.value.is_some()),
            "correct": self.correct,
            "reason": self.reason,
            "value": self.value,
            "answer": problem.answer,
            "cut_off": self.is_cut_off(),
            "response": self.reply.as_ref().map(|reply| &reply.text),
        })
    }
}

impl<'a> MathBenchmark<'a> {
    pub fn new(config: &'a Config, problems: Vec<MathProblem>) -> Self {
        Self { config, problems, checker: Checker::new(config.sandbox.clone()) }
    }

    fn grade(&self, reply: Reply, label: Option<&str>) -> Result<Attempt> {
        let value = self.checker.final_answer(&reply.without_thinking().text)?;
        let (correct, reason) = match (&value, label) {
            (_, None) => (None, "there is no label".into()),
            (None, _) => (Some(false), "it gives no answer".into()),
            (Some(value), Some(label)) => match self.checker.same(label, value)? {
                Some(true) => (Some(true), "correct".into()),
                Some(false) => (Some(false), format!("its answer is {value}, and the label is {label}")),
                None => (None, "the label could not be compared in time; sandbox.cpu_seconds gives it more".into()),
            },
        };
        Ok(Attempt { reply: Some(reply), value, correct, reason })
    }
}

impl Benchmark for MathBenchmark<'_> {
    type Attempt = Attempt;

    fn rows(&self) -> usize {
        self.problems.len()
    }

    fn prompt(&self, row: usize) -> Vec<Message> {
        prompts::learner(&self.config.math, self.problems[row].question.clone())
    }

    fn protocol(&self) -> Result<Value> {
        let rule = format!("Math-Verify {MATH_VERIFY_VERSION}");
        Ok(json!({"data_sha256": sha256(serde_json::to_vec(&self.problems)?), "rule": rule}))
    }

    fn attempt(&self, subject: &Subject, _: &Endpoints, rows: &[usize]) -> Result<Vec<Attempt>> {
        self.checker.prepare()?;
        let no_reply = subject.why_no_reply();
        let grade = |(reply, row): (Option<Reply>, &usize)| match reply {
            Some(reply) => self.grade(reply, self.problems[*row].answer.as_deref()),
            None => Ok(Attempt { reply: None, value: None, correct: None, reason: no_reply.into() }),
        };
        let chats: Vec<_> = rows.iter().map(|row| (self.prompt(*row), key(self.config, *row, 0))).collect();
        subject.replies(rows, &chats)?.into_par_iter().zip(rows).map(grade).collect()
    }

    fn is_scored(attempt: &Attempt) -> bool {
        attempt.correct.is_some()
    }

    fn report(&self, attempts: &[Attempt]) -> Report {
        let accuracy = share(attempts.iter().map(|attempt| attempt.correct));
        Report {
            lines: attempts.iter().zip(&self.problems).map(|(attempt, problem)| attempt.line(problem)).collect(),
            figures: json!({
                "accuracy": accuracy.value,
                "intervals": {"accuracy": accuracy.interval},
                "scored": accuracy.n,
                "unlabelled": self.problems.iter().filter(|problem| problem.answer.is_none()).count(),
                "cut_off": attempts.iter().filter(|attempt| attempt.is_cut_off()).count(),
            }),
        }
    }
}
