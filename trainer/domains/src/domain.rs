//! What the training loop needs from a task.
//!
//! There are three kinds of failure. The policy's own scores 0. A passing fault leaves an item unscored.
//! A lasting fault is an `Err`, and stops the run.

use crate::{
    Ask, Audit, Playing, Reader,
    base_model::{BaseModel, Modeller},
};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub role: String,
    pub content: String,
}

impl Message {
    /// The role of a last message that begins a local model's reply for it. Endpoints are not sent it.
    pub const PREFILL: &str = "prefill";
    /// That of a first message with the schemas of the tools, as a JSON list.
    pub const TOOLS: &str = "tools";
    /// That of a tool's result.
    pub const TOOL: &str = "tool";
    /// That of a lone message which a local model continues, with no chat template.
    pub const RAW: &str = "raw";

    pub fn new(role: &str, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into() }
    }

    pub fn pair(system: &str, user: impl Into<String>) -> Vec<Self> {
        vec![Self::new("system", system), Self::new("user", user)]
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    /// False if it was cut off or refused.
    pub complete: bool,
}

/// Messages in, text out.
pub trait Chat {
    /// A reply to each chat, or `None` where there was none to be had. Its key is all the randomness of a reply.
    fn replies(&self, chats: &[(Vec<Message>, u64)]) -> Result<Vec<Option<Reply>>>;
}

#[derive(Clone, Debug)]
pub struct Question<Truth> {
    /// Held-out accuracy is reported by kind.
    pub kind: String,
    /// The Learner's prompt. Its last message from the user is the question. If it is empty, nothing is scored.
    pub prompt: Vec<Message>,
    /// Asks an auditor whether the question and its truth agree, where that is in doubt.
    pub audit: Option<Audit>,
    pub truth: Truth,
    /// Its author's own reply as the Learner, where that is exact or will be audited.
    pub solution: Option<String>,
}

impl<Truth> Question<Truth> {
    pub fn new(kind: impl Into<String>, prompt: Vec<Message>, truth: Truth) -> Self {
        Self { kind: kind.into(), prompt, audit: None, truth, solution: None }
    }

    /// The prompt and then the dialogue, whose first message takes in any prefill.
    pub fn chat(&self, dialogue: &[Message]) -> Vec<Message> {
        match (&self.prompt[..], dialogue) {
            ([start @ .., prefill], [first, rest @ ..]) if prefill.role == Message::PREFILL => {
                [start, &[Message::new(&first.role, prefill.content.clone() + &first.content)], rest].concat()
            }
            (prompt, _) => [prompt, dialogue].concat(),
        }
    }

    pub fn text(&self) -> &str {
        self.prompt.iter().rfind(|message| message.role != Message::PREFILL).map_or("", |message| &message.content)
    }
}

/// Why the Scaffolder's text is not used as a question.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rejection {
    Invalid(String),
    Unscored(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grade {
    /// A built-in domain's is from 0 to 1, with success at 1. `None` is unscored.
    pub score: Option<f64>,
    pub reason: String,
    /// What a user's reward is made of, by name.
    #[serde(default)]
    pub parts: BTreeMap<String, f64>,
    /// The number that the answer came to, if any.
    pub value: Option<f64>,
    /// The final answer, where that may be more than a number.
    pub answer: Option<String>,
    /// It failed in form: it is not even a wrong answer.
    pub malformed: bool,
    /// It failed by the rules, which could not read all of it.
    #[serde(default)]
    pub doubtful: bool,
    /// Until `settle` has asked the judge, the answer is unscored.
    pub referral: Option<Referral>,
}

impl Grade {
    pub fn new(score: Option<f64>, reason: impl Into<String>) -> Self {
        Self {
            score,
            reason: reason.into(),
            parts: BTreeMap::new(),
            value: None,
            answer: None,
            malformed: false,
            doubtful: false,
            referral: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Referral {
    pub chat: Vec<Message>,
    /// If the judge says yes.
    pub score: f64,
}

/// What follows a dialogue's last message.
#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    /// The Learner speaks.
    Listen,
    /// The other side says this.
    Say(String),
    /// The other side is a model, and says its reply to this chat.
    Ask {
        chat: Vec<Message>,
        key: u64,
    },
    /// The Learner has called tools, and `Domain::run_tools` will answer.
    Call,
    /// It is over, and `Domain::grade_batch` will score it.
    Wait,
    Done(Grade),
}

/// Of a run's steps. Both are 0 outside a run.
#[derive(Clone, Copy, Default)]
pub struct StepsDone {
    pub done: usize,
    /// 0 if the run goes by a budget of tokens.
    pub all: usize,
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
    pub prompt: Vec<Message>,
    pub reply: String,
    /// In a dialogue, what the other side says next, each time with the reply to that.
    pub later: Vec<(String, String)>,
    pub is_scaffolders: bool,
}

impl Demonstration {
    pub fn of_scaffolder(prompt: Vec<Message>, reply: String) -> Self {
        Self { prompt, reply, later: Vec::new(), is_scaffolders: true }
    }

    pub fn of_learner(prompt: Vec<Message>, reply: String, later: Vec<(String, String)>) -> Self {
        Self { prompt, reply, later, is_scaffolders: false }
    }
}

/// A question with an exact truth, and how a Scaffolder would have posed it: a test for the verifier in use.
pub struct Trial<D: Domain + ?Sized> {
    pub exact: Question<D::Truth>,
    pub context: D::Context,
    /// The Scaffolder's reply, or its start if `unfinished`.
    pub reply: String,
    pub unfinished: bool,
}

/// Two replies of a Scaffolder with the same words: a test for the auditor.
pub struct AuditPair<Context> {
    pub context: Context,
    pub matching: String,
    /// Its program differs from the words in one detail, which changes the answer.
    pub mismatched: String,
}

/// A `key` is all the randomness that a method may use. A domain never calls the policy.
pub trait Domain: Sync {
    type Context: Send + Sync;
    type Truth: Send + Sync;

    /// Contexts in an epoch.
    fn epoch_size(&self) -> usize;

    /// Whether an index gives the same problem in every epoch.
    fn has_given_contexts(&self) -> bool;

    /// The highest `level` at which generated contexts are any larger.
    fn top_level(&self) -> usize {
        0
    }

    /// The Learner's messages in an attempt, at most.
    fn max_turns(&self) -> usize {
        1
    }

    /// Sets up what grading needs, so that a lasting fault shows before any training.
    fn prepare(&self) -> Result<()> {
        Ok(())
    }

    /// Without a `level`, a generated context has any.
    fn context(&self, index: usize, level: Option<usize>, key: u64) -> Result<Self::Context>;

    /// `None` unless the contexts are given, and a question needs their base model.
    fn modeller(&self) -> Option<&dyn Modeller> {
        None
    }

    /// The given context at `index`, once it has a base model.
    fn modelled_context(&self, _index: usize, _model: &BaseModel) -> Result<Self::Context> {
        anyhow::bail!("this domain has no base models")
    }

    /// A context whose prompt is empty is skipped. With a `modeller` it lacks its base model, and is posed bare.
    fn scaffolder_prompt(&self, context: &Self::Context) -> Vec<Message>;

    /// How the Scaffolder's reply must start. A model that does not think first has it written for it.
    fn opening(&self) -> String {
        String::new()
    }

    /// The Scaffolder's prompt for another model, which has had no warm-up and must be told everything.
    fn outsider_prompt(&self, context: &Self::Context) -> Vec<Message>;

    /// Those that a curriculum may ask for.
    fn kinds(&self) -> Vec<String>;

    /// The Scaffolder's prompt with a request in it. `None` if this context allows no such question.
    fn asking_prompt(
        &self,
        context: &Self::Context,
        ask: &Ask,
        reader: Reader,
        key: u64,
    ) -> Result<Option<Vec<Message>>>;

    fn validate(&self, context: &Self::Context, text: &str) -> Result<Result<Question<Self::Truth>, Rejection>>;

    /// The nearest valid question to an invalid text, if a change of one number makes any.
    fn mend(&self, _context: &Self::Context, _text: &str) -> Option<Question<Self::Truth>> {
        None
    }

    /// Whether an auditor's reply to `Audit::restatement` agrees with the question's truth.
    fn check_restatement(&self, _question: &Question<Self::Truth>, _reply: &str) -> Result<Result<(), Rejection>> {
        anyhow::bail!("this domain asks for no restatement")
    }

    /// Whether `validate` and `respond` get the policy's thinking too.
    fn sees_thinking(&self) -> bool {
        false
    }

    /// `dialogue` follows the question, and starts with a message of the Learner.
    fn respond(&self, question: &Question<Self::Truth>, dialogue: &[Message]) -> Result<Next>;

    /// Answers the episodes at `Next::Call`.
    fn run_tools(&self, _batch: &mut [Playing<Self::Truth>]) -> Result<()> {
        Ok(())
    }

    /// Scores the episodes at `Next::Wait`, once none goes on.
    fn grade_batch(&self, _batch: &mut [Playing<Self::Truth>], _steps: StepsDone) -> Result<()> {
        Ok(())
    }

    /// Scores the attempts at a question whose truth is whatever they agree on.
    fn vote(&self, _question: &Question<Self::Truth>, _grades: &mut [Grade]) {}

    /// Why the Learner's attempts show the question to be ambiguous, if they do.
    fn ambiguity(&self, _question: &Question<Self::Truth>, _grades: &[Grade]) -> Option<String> {
        None
    }

    /// The context itself as a question, if it can be graded.
    fn bare(&self, context: &Self::Context) -> Result<Option<Question<Self::Truth>>>;

    /// A question made without a Scaffolder.
    fn random_question(&self, context: &Self::Context, key: u64) -> Result<Option<Question<Self::Truth>>>;

    /// Likewise, of one of `kinds`.
    fn random_question_of(
        &self,
        kind: &str,
        context: &Self::Context,
        key: u64,
    ) -> Result<Option<Question<Self::Truth>>>;

    /// A warm-up example for a Scaffolder that is asked for a kind. Successive indices go through every kind.
    fn asking_demonstration(&self, index: usize, key: u64) -> Result<Option<Demonstration>>;

    /// Warm-up examples for both roles on one problem. Successive indices go through every kind.
    fn demonstrations(&self, index: usize, key: u64) -> Result<Vec<Demonstration>>;

    /// Questions that no context or demonstration shares a base problem with; the same in every run.
    fn heldout(&self, count: usize) -> Result<Vec<Question<Self::Truth>>>;

    /// `None` if the domain has no choice of verifiers. Successive indices go through every kind.
    fn trial(&self, _index: usize, _key: u64) -> Result<Option<Trial<Self>>> {
        Ok(None)
    }

    /// `None` where no program is audited. Successive indices go through every kind.
    fn audit_pair(&self, _index: usize, _key: u64) -> Result<Option<AuditPair<Self::Context>>> {
        Ok(None)
    }
}
