//! Plain GRPO: given prompts, reward functions as TRL calls them, and tools. python/stretch_plain.py is its other half.

use super::{
    DomainFile, MAX_KIND_CHARS, Settings,
    pool::{Pool, Program},
    reward::Reward,
    tool_calls, with_prefill,
};
use crate::{
    Ask, Demonstration, Domain, Grade, Message, Next, Playing, Question, Reader, Rejection, StepsDone,
    data::{answer_of_row, chat_of},
    math::Checker,
    sandbox::{self, Sandbox},
    without_thinking,
};
use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

/// The name of the built-in reward.
pub const MATH: &str = "math";
/// Rows that the reward functions get before any weights are loaded, each with this completion.
const TRIED_ROWS: usize = 3;
const TRIED_COMPLETION: &str = "1";

/// What is taken from the user's file, by name.
pub struct Functions {
    /// Or `MATH`.
    pub rewards: Vec<String>,
    /// One for each reward.
    pub weights: Vec<f64>,
    /// Functions, or one class with an instance for each episode.
    pub tools: Vec<String>,
}

/// What the file was found to hold.
#[derive(Default, Deserialize)]
struct Loaded {
    schemas: Vec<Value>,
    has_environment: bool,
}

pub struct Plain {
    /// With a single worker, which holds the episodes' state. `None` where no function is the user's.
    pool: Option<Pool>,
    loaded: Loaded,
    functions: Functions,
    settings: Settings,
    checker: Checker,
    /// Rows as JSON text.
    pub contexts: Vec<String>,
    pub heldout: Vec<String>,
}

impl Plain {
    /// It has no rows yet.
    pub fn open(
        file: Option<DomainFile>,
        functions: Functions,
        settings: Settings,
        sandbox: sandbox::Settings,
    ) -> Result<Self> {
        let own_rewards: Vec<_> = functions.rewards.iter().filter(|name| *name != MATH).collect();
        let program = Program::Plain(json!({"rewards": own_rewards, "tools": functions.tools}));
        let open = |file| Pool::open(file, program, settings.clone(), Sandbox::new(sandbox.clone()));
        let (pool, loaded) = file.map(open).transpose()?.unzip();
        Ok(Self {
            pool,
            loaded: loaded.map(serde_json::from_value).transpose()?.unwrap_or_default(),
            functions,
            settings,
            checker: Checker::new(sandbox),
            contexts: Vec::new(),
            heldout: Vec::new(),
        })
    }

    pub fn file(&self) -> Option<&DomainFile> {
        self.pool.as_ref().map(|pool| &pool.file)
    }

    fn has_tools(&self) -> bool {
        !self.functions.tools.is_empty()
    }

    fn grades_math(&self) -> bool {
        self.functions.rewards.iter().any(|name| name == MATH)
    }

    fn pool(&self) -> Result<&Pool> {
        self.pool.as_ref().context("no file holds the functions")
    }

    /// Grading needs the machine's own Python for mathematics.
    pub fn prepare_checker(&self) -> Result<()> {
        if self.grades_math() { self.checker.prepare() } else { Ok(()) }
    }

    /// Has the reward functions score a few `rows`, so that what they cannot take shows at once.
    pub fn try_on(&self, rows: &[String]) -> Result<()> {
        for (row, number) in rows.iter().zip(1..).filter(|_| self.grades_math()) {
            answer_of_row(&serde_json::from_str(row)?)
                .with_context(|| format!("the reward `math`, in row {number}"))?;
        }
        let mut episodes = Vec::new();
        for (id, row) in (0..).zip(rows.iter().take(TRIED_ROWS)) {
            let dialogue = [Message::new("assistant", TRIED_COMPLETION)];
            episodes.push(self.for_rewards(id, &self.question(row)?, &dialogue, &[0]));
        }
        let tried = self.own_rewards(episodes, StepsDone::default()).map(drop);
        tried.with_context(|| format!("the rewards fail on the first rows, with the completion {TRIED_COMPLETION:?}"))
    }

    fn question(&self, row: &str) -> Result<Question<String>> {
        let parsed: Value = serde_json::from_str(row)?;
        let mut chat = with_prefill(chat_of(&parsed["prompt"])?);
        if self.has_tools() {
            ensure!(chat[0].role != Message::RAW, "tools need prompts that are chats; set grpo.system_prompt");
            chat.insert(0, Message::new(Message::TOOLS, json!(self.loaded.schemas).to_string()));
        }
        if self.loaded.has_environment {
            let observation: String = self.pool()?.must("observe", &[row])?;
            if let Some(last) = chat.iter_mut().rfind(|message| message.role != Message::PREFILL) {
                last.content += &observation;
            }
        }
        let kind = parsed["kind"].as_str().or(parsed["data_source"].as_str()).unwrap_or("given");
        Ok(Question::new(format!("{kind:.MAX_KIND_CHARS$}"), chat, row.into()))
    }

    /// A call may start in the prompt's prefill. None counts within the thinking.
    fn calls_in_last(&self, question: &Question<String>, dialogue: &[Message]) -> (String, Vec<tool_calls::ToolCall>) {
        let last = question.chat(dialogue).pop().filter(|last| self.has_tools() && last.role == "assistant");
        last.map(|last| tool_calls::split(without_thinking(&last.content))).unwrap_or_default()
    }

    /// The dialogue as TRL hands it to a reward function.
    fn completion(&self, question: &Question<String>, dialogue: &[Message]) -> Value {
        if question.prompt[0].role == Message::RAW {
            return json!(dialogue[0].content);
        }
        let mut messages = Vec::new();
        let mut unanswered = Vec::new().into_iter();
        for (place, said) in dialogue.iter().enumerate() {
            let mut message = json!(said);
            let (words, calls) = self.calls_in_last(question, &dialogue[..=place]);
            if !calls.is_empty() {
                message["content"] = words.into();
                message["tool_calls"] =
                    calls.iter().map(|call| json!({"type": "function", "function": call})).collect();
                unanswered = calls.into_iter();
            } else if said.role == Message::TOOL {
                message["name"] = unanswered.next().map(|call| call.name).into();
            }
            messages.push(message);
        }
        messages.into()
    }

    fn for_rewards(&self, id: u64, question: &Question<String>, dialogue: &[Message], token_ids: &[u32]) -> Value {
        json!({"id": id, "row": question.truth, "completion": self.completion(question, dialogue), "ids": token_ids})
    }

    /// Each has the parts that the user's functions gave.
    fn own_rewards(&self, episodes: Vec<Value>, steps: StepsDone) -> Result<Vec<Reward>> {
        let Some(pool) = self.pool.as_ref().filter(|_| !episodes.is_empty()) else {
            return Ok(vec![Reward::default(); episodes.len()]);
        };
        pool.must("score", &[&json!(episodes).to_string(), &steps.done.to_string(), &steps.all.to_string()])
    }

    fn add_math(&self, reward: &mut Reward, playing: &Playing<String>) -> Result<()> {
        let truth = answer_of_row(&serde_json::from_str(&playing.question.truth)?)?;
        let last = playing.episode.dialogue.last().map_or("", |last| without_thinking(&last.content));
        let (is_right, why) = match self.checker.final_answer(last)? {
            Some(answer) => {
                (self.checker.same(&truth, &answer)?, format!("it answers {answer}, and the label is {truth}"))
            }
            None => (Some(false), "it gives no answer".into()),
        };
        reward.parts.extend(is_right.map(|is_right| (MATH.into(), f64::from(is_right))));
        reward.reason.get_or_insert(why);
        Ok(())
    }

    /// The weighted sum of the parts that are there.
    fn grade(&self, mut reward: Reward) -> Grade {
        let Functions { rewards, weights, .. } = &self.functions;
        let weighted = rewards.iter().zip(weights).filter_map(|(name, weight)| Some(weight * reward.parts.get(name)?));
        reward.total = weighted.reduce(|sum, part| sum + part);
        reward.into_grade("the rewards")
    }
}

impl Domain for Plain {
    type Context = Question<String>;
    type Truth = String;

    fn epoch_size(&self) -> usize {
        self.contexts.len()
    }

    fn has_given_contexts(&self) -> bool {
        true
    }

    fn max_turns(&self) -> usize {
        if self.has_tools() { self.settings.max_turns } else { 1 }
    }

    fn sees_thinking(&self) -> bool {
        self.settings.sees_thinking
    }

    fn prepare(&self) -> Result<()> {
        self.try_on(&self.contexts).context("in the training data")?;
        self.try_on(&self.heldout).context("in the validation data")
    }

    fn context(&self, index: usize, _: Option<usize>, _: u64) -> Result<Question<String>> {
        self.question(&self.contexts[index])
    }

    /// No Scaffolder reads it, but it decides whether the row fits the model.
    fn scaffolder_prompt(&self, row: &Question<String>) -> Vec<Message> {
        row.prompt.clone()
    }

    fn outsider_prompt(&self, _: &Question<String>) -> Vec<Message> {
        Vec::new()
    }

    fn kinds(&self) -> Vec<String> {
        Vec::new()
    }

    fn asking_prompt(&self, _: &Question<String>, _: &Ask, _: Reader, _: u64) -> Result<Option<Vec<Message>>> {
        Ok(None)
    }

    fn validate(&self, _: &Question<String>, _: &str) -> Result<Result<Question<String>, Rejection>> {
        anyhow::bail!("plain GRPO has no Scaffolder")
    }

    /// The calls of the last turn that is allowed are not made.
    fn respond(&self, question: &Question<String>, dialogue: &[Message]) -> Result<Next> {
        let turns = dialogue.iter().filter(|message| message.role == "assistant").count();
        let (_, calls) = self.calls_in_last(question, dialogue);
        Ok(if calls.is_empty() || turns >= self.max_turns() { Next::Wait } else { Next::Call })
    }

    fn run_tools(&self, batch: &mut [Playing<String>]) -> Result<()> {
        let calling: Vec<_> = batch.iter_mut().filter(|playing| playing.episode.next == Next::Call).collect();
        if calling.is_empty() {
            return Ok(());
        }
        let request = |playing: &&mut Playing<String>| {
            let (_, calls) = self.calls_in_last(playing.question, &playing.episode.dialogue);
            json!({"id": playing.id, "row": playing.question.truth, "calls": calls})
        };
        let requests: Value = calling.iter().map(request).collect();
        let results: Vec<Vec<String>> = self.pool()?.must("run_tools", &[&requests.to_string()])?;
        for (Playing { episode, .. }, results) in calling.into_iter().zip(results) {
            episode.dialogue.extend(results.into_iter().map(|result| Message::new(Message::TOOL, result)));
            episode.next = Next::Listen;
        }
        Ok(())
    }

    fn grade_batch(&self, batch: &mut [Playing<String>], steps: StepsDone) -> Result<()> {
        let waiting: Vec<_> = batch.iter_mut().filter(|playing| playing.episode.next == Next::Wait).collect();
        let episode = |playing: &&mut Playing<String>| {
            self.for_rewards(playing.id, playing.question, &playing.episode.heard(self), playing.token_ids)
        };
        let rewards = self.own_rewards(waiting.iter().map(episode).collect(), steps)?;
        waiting.into_par_iter().zip(rewards).try_for_each(|(playing, mut reward)| {
            if self.grades_math() {
                self.add_math(&mut reward, playing)?;
            }
            playing.episode.next = Next::Done(self.grade(reward));
            Ok(())
        })
    }

    fn bare(&self, row: &Question<String>) -> Result<Option<Question<String>>> {
        Ok(Some(row.clone()))
    }

    fn random_question(&self, row: &Question<String>, _: u64) -> Result<Option<Question<String>>> {
        self.bare(row)
    }

    fn random_question_of(&self, _: &str, _: &Question<String>, _: u64) -> Result<Option<Question<String>>> {
        Ok(None)
    }

    fn asking_demonstration(&self, _: usize, _: u64) -> Result<Option<Demonstration>> {
        Ok(None)
    }

    fn demonstrations(&self, _: usize, _: u64) -> Result<Vec<Demonstration>> {
        Ok(Vec::new())
    }

    fn heldout(&self, count: usize) -> Result<Vec<Question<String>>> {
        self.heldout.iter().take(count).map(|row| self.question(row)).collect()
    }
}
