//! A user's own domain: the share of questions at which the score is 1, and the mean score.

use super::{
    benchmark::{Benchmark, Report},
    subject::{Dialogue, Subject},
};
use crate::{
    config::Config,
    rollout::endpoints::Endpoints,
    support::statistics::{average, share},
};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stretch_domains::{Domain, Message, Question, custom::Custom, data::sha256};

pub struct CustomBenchmark<'a> {
    config: &'a Config,
    domain: Custom,
    /// Those without a prompt are unscored.
    questions: Vec<Question<String>>,
}

#[derive(Serialize, Deserialize)]
pub struct Attempt {
    score: Option<f64>,
    reason: String,
    dialogue: Vec<Message>,
}

impl Attempt {
    fn is_correct(&self) -> Option<bool> {
        self.score.map(|score| score >= 1.0)
    }

    fn line(&self, question: &Question<String>) -> Value {
        json!({
            "executed": self.score.map(|_| true),
            "correct": self.is_correct(),
            "reason": self.reason,
            "score": self.score,
            "kind": question.kind,
            "dialogue": self.dialogue,
        })
    }
}

impl<'a> CustomBenchmark<'a> {
    /// At the domain's held-out questions.
    pub fn new(config: &'a Config, domain: Custom) -> Result<Self> {
        Ok(Self { config, questions: domain.heldout(usize::MAX)?, domain })
    }
}

impl Benchmark for CustomBenchmark<'_> {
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
        Ok(json!({
            "domain": "custom",
            "data_sha256": sha256(self.domain.heldout.join("\n")),
            "rule": {"file_sha256": sha256(&self.domain.file().source), "max_turns": self.domain.max_turns()},
        }))
    }

    fn attempt(&self, subject: &Subject, _: &Endpoints, rows: &[usize]) -> Result<Vec<Attempt>> {
        let mut dialogues: Vec<_> = rows.iter().map(|row| Dialogue::new(*row, self.questions[*row].clone())).collect();
        for dialogue in dialogues.iter_mut().filter(|dialogue| dialogue.question.prompt.is_empty()) {
            dialogue.episode.give_up("learner_prompt() failed");
        }
        for _ in 0..self.domain.max_turns() {
            subject.speak(&self.domain, &mut dialogues, self.config)?;
        }
        let mut attempts = Vec::new();
        for Dialogue { episode, .. } in dialogues {
            let dialogue = episode.dialogue.clone();
            let grade = episode.into_grade();
            attempts.push(Attempt { score: grade.score, reason: grade.reason, dialogue });
        }
        Ok(attempts)
    }

    fn is_scored(attempt: &Attempt) -> bool {
        attempt.score.is_some()
    }

    fn report(&self, attempts: &[Attempt]) -> Report {
        let accuracy = share(attempts.iter().map(Attempt::is_correct));
        let score = average(attempts.iter().map(|attempt| attempt.score));
        Report {
            lines: attempts.iter().zip(&self.questions).map(|(attempt, question)| attempt.line(question)).collect(),
            figures: json!({
                "accuracy": accuracy.value,
                "score": score.value,
                "intervals": {"accuracy": accuracy.interval, "score": score.interval},
                "scored": accuracy.n,
            }),
        }
    }
}
