//! What the Learner still has to learn, by kind and by context. Only the attempts of training count here.

use super::turn::{QuestionRecord, Turn};
use crate::config::Guidance;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// How far one question moves a need.
const STEP: f64 = 0.25;

/// A need is the recent share of questions that taught the Learner something. What was never tried has 1.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Needs {
    kinds: BTreeMap<String, f64>,
    /// Of given contexts as they stand, by index.
    given: BTreeMap<String, Standing>,
    /// Of all generated contexts together, since none comes twice.
    generated: Standing,
}

/// How the Learner does at a context as it stands.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Standing {
    /// Times in a row that every attempt succeeded.
    pub always_solved: usize,
}

impl Needs {
    pub fn kind_weight(&self, kind: &str, settings: &Guidance) -> f64 {
        let need = self.kinds.get(kind).copied().unwrap_or(1.0);
        1.0 - settings.focus + settings.focus * need
    }

    /// Takes the index of a given context, or `None` for a generated one.
    pub fn standing(&self, given: Option<usize>) -> Standing {
        given.map_or(self.generated, |index| self.given.get(&index.to_string()).copied().unwrap_or_default())
    }

    pub fn forget_generated_contexts(&mut self) {
        self.generated = Standing::default();
    }

    pub fn observe(&mut self, turn: &Turn, kinds: &[String], has_given_contexts: bool) {
        for group in &turn.groups {
            for question in &group.questions {
                let Some(success_rate) = question.own_success_rate() else { continue };
                let is_grown = !group.lineage.texts.is_empty();
                if question.is_bare && is_grown {
                    continue;
                }
                if question.is_bare {
                    self.observe_context(has_given_contexts.then_some(group.lineage.index), success_rate);
                } else if let Some(kind) = question.kind.as_ref().filter(|kind| kinds.contains(kind)) {
                    self.observe_kind(kind, question);
                }
            }
        }
    }

    fn observe_kind(&mut self, kind: &str, question: &QuestionRecord) {
        let need = self.kinds.entry(kind.into()).or_insert(1.0);
        *need += STEP * (f64::from(question.teaches()) - *need);
    }

    fn observe_context(&mut self, given: Option<usize>, success_rate: f64) {
        let standing = match given {
            Some(index) => self.given.entry(index.to_string()).or_default(),
            None => &mut self.generated,
        };
        let always_solved = if success_rate == 1.0 { standing.always_solved + 1 } else { 0 };
        *standing = Standing { always_solved };
    }
}
