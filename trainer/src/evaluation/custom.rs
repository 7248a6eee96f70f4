//! A user's own rewards: the mean score, each function's mean, and the share of right answers where that has a meaning.

use super::{benchmark::Benchmark, results::Results, subject::Played};
use crate::config::{Config, Criterion, Success};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use stretch_domains::{Message, Problems, Question};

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
}

#[derive(Serialize, Deserialize)]
pub struct Attempt {
    score: Option<f64>,
    #[serde(default)]
    rewards: BTreeMap<String, f64>,
    reason: String,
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
        Ok(Self {
            config,
            criterion,
            has_environment: false,
            questions: problems.heldout(usize::MAX)?,
            max_turns,
            data_sha256,
            rule,
        })
    }

    fn line(&self, attempt: &Attempt, question: &Question, has_accuracy: bool) -> Value {
        let mut line = json!({
            "executed": attempt.score.map(|_| true),
            "correct": self.criterion.is_met(attempt.score, &attempt.rewards).filter(|_| has_accuracy),
            "reason": attempt.reason,
            "score": attempt.score,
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

    /// Copies of a row may differ in an index. Elsewhere a record holds what the prompt hides.
    fn problem(&self, row: usize) -> Option<Value> {
        let Question { prompt, record, .. } = &self.questions[row];
        let is_all_in_prompt = !self.config.domain.is_self_play() && !self.is_dialogue();
        (!self.has_environment).then(|| if is_all_in_prompt { json!(prompt) } else { json!(record) })
    }

    fn protocol(&self) -> Result<Value> {
        Ok(json!({"domain": self.config.domain.table(), "data_sha256": self.data_sha256, "rule": self.rule}))
    }

    fn attempt(Played { dialogue, grade, .. }: Played) -> Attempt {
        Attempt { score: grade.score, rewards: grade.parts, reason: grade.reason, dialogue }
    }

    fn is_scored(attempt: &Attempt) -> bool {
        attempt.score.is_some()
    }

    fn lines(&self, attempts: &[Attempt]) -> Vec<Value> {
        let has_accuracy = attempts.iter().all(|attempt| self.criterion.has_meaning(&attempt.rewards));
        attempts
            .iter()
            .zip(&self.questions)
            .map(|(attempt, question)| self.line(attempt, question, has_accuracy))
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
