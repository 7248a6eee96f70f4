//! What a run needs from its task. A `key` is all the randomness that a method may use.

use crate::{Context, Message, PastQuestion, Prompt, Question, base_model::Modeller};
use anyhow::Result;
use serde::{Deserialize, Serialize};

/// What every task has, with a Scaffolder or without.
pub trait Problems: Sync {
    /// The contexts or rows in an epoch.
    fn epoch_size(&self) -> usize;

    /// The most messages of the Learner in an attempt.
    fn max_turns(&self) -> usize {
        1
    }

    /// Sets up what grading needs, so that a lasting fault shows before any training.
    fn prepare(&self) -> Result<()> {
        Ok(())
    }

    /// Held-out questions with the same value are one problem. `None` is like no other.
    fn problem(&self, _question: &Question) -> Option<String> {
        None
    }

    /// Questions that share no base problem with training. They are the same in every run.
    fn heldout(&self, count: usize) -> Result<Vec<Question>>;
}

/// A task for self-play. Where a method takes an `index`, successive ones go through every kind.
pub trait Domain: Problems {
    /// The context at this place in the epoch. Without a `level`, a generated one has any.
    fn context(&self, place: usize, level: Option<usize>, key: u64) -> Result<Box<dyn Context>>;

    /// The same, for a Scaffolder that may be shown the `past`, oldest first.
    fn context_after(
        &self,
        _past: &[&PastQuestion],
        place: usize,
        level: Option<usize>,
        key: u64,
    ) -> Result<Box<dyn Context>> {
        self.context(place, level, key)
    }

    /// Whether the Scaffolder's prompts come with an idea, unless they are for `Reader::Unaided`.
    fn has_hints(&self) -> bool {
        false
    }

    /// Whether `Context::grown` is worth asking.
    fn can_grow(&self) -> bool {
        false
    }

    /// Whether a place gives the same context in every epoch.
    fn has_given_contexts(&self) -> bool;

    /// The highest `level` at which generated contexts are any larger.
    fn top_level(&self) -> usize {
        0
    }

    /// `None` unless the contexts are given, and a question needs their base model.
    fn modeller(&self) -> Option<&dyn Modeller> {
        None
    }

    /// How the Scaffolder's reply must start. A model that does not think first has it written for it.
    fn opening(&self) -> String {
        String::new()
    }

    /// The kinds of question that a curriculum may ask for.
    fn kinds(&self) -> Vec<String> {
        Vec::new()
    }

    /// Warm-up examples for both roles on one problem.
    fn demonstrations(&self, _index: usize, _key: u64) -> Result<Vec<Demonstration>> {
        Ok(Vec::new())
    }

    /// A warm-up example for a Scaffolder that is asked for a kind.
    fn asking_demonstration(&self, _index: usize, _key: u64) -> Result<Option<Demonstration>> {
        Ok(None)
    }

    /// `None` if the domain has no choice of verifiers.
    fn trial(&self, _index: usize, _key: u64) -> Result<Option<Trial>> {
        Ok(None)
    }

    /// `None` where no program is audited.
    fn audit_pair(&self, _index: usize, _key: u64) -> Result<Option<AuditPair>> {
        Ok(None)
    }
}

/// A generated problem belongs to one split, whatever its wording.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Split {
    #[serde(skip)]
    Training,
    /// For choosing settings.
    Dev,
    /// For reporting.
    Test,
}

/// A prompt and the reply to imitate.
pub struct Demonstration {
    pub prompt: Prompt,
    pub reply: String,
    /// In a dialogue, what the Learner is told next, each time with its reply to that.
    pub later: Vec<(Vec<Message>, String)>,
    pub is_scaffolders: bool,
}

impl Demonstration {
    pub fn of_scaffolder(prompt: Prompt, reply: String) -> Self {
        Self { prompt, reply, later: Vec::new(), is_scaffolders: true }
    }

    pub fn of_learner(prompt: Prompt, reply: String, later: Vec<(Vec<Message>, String)>) -> Self {
        Self { prompt, reply, later, is_scaffolders: false }
    }
}

/// A question with an exact truth, and how a Scaffolder would have posed it: a test for the verifier in use.
pub struct Trial {
    pub exact: Question,
    pub context: Box<dyn Context>,
    /// The Scaffolder's reply, or its start if `unfinished`.
    pub reply: String,
    pub unfinished: bool,
}

/// Two replies of a Scaffolder with the same words: a test for the auditor.
pub struct AuditPair {
    pub context: Box<dyn Context>,
    pub matching: String,
    /// Its program differs from the words in one detail, which changes the answer.
    pub mismatched: String,
}
