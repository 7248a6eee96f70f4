//! Mathematics: the share of final answers that equal their label.

use super::{benchmark::Benchmark, results::Results, subject::Played};
use crate::config::Config;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stretch_domains::{
    Grade, Message, Question, Reply,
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
}

impl Benchmark for MathBenchmark<'_> {
    type Attempt = Attempt;

    fn rows(&self) -> usize {
        self.problems.len()
    }

    fn question(&self, row: usize) -> Question {
        let MathProblem { question, answer } = self.problems[row].clone();
        let checker = self.checker.clone();
        let prompt = prompts::learner(&self.config.math, question.clone());
        let grade = move |reply: &Message| {
            let grade = checker.grade(&question, reply, answer.as_deref())?;
            Ok(if answer.is_some() {
                grade
            } else {
                Grade { answer: grade.answer, ..Grade::new(None, "there is no label") }
            })
        };
        Question::new("given", prompt, grade)
    }

    fn prepare(&self) -> Result<()> {
        self.checker.prepare()
    }

    fn protocol(&self) -> Result<Value> {
        let rule = format!("Math-Verify {MATH_VERIFY_VERSION}, with no credit for a copy or a stump");
        Ok(json!({"data_sha256": sha256(serde_json::to_vec(&self.problems)?), "rule": rule}))
    }

    fn attempt(played: Played) -> Attempt {
        let correct = played.grade.score.map(|score| score == 1.0);
        Attempt { reply: played.reply(), value: played.grade.answer, correct, reason: played.grade.reason }
    }

    fn is_scored(attempt: &Attempt) -> bool {
        attempt.correct.is_some()
    }

    fn lines(&self, attempts: &[Attempt]) -> Vec<Value> {
        attempts.iter().zip(&self.problems).map(|(attempt, problem)| attempt.line(problem)).collect()
    }

    fn figures(&self, results: &Results) -> Value {
        let accuracy = results.share("correct");
        json!({
            "accuracy": accuracy.value,
            "intervals": {"accuracy": accuracy.interval},
            "scored": accuracy.n,
            "unlabelled": self.problems.iter().filter(|problem| problem.answer.is_none()).count(),
            "cut_off": results.count("cut_off"),
        })
    }
}
