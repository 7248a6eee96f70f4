//! A user's own domain: the share of questions at which the score is 1, and the mean score.

use super::{
    Benchmark, Subject,
    statistics::{average, share},
};
use crate::{config::Config, endpoints::Endpoints};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stretch_domains::{Domain, Episode, Message, Question, custom::Custom, data::sha256};

pub struct Playing<'a> {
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

impl<'a> Playing<'a> {
    /// At the domain's held-out questions.
    pub fn new(config: &'a Config, domain: Custom) -> Result<Self> {
        Ok(Self { config, questions: domain.heldout(usize::MAX)?, domain })
    }
}

impl Benchmark for Playing<'_> {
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
        let mut games: Vec<_> =
            rows.iter().map(|row| (*row, self.questions[*row].clone(), Episode::default())).collect();
        for (.., episode) in games.iter_mut().filter(|(_, question, _)| question.prompt.is_empty()) {
            episode.give_up("learner_prompt() failed");
        }
        for _ in 0..self.domain.max_turns() {
            subject.speak(&self.domain, &mut games, self.config)?;
        }
        let attempt = |(.., episode): (_, _, Episode)| {
            let (dialogue, grade) = (episode.dialogue.clone(), episode.into_grade());
            Attempt { score: grade.score, reason: grade.reason, dialogue }
        };
        Ok(games.into_iter().map(attempt).collect())
    }

    fn is_scored(attempt: &Attempt) -> bool {
        attempt.score.is_some()
    }

    fn report(&self, attempts: &[Attempt]) -> (Vec<Value>, Value) {
        let correct = |attempt: &Attempt| attempt.score.map(|score| score >= 1.0);
        let line = |(attempt, question): (&Attempt, &Question<String>)| {
            json!({
                "executed": attempt.score.map(|_| true),
                "correct": correct(attempt),
                "reason": attempt.reason,
                "score": attempt.score,
                "kind": question.kind,
                "dialogue": attempt.dialogue,
            })
        };
        let (accuracy, score) =
            (share(attempts.iter().map(correct)), average(attempts.iter().map(|attempt| attempt.score)));
        let figures = json!({
            "accuracy": accuracy.value,
            "score": score.value,
            "intervals": {"accuracy": accuracy.interval, "score": score.interval},
            "scored": accuracy.n,
        });
        (attempts.iter().zip(&self.questions).map(line).collect(), figures)
    }
}
