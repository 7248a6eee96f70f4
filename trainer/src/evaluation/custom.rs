//! A user's own rewards: the mean score, each function's mean, and the share of right answers where that has a meaning.

use super::{benchmark::Benchmark, results::Results, subject::Played};
use crate::config::{Config, Criterion, Success};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use stretch_domains::{Message, Problems, Question, score_of_a_failure};

pub struct CustomBenchmark<'a> {
    config: &'a Config,
    criterion: Criterion,
    max_turns: usize,
    pub has_environment: bool,
    data_sha256: String,
    /// What decides a score.
    rule: Value,
    /// Those without a prompt are unscored.
    questions: Vec<Question>,
    problems: Vec<Option<String>>,
}

#[derive(Serialize, Deserialize)]
pub struct Attempt {
    score: Option<f64>,
    #[serde(default)]
    rewards: BTreeMap<String, f64>,
    reason: String,
    /// The grader failed on it.
    #[serde(default)]
    failed: bool,
    dialogue: Vec<Message>,
}

impl<'a> CustomBenchmark<'a> {
    /// It scores the held-out questions of `problems`.
    pub fn new(config: &'a Config, problems: &dyn Problems, data_sha256: String, mut rule: Value) -> Result<Self> {
        let max_turns = problems.max_turns();
        rule["max_turns"] = max_turns.into();
        let criterion = config.criterion()?;
        if criterion != Criterion::Total(1.0) && config.reward.success != Success::Function(String::new()) {
            rule["success"] = json!(config.reward.success);
        }
        let questions = problems.heldout(usize::MAX)?;
        let problems = questions.iter().map(|question| problems.problem(question)).collect();
        Ok(Self { config, criterion, has_environment: false, questions, problems, max_turns, data_sha256, rule })
    }

    fn line(&self, attempt: &Attempt, question: &Question, has_accuracy: bool, lowest: f64) -> Value {
        let is_met = self.criterion.is_met(attempt.score, &attempt.rewards).filter(|_| has_accuracy);
        let mut line = json!({
            "executed": attempt.score.map(|_| true),
            "correct": is_met.map(|is_met| is_met && !attempt.failed),
            "reason": attempt.reason,
            "score": if attempt.failed { Some(lowest) } else { attempt.score },
            "kind": question.kind,
            "dialogue": attempt.dialogue,
        });
        if !attempt.rewards.is_empty() {
            line["rewards"] = json!(attempt.rewards);
        }
        line
    }
}

impl Benchmark for CustomBenchmark<'_> {
    type Attempt = Attempt;

    fn rows(&self) -> usize {
        self.questions.len()
    }

    fn question(&self, row: usize) -> Question {
        self.questions[row].clone()
    }

    fn max_turns(&self) -> usize {
        self.max_turns
    }

    fn has_environment(&self) -> bool {
        self.has_environment
    }

    fn problem(&self, row: usize) -> Option<String> {
        self.problems[row].clone()
    }

    fn protocol(&self) -> Result<Value> {
        Ok(json!({"domain": self.config.domain.table(), "data_sha256": self.data_sha256, "rule": self.rule}))
    }

    fn attempt(Played { dialogue, grade, .. }: Played) -> Attempt {
        Attempt { score: grade.score, rewards: grade.parts, failed: grade.malformed, reason: grade.reason, dialogue }
    }

    fn is_scored(attempt: &Attempt) -> bool {
        attempt.score.is_some()
    }

    fn lines(&self, attempts: &[Attempt]) -> Vec<Value> {
        let has_accuracy = attempts.iter().all(|attempt| self.criterion.has_meaning(&attempt.rewards));
        let lowest = score_of_a_failure(attempts.iter().map(|attempt| attempt.score));
        attempts
            .iter()
            .zip(&self.questions)
            .map(|(attempt, question)| self.line(attempt, question, has_accuracy, lowest))
            .collect()
    }

    fn figures(&self, results: &Results) -> Value {
        let accuracy = results.share("correct");
        let score = results.average("score");
        let mut figures = json!({
            "accuracy": accuracy.value,
            "score": score.value,
            "intervals": {"accuracy": accuracy.interval, "score": score.interval},
            "scored": score.n,
        });
        for name in results.reward_names() {
            let mean = results.average(&format!("rewards/{name}"));
            figures["rewards"][name] = json!(mean.value);
            figures["intervals"]["rewards"][name] = json!(mean.interval);
        }
        figures
    }
}
