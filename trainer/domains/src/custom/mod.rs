//! A user's own task, from a Python file. docs/domains.md describes the functions.

mod grading;
mod plain;
mod pool;
mod reward;
mod tool_calls;
mod worker;

pub use plain::{Functions, MATH, Plain};
pub use worker::run_python;

use crate::{
    Ask, Demonstration, Domain, Grade, Message, Next, Playing, Question, Reader, Rejection, StepsDone, ask::WRITTEN,
    sandbox::Sandbox,
};
use anyhow::{Result, bail, ensure};
use pool::{Call, Pool, Program};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::path::PathBuf;

/// Contexts that are tried before a run starts.
const TRIED_CONTEXTS: usize = 8;
const MAX_KIND_CHARS: usize = 60;
const MAX_KINDS: usize = 1000;

/// The `[custom]` table of a run's settings.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub python: String,
    pub timeout_seconds: f64,
    pub max_turns: usize,
    pub sees_thinking: bool,
    pub verifier: Verifier,
}

/// Of training's attempts. Held-out ones always go to the file's own grader.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verifier {
    Grade,
    Consensus,
    Judge,
}

/// A question as the file gave it, and who grades the attempts at it.
#[derive(Clone)]
pub struct Posed {
    json: String,
    verifier: Verifier,
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        ensure!((0.01..=1e6).contains(&self.timeout_seconds), "custom.timeout_seconds must be from 0.01 to 1000000");
        ensure!((1..=1000).contains(&self.max_turns), "custom.max_turns must be from 1 to 1000");
        Ok(())
    }
}

pub struct DomainFile {
    pub source: String,
    /// Where `source` was read: the original, or a run's copy.
    pub path: PathBuf,
    /// What it imports and opens is beside this.
    pub original: PathBuf,
}

/// Contexts and questions are JSON text.
pub struct Custom {
    pool: Pool,
    functions: Vec<String>,
    kinds: Vec<String>,
    verifier: Verifier,
    pub contexts: Vec<String>,
    pub heldout: Vec<String>,
}

pub struct Context {
    value: String,
    prompt: Vec<Message>,
}

/// A last message of the assistant begins the model's reply.
fn with_prefill(mut chat: Vec<Message>) -> Vec<Message> {
    if let Some(last) = chat.last_mut().filter(|last| last.role == "assistant") {
        last.role = Message::PREFILL.into();
    }
    chat
}

impl Custom {
    /// It has no contexts and no held-out questions yet.
    pub fn open(file: DomainFile, settings: Settings, sandbox: Sandbox) -> Result<Self> {
        let name = file.path.display().to_string();
        let asked = settings.verifier;
        let (pool, functions) = Pool::open(file, Program::Domain, settings, sandbox)?;
        let functions: Vec<String> = serde_json::from_value(functions)?;
        let can_vote = functions.iter().any(|function| function == "final_answer");
        let verifier = if asked == Verifier::Consensus && !can_vote { Verifier::Grade } else { asked };
        let mut domain =
            Self { pool, functions, verifier, kinds: Vec::new(), contexts: Vec::new(), heldout: Vec::new() };
        for function in ["scaffolder_prompt", "validate", "learner_prompt"] {
            ensure!(
                domain.defines(function),
                "{name} must define {function}(); `stretch new-domain` writes an example"
            );
        }
        ensure!(
            verifier != Verifier::Grade || domain.has_grader(),
            "{name} must define grade(), or respond() for a dialogue"
        );
        ensure!(
            verifier == Verifier::Grade || !domain.defines("respond"),
            "{name} has respond(), and a dialogue can have no other custom.verifier than grade"
        );
        domain.kinds = domain.list("question_kinds")?;
        let are_short = domain.kinds.iter().all(|kind| kind.chars().count() <= MAX_KIND_CHARS);
        ensure!(
            domain.kinds.len() <= MAX_KINDS && are_short,
            "question_kinds() of {name} may return {MAX_KINDS} names of {MAX_KIND_CHARS} characters at most"
        );
        ensure!(
            domain.kinds.is_empty() || domain.takes_a_kind("scaffolder_prompt"),
            "{name} has question_kinds(), so it must define scaffolder_prompt(context, kind=None)"
        );
        Ok(domain)
    }

    pub fn has_grader(&self) -> bool {
        ["grade", "grade_batch", "respond"].iter().any(|function| self.defines(function))
    }

    /// It is `Grade` in place of `Consensus` if the file has no final_answer().
    pub fn verifier(&self) -> Verifier {
        self.verifier
    }

    fn takes_a_kind(&self, function: &str) -> bool {
        self.defines(&format!("{function}(kind)"))
    }

    pub fn file(&self) -> &DomainFile {
        &self.pool.file
    }

    pub fn defines(&self, function: &str) -> bool {
        self.functions.iter().any(|name| name == function)
    }

    /// What `contexts()` or `heldout()` returns; nothing if the file lacks it.
    pub fn list(&self, function: &'static str) -> Result<Vec<String>> {
        if self.defines(function) { self.pool.list(function) } else { Ok(Vec::new()) }
    }

    /// The inner error says why it has no prompt.
    fn question(&self, value: &str, verifier: Verifier) -> Result<Result<Question<Posed>, String>> {
        let parsed: Value = serde_json::from_str(value).unwrap_or_default();
        let kind = format!("{:.MAX_KIND_CHARS$}", parsed["kind"].as_str().unwrap_or(WRITTEN));
        let solution = match verifier == Verifier::Grade && self.defines("author_solution") {
            true => self.pool.call("author_solution", &[value])?.unwrap_or_default(),
            false => None,
        };
        let posed = Posed { json: value.into(), verifier };
        let question = |prompt| Question { solution, ..Question::new(kind, with_prefill(prompt), posed) };
        Ok(self.pool.call("learner_prompt", &[value])?.map(question))
    }

    /// The question that the call returns.
    fn ask_for_question(&self, call: Call) -> Result<Result<Question<Posed>, Rejection>> {
        let function = call.function;
        Ok(match self.pool.make::<Option<String>>(call)? {
            Ok(Some(value)) => self.question(&value, self.verifier)?.map_err(Rejection::Unscored),
            Ok(None) => Err(Rejection::Invalid(format!("{function}() returned None"))),
            Err(why) => Err(Rejection::Unscored(why)),
        })
    }

    /// What `demonstration()` has each role say.
    fn demonstrated(&self, context: &Context, kind: Option<&str>, key: u64) -> Result<Vec<String>> {
        let arguments = [&*context.value, &key.to_string()];
        let shown = self.pool.make::<Option<Vec<String>>>(Call { kind, ..Call::new("demonstration", &arguments) })?;
        Ok(shown.ok().flatten().unwrap_or_default())
    }

    /// Each of the other side's messages with the reply to it, for as long as the dialogue goes on.
    fn play(&self, question: &Question<Posed>, replies: &[String]) -> Result<Vec<(String, String)>> {
        let (mut dialogue, mut later) = (Vec::new(), Vec::new());
        for pair in replies.windows(2) {
            dialogue.push(Message::new("assistant", &pair[0]));
            let Next::Say(told) = self.respond(question, &dialogue)? else { break };
            dialogue.push(Message::new("user", &told));
            later.push((told, pair[1].clone()));
        }
        Ok(later)
    }
}

impl Domain for Custom {
    type Context = Context;
    type Truth = Posed;

    fn epoch_size(&self) -> usize {
        self.contexts.len()
    }

    fn has_given_contexts(&self) -> bool {
        true
    }

    fn max_turns(&self) -> usize {
        if self.defines("respond") { self.pool.settings.max_turns } else { 1 }
    }

    fn sees_thinking(&self) -> bool {
        self.pool.settings.sees_thinking
    }

    fn prepare(&self) -> Result<()> {
        let mut last_failure = String::new();
        for context in self.contexts.iter().take(TRIED_CONTEXTS) {
            match self.pool.call::<Value>("scaffolder_prompt", &[context])? {
                Ok(_) => return Ok(()),
                Err(why) => last_failure = why,
            }
        }
        bail!(self.pool.always_fails("scaffolder_prompt", &last_failure))
    }

    fn context(&self, index: usize, _: Option<usize>, key: u64) -> Result<Context> {
        let value = self.contexts[index % self.contexts.len()].clone();
        let prompt = self.pool.make(Call { key, ..Call::new("scaffolder_prompt", &[&value]) })?;
        Ok(Context { prompt: with_prefill(prompt.unwrap_or_default()), value })
    }

    fn scaffolder_prompt(&self, context: &Context) -> Vec<Message> {
        context.prompt.clone()
    }

    fn outsider_prompt(&self, context: &Context) -> Vec<Message> {
        context.prompt.clone()
    }

    fn kinds(&self) -> Vec<String> {
        self.kinds.clone()
    }

    fn asking_prompt(&self, context: &Context, ask: &Ask, _: Reader, key: u64) -> Result<Option<Vec<Message>>> {
        let function = if *ask == Ask::Easier { "easier_prompt" } else { "scaffolder_prompt" };
        if !self.defines(function) {
            return Ok(None);
        }
        let prompt = self.pool.make(Call { kind: ask.kind(), key, ..Call::new(function, &[&context.value]) })?;
        Ok(prompt.ok().map(with_prefill))
    }

    fn validate(&self, context: &Context, text: &str) -> Result<Result<Question<Posed>, Rejection>> {
        self.ask_for_question(Call::new("validate", &[&context.value, &json!(text).to_string()]))
    }

    fn respond(&self, question: &Question<Posed>, dialogue: &[Message]) -> Result<Next> {
        if dialogue.last().is_some_and(|last| last.role == "user") {
            return Ok(Next::Listen);
        }
        self.hear(question, dialogue)
    }

    fn grade_batch(&self, batch: &mut [Playing<Posed>], _: StepsDone) -> Result<()> {
        self.grade_at_once(batch)
    }

    fn vote(&self, question: &Question<Posed>, grades: &mut [Grade]) {
        if question.truth.verifier == Verifier::Consensus {
            grading::count_votes(grades);
        }
    }

    fn bare(&self, context: &Context) -> Result<Option<Question<Posed>>> {
        if !self.defines("bare_question") {
            return Ok(None);
        }
        let question = self.ask_for_question(Call::new("bare_question", &[&context.value]))?.ok();
        Ok(question.map(|question| Question { kind: "bare".into(), ..question }))
    }

    fn random_question(&self, context: &Context, key: u64) -> Result<Option<Question<Posed>>> {
        if !self.defines("random_question") {
            return self.bare(context);
        }
        Ok(self.ask_for_question(Call::new("random_question", &[&context.value, &key.to_string()]))?.ok())
    }

    fn random_question_of(&self, kind: &str, context: &Context, key: u64) -> Result<Option<Question<Posed>>> {
        if !self.takes_a_kind("random_question") {
            return Ok(None);
        }
        let arguments = [&*context.value, &key.to_string()];
        Ok(self.ask_for_question(Call { kind: Some(kind), ..Call::new("random_question", &arguments) })?.ok())
    }

    fn asking_demonstration(&self, index: usize, key: u64) -> Result<Option<Demonstration>> {
        if !self.takes_a_kind("demonstration") || self.kinds.is_empty() {
            return Ok(None);
        }
        let kind = &self.kinds[index % self.kinds.len()];
        let context = self.context(key as usize, None, key)?;
        let prompt = self.asking_prompt(&context, &Ask::Kind(kind.clone()), Reader::Policy, key)?;
        let written = self.demonstrated(&context, Some(kind), key)?.into_iter().next();
        Ok(prompt.zip(written).map(|(prompt, written)| Demonstration::of_scaffolder(prompt, written)))
    }

    fn demonstrations(&self, _: usize, key: u64) -> Result<Vec<Demonstration>> {
        let context = self.context(key as usize, None, key)?;
        let shown = self.demonstrated(&context, None, key)?;
        let [written, replies @ ..] = &shown[..] else { return Ok(vec![]) };
        let question = match self.validate(&context, written)? {
            Ok(question) if !context.prompt.is_empty() => question,
            Err(Rejection::Invalid(_)) => bail!("validate() rejects {written:?}, which demonstration() returned"),
            _ => return Ok(vec![]),
        };
        let later = self.play(&question, replies)?;
        Ok(vec![
            Demonstration::of_scaffolder(context.prompt, written.clone()),
            Demonstration::of_learner(question.prompt, replies[0].clone(), later),
        ])
    }

    fn heldout(&self, count: usize) -> Result<Vec<Question<Posed>>> {
        let verifier = Verifier::Grade;
        ensure!(
            self.heldout.is_empty() || self.has_grader(),
            "{} must define grade() for its held-out questions: a vote or a judge never scores those",
            self.file().path.display()
        );
        let unposed = |_| Question::new("", Vec::new(), Posed { json: String::new(), verifier });
        let posed = |value: &String| Ok(self.question(value, verifier)?.unwrap_or_else(unposed));
        self.heldout.iter().take(count).map(posed).collect()
    }
}
