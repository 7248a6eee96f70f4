//! A domain file as a task for self-play. Its contexts and questions are JSON text.

use super::{
    DomainFile, MAX_KIND_CHARS, Settings, Verifier,
    grading::Loaded,
    pool::{Call, Failure, Pool, Program},
    reward::Reward,
    tools::Tools,
};
use crate::{
    Answer, Ask, Checked, Context, Demonstration, Domain, Episode, Message, PastQuestion, Problems, Prompt, Question,
    Reader, Rejection, context::WRITTEN, sandbox::Sandbox, without_thinking,
};
use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use std::sync::Arc;

/// Contexts that are tried before a run starts.
const TRIED_CONTEXTS: usize = 8;
const MAX_KINDS: usize = 1000;

pub struct Custom {
    loaded: Loaded,
    kinds: Vec<String>,
    pub contexts: Vec<String>,
    pub heldout: Vec<String>,
}

impl Custom {
    /// It has no contexts and no held-out questions yet.
    pub fn open(file: DomainFile, settings: Settings, sandbox: Sandbox) -> Result<Self> {
        let name = file.path.display();
        let open = || Pool::open(file.clone(), Program::Domain, settings.clone(), sandbox.clone());
        let (pool, functions) = open()?;
        let functions = serde_json::from_value::<Vec<String>>(functions)?.into();
        let mut loaded = Loaded { pool: Arc::new(pool), functions, tools: None, verifier: settings.verifier };
        if loaded.verifier == Verifier::Consensus && !loaded.defines("final_answer") {
            loaded.verifier = Verifier::Grade;
        }
        if loaded.defines("learner_tools") {
            loaded.tools = Some(Arc::new(Tools::start(Arc::new(open()?.0))?));
        }
        let verifier = loaded.verifier;
        let mut domain = Self { loaded, kinds: Vec::new(), contexts: Vec::new(), heldout: Vec::new() };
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
            domain.kinds.is_empty() || domain.defines("scaffolder_prompt(kind)"),
            "{name} has question_kinds(), so it must define scaffolder_prompt(context, kind=None)"
        );
        Ok(domain)
    }

    pub fn has_grader(&self) -> bool {
        ["grade", "grade_batch", "respond"].iter().any(|function| self.defines(function))
    }

    /// It is `Grade` in place of `Consensus` if the file has no final_answer().
    pub fn verifier(&self) -> Verifier {
        self.loaded.verifier
    }

    pub fn file(&self) -> &DomainFile {
        &self.loaded.pool.file
    }

    pub fn defines(&self, function: &str) -> bool {
        self.loaded.defines(function)
    }

    /// What `contexts()` or `heldout()` returns; nothing if the file lacks it.
    pub fn list(&self, function: &'static str) -> Result<Vec<String>> {
        if self.defines(function) { self.loaded.pool.list(function) } else { Ok(Vec::new()) }
    }

    fn given(&self, past: &[&PastQuestion], place: usize, key: u64) -> Result<Given> {
        let as_json = |PastQuestion { record, p }: &PastQuestion| format!(r#"{{"question": {record}, "p": {p:?}}}"#);
        let past: Vec<String> = past.iter().copied().map(as_json).collect();
        let mut given = Given {
            loaded: self.loaded.clone(),
            value: self.contexts[place % self.contexts.len()].clone(),
            past: format!("[{}]", past.join(",")),
            key,
            level: None,
            prompt: Prompt::default(),
        };
        given.prompt = given.scaffolder_prompt(None, key)?.unwrap_or_default();
        Ok(given)
    }
}

/// The inner error says why it has no prompt.
fn question(loaded: &Loaded, record: &str) -> Result<Result<Question, Failure>> {
    let parsed: Value = serde_json::from_str(record).unwrap_or_default();
    let kind = format!("{:.MAX_KIND_CHARS$}", parsed["kind"].as_str().unwrap_or(WRITTEN));
    let solution = match loaded.verifier == Verifier::Grade && loaded.defines("author_solution") {
        true => loaded.pool.call("author_solution", &[record])?.unwrap_or_default(),
        false => None,
    };
    Ok(loaded.pool.call("learner_prompt", &[record])?.map(|chat| {
        let tools = loaded.tools.as_ref().map(|tools| tools.schemas.clone());
        let prompt = Prompt { tools, ..Prompt::of_chat(chat) };
        Question { solution, record: record.into(), ..Question::new(kind, prompt, loaded.clone()) }
    }))
}

/// What the Learner is told after each of `replies`, with the next reply, for as long as the dialogue goes on.
fn play(question: &Question, replies: &[String], key: u64) -> Result<Vec<(Vec<Message>, String)>> {
    let mut episode = Episode::default();
    let mut later = Vec::new();
    for pair in replies.windows(2) {
        episode.add(question, Message::assistant(&pair[0]))?;
        episode.run_tools(question, key)?;
        if !episode.awaits_learner() {
            break;
        }
        later.push((episode.news().to_vec(), pair[1].clone()));
    }
    Ok(later)
}

impl Problems for Custom {
    fn epoch_size(&self) -> usize {
        self.contexts.len()
    }

    fn max_turns(&self) -> usize {
        if self.defines("respond") || self.loaded.tools.is_some() { self.loaded.pool.settings.max_turns } else { 1 }
    }

    fn prepare(&self) -> Result<()> {
        let mut last_failure = String::new();
        for context in self.contexts.iter().take(TRIED_CONTEXTS) {
            let arguments = [context.as_str()];
            let call = self.loaded.with_what_it_takes(Call::new("scaffolder_prompt", &arguments), "[]", 0);
            match self.loaded.pool.make::<Value>(call)? {
                Ok(_) => return Ok(()),
                Err(failure) => last_failure = failure.why,
            }
        }
        bail!(self.loaded.pool.always_fails("scaffolder_prompt", &last_failure))
    }

    fn problem(&self, question: &Question) -> Option<String> {
        Some(question.record.clone()).filter(|record| !record.is_empty())
    }

    fn heldout(&self, count: usize) -> Result<Vec<Question>> {
        ensure!(
            self.heldout.is_empty() || self.has_grader(),
            "{} must define grade() for its held-out questions: a vote or a judge never scores those",
            self.file().path.display()
        );
        let graded = Loaded { verifier: Verifier::Grade, ..self.loaded.clone() };
        let unposed = |_| Question::new("", Prompt::default(), graded.clone());
        self.heldout.iter().take(count).map(|record| Ok(question(&graded, record)?.unwrap_or_else(unposed))).collect()
    }
}

impl Domain for Custom {
    fn context(&self, place: usize, level: Option<usize>, key: u64) -> Result<Box<dyn Context>> {
        self.context_after(&[], place, level, key)
    }

    fn context_after(
        &self,
        past: &[&PastQuestion],
        place: usize,
        level: Option<usize>,
        key: u64,
    ) -> Result<Box<dyn Context>> {
        let level = level.filter(|_| self.top_level() > 0);
        Ok(Box::new(Given { level, ..self.given(past, place, key)? }))
    }

    fn top_level(&self) -> usize {
        if self.defines("random_question(level)") { usize::MAX } else { 0 }
    }

    fn can_grow(&self) -> bool {
        self.defines("as_context")
    }

    fn has_given_contexts(&self) -> bool {
        true
    }

    fn kinds(&self) -> Vec<String> {
        self.kinds.clone()
    }

    fn demonstrations(&self, _: usize, key: u64) -> Result<Vec<Demonstration>> {
        let context = self.given(&[], key as usize, key)?;
        let shown = context.demonstrated(None, key)?;
        let [written, replies @ ..] = &shown[..] else { return Ok(vec![]) };
        let question = match context.validate(written)? {
            Ok(question) if !context.prompt.is_empty() => question,
            Err(Rejection::Invalid(_)) => bail!("validate() rejects {written:?}, which demonstration() returned"),
            _ => return Ok(vec![]),
        };
        let later = play(&question, replies, key)?;
        Ok(vec![
            Demonstration::of_scaffolder(context.prompt, written.clone()),
            Demonstration::of_learner(question.prompt, replies[0].clone(), later),
        ])
    }

    fn asking_demonstration(&self, index: usize, key: u64) -> Result<Option<Demonstration>> {
        if !self.defines("demonstration(kind)") || self.kinds.is_empty() {
            return Ok(None);
        }
        let kind = &self.kinds[index % self.kinds.len()];
        let context = self.given(&[], key as usize, key)?;
        let prompt = context.asking_prompt(&Ask(kind.clone()), Reader::Policy, key)?;
        let written = context.demonstrated(Some(kind), key)?.into_iter().next();
        Ok(prompt.zip(written).map(|(prompt, written)| Demonstration::of_scaffolder(prompt, written)))
    }
}

/// One of the file's contexts.
#[derive(Clone)]
struct Given {
    loaded: Loaded,
    value: String,
    /// As JSON text.
    past: String,
    key: u64,
    /// If `random_question` takes one, and levels rise.
    level: Option<usize>,
    prompt: Prompt,
}

/// What a function says of a question, if it says anything.
#[derive(Deserialize)]
#[serde(untagged)]
enum Posed {
    Record(String),
    Invalid { invalid: String },
}

impl Given {
    fn scaffolder_prompt(&self, kind: Option<&str>, key: u64) -> Result<Option<Prompt>> {
        let arguments = [&*self.value];
        let call = Call { kind, key, ..Call::new("scaffolder_prompt", &arguments) };
        Ok(self.loaded.pool.make(self.loaded.with_what_it_takes(call, &self.past, key))?.ok().map(Prompt::of_chat))
    }

    /// The question that the call returns.
    fn ask_for_question(&self, call: Call) -> Result<Checked<Question>> {
        Ok(match self.loaded.pool.make(call)? {
            Ok(Some(Posed::Record(record))) => question(&self.loaded, &record)?.map_err(Rejection::from),
            Ok(Some(Posed::Invalid { invalid })) => Err(Rejection::Invalid(invalid)),
            Ok(None) => Err(Rejection::Invalid(format!("{}() returned None", call.function))),
            Err(failure) => Err(failure.into()),
        })
    }

    fn draw(&self, kind: Option<&str>, key: u64) -> Result<Option<Question>> {
        let arguments = [&*self.value, &key.to_string()];
        Ok(self.ask_for_question(Call { kind, level: self.level, ..Call::new("random_question", &arguments) })?.ok())
    }

    /// What `demonstration()` has each role say.
    fn demonstrated(&self, kind: Option<&str>, key: u64) -> Result<Vec<String>> {
        let arguments = [&*self.value, &key.to_string()];
        let call = Call { kind, ..Call::new("demonstration", &arguments) };
        Ok(self.loaded.pool.make::<Option<Vec<String>>>(call)?.ok().flatten().unwrap_or_default())
    }
}

impl Context for Given {
    fn prompt(&self, _: Reader) -> Prompt {
        self.prompt.clone()
    }

    fn asking_prompt(&self, ask: &Ask, _: Reader, key: u64) -> Result<Option<Prompt>> {
        self.scaffolder_prompt(Some(ask.kind()), key)
    }

    fn heard<'a>(&self, reply: &'a str) -> &'a str {
        if self.loaded.pool.settings.sees_thinking { reply } else { without_thinking(reply) }
    }

    fn validate(&self, text: &str) -> Result<Checked<Question>> {
        self.validate_draw(text, 0)
    }

    fn validate_draw(&self, text: &str, key: u64) -> Result<Checked<Question>> {
        let arguments = [&*self.value, &json!(text).to_string()];
        self.ask_for_question(self.loaded.with_what_it_takes(Call::new("validate", &arguments), &self.past, key))
    }

    fn grown(&self, _text: &str, record: &str) -> Result<Option<Box<dyn Context>>> {
        let Ok(Some(value)) = self.loaded.pool.call("as_context", &[record])? else { return Ok(None) };
        let mut grown = Self { value, ..self.clone() };
        grown.prompt = grown.scaffolder_prompt(None, self.key)?.unwrap_or_default();
        Ok(Some(Box::new(grown)))
    }

    fn own_reward(&self, question: &Question, p: f64, attempts: &[Answer]) -> Result<Option<Checked<f64>>> {
        const FUNCTION: &str = "scaffolder_reward";
        if !self.loaded.defines(FUNCTION) {
            return Ok(None);
        }
        let arguments = [&*question.record, &json!(p).to_string(), &json!(attempts).to_string()];
        let call = self.loaded.with_what_it_takes(Call::new(FUNCTION, &arguments), &self.past, 0);
        Ok(Some(match self.loaded.pool.make::<Reward>(Call { seed: None, ..call })? {
            Ok(reward) => reward.total.ok_or_else(|| Rejection::Unscored(format!("{FUNCTION}() returned None"))),
            Err(failure) => Err(failure.into()),
        }))
    }

    fn bare(&self) -> Result<Option<Question>> {
        if !self.loaded.defines("bare_question") {
            return Ok(None);
        }
        let question = self.ask_for_question(Call::new("bare_question", &[&self.value]))?.ok();
        Ok(question.map(|question| Question { kind: "bare".into(), ..question }))
    }

    fn random_question(&self, key: u64) -> Result<Option<Question>> {
        if !self.loaded.defines("random_question") {
            return self.bare();
        }
        self.draw(None, key)
    }

    fn random_question_of(&self, kind: &str, key: u64) -> Result<Option<Question>> {
        if !self.loaded.defines("random_question(kind)") {
            return Ok(None);
        }
        self.draw(Some(kind), key)
    }
}
