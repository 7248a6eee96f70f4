//! A user's own rewards: the share of questions at which the score reaches `reward.success`, and the mean score.

use super::{
    benchmark::{Benchmark, Report},
    subject::Subject,
};
use crate::{
    config::Config,
    rollout::endpoints::Endpoints,
    support::statistics::{average, share},
};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use stretch_domains::{Domain, Message, Question};

pub struct CustomBenchmark<'a, D: Domain> {
    config: &'a Config,
    domain: D,
    data_sha256: String,
    /// What decides a score.
    rule: Value,
    /// Those without a prompt are unscored.
    questions: Vec<Question<D::Truth>>,
}

#[derive(Serialize, Deserialize)]
pub struct Attempt {
    score: Option<f64>,
    #[serde(default)]
    rewards: BTreeMap<String, f64>,
    reason: String,
    dialogue: Vec<Message>,
}

impl<'a, D: Domain> CustomBenchmark<'a, D> {
    /// At the domain's held-out questions.
    pub fn new(config: &'a Config, domain: D, data_sha256: String, mut rule: Value) -> Result<Self> {
        rule["max_turns"] = domain.max_turns().into();
        if config.reward.success != 1.0 {
            rule["success"] = config.reward.success.into();
        }
        Ok(Self { config, questions: domain.heldout(usize::MAX)?, domain, data_sha256, rule })
    }

    fn is_correct(&self, attempt: &Attempt) -> Option<bool> {
        attempt.score.map(|score| score >= self.config.reward.success)
    }

    fn line(&self, attempt: &Attempt, question: &Question<D::Truth>) -> Value {
        let mut line = json!({
            "executed": attempt.score.map(|_| true),
            "correct": self.is_correct(attempt),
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

impl<D: Domain<Truth: Clone>> Benchmark for CustomBenchmark<'_, D> {
    type Attempt = Attempt;

    fn rows(&self) -> usize {
        self.questions.len()
    }

    fn prompt(&self, row: usize) -> Vec<Message> {
        self.questions[row].prompt.clone()
    }

    fn is_dialogue(&self) -> bool {
        self.domain.max_turns() > 1
    }

    fn protocol(&self) -> Result<Value> {
        Ok(json!({"domain": self.config.domain.table(), "data_sha256": self.data_sha256, "rule": self.rule}))
    }

    fn attempt(&self, subject: &Subject, endpoints: &Endpoints, rows: &[usize]) -> Result<Vec<Attempt>> {
        let questions = rows.iter().map(|row| self.questions[*row].clone()).collect();
        let mut attempts = Vec::new();
        for episode in subject.play(&self.domain, rows, questions, endpoints, self.config)? {
            let dialogue = episode.dialogue.clone();
            let grade = episode.into_grade();
            attempts.push(Attempt { score: grade.score, rewards: grade.parts, reason: grade.reason, dialogue });
        }
        Ok(attempts)
    }

    fn is_scored(attempt: &Attempt) -> bool {
        attempt.score.is_some()
    }

    fn report(&self, attempts: &[Attempt]) -> Report {
        let accuracy = share(attempts.iter().map(|attempt| self.is_correct(attempt)));
        let score = average(attempts.iter().map(|attempt| attempt.score));
        Report {
            lines: attempts
                .iter()
                .zip(&self.questions)
                .map(|(attempt, question)| self.line(attempt, question))
                .collect(),
            figures: json!({
                "accuracy": accuracy.value,
                "score": score.value,
                "intervals": {"accuracy": accuracy.interval, "score": score.interval},
                "scored": accuracy.n,
            }),
        }
    }
}
