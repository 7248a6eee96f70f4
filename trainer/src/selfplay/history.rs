//! The newest valid questions with their p. A prompt may show them, and a mastered one comes back as a context.

use super::{lineage::Lineage, turn::Turn};
use crate::support::keys::Key;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use stretch_domains::PastQuestion;

/// Those that a prompt may be shown. As many are always kept.
const SHOWN: usize = 64;
/// For each of a step's contexts: the questions of about four steps.
const KEPT_PER_CONTEXT: usize = 32;
/// The least p of a question that counts as mastered.
const MASTERED: f64 = 0.75;
const CANDIDATES: usize = 8;

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    /// Its last text is the question's own.
    lineage: Lineage,
    question: PastQuestion,
    solution_length: Option<f64>,
}

/// Oldest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct History(VecDeque<Entry>);

impl History {
    /// Takes the questions that an author wrote, and that stood as they were written.
    pub fn add(&mut self, turn: &Turn, contexts_per_step: usize) {
        for group in &turn.groups {
            for question in group.questions.iter().filter(|question| question.is_written()) {
                let Some(p) = question.own_success_rate() else { continue };
                let mut lineage = group.lineage.clone();
                if !question.record.is_empty() {
                    lineage.texts.clear();
                }
                lineage.texts.push(question.text.clone());
                lineage.record.clone_from(&question.record);
                let past = PastQuestion { record: question.record.clone(), p };
                self.0.push_back(Entry { lineage, question: past, solution_length: question.solution_length });
            }
        }
        let excess = self.0.len().saturating_sub(SHOWN.max(KEPT_PER_CONTEXT * contexts_per_step));
        self.0.drain(..excess);
    }

    pub fn past(&self) -> Vec<&PastQuestion> {
        self.0.iter().skip(self.0.len().saturating_sub(SHOWN)).map(|entry| &entry.question).collect()
    }

    /// A few at random, those with the longest solutions first. Otherwise new, short questions would crowd them out.
    pub fn mastered(&self, key: Key) -> Vec<&Lineage> {
        let mut mastered: Vec<_> = self.0.iter().filter(|entry| entry.question.p >= MASTERED).collect();
        key.shuffle(&mut mastered);
        mastered.truncate(CANDIDATES);
        let length = |entry: &Entry| entry.solution_length.unwrap_or_default();
        mastered.sort_by(|a, b| length(b).total_cmp(&length(a)));
        mastered.into_iter().map(|entry| &entry.lineage).collect()
    }
}
