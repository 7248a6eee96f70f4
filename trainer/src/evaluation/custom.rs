//! A user's own rewards: the share of questions at which the score reaches `reward.success`, and the mean score.

use super::{
    benchmark::{Benchmark, Report},
    subject::Played,
};
use crate::{
    config::Config,
    support::statistics::{average, share},
};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use stretch_domains::{Message, Problems, Question};

pub struct CustomBenchmark<'a> {
    config: &'a Config,
    max_turns: usize,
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
        if config.reward.success != 1.0 {
            rule["success"] = config.reward.success.into();
        }
        Ok(Self { config, questions: problems.heldout(usize::MAX)?, max_turns, data_sha256, rule })
    }

    fn is_correct(&self, attempt: &Attempt) -> Option<bool> {
        attempt.score.map(|score| score >= self.config.reward.success)
    }

    fn line(&self, attempt: &Attempt, question: &Question) -> Value {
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

    fn protocol(&self) -> Result<Value> {
        Ok(json!({"domain": self.config.domain.table(), "data_sha256": self.data_sha256, "rule": self.rule}))
    }

    fn attempt(Played { dialogue, grade, .. }: Played) -> Attempt {
        Attempt { score: grade.score, rewards: grade.parts, reason: grade.reason, dialogue }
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
