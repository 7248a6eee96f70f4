//! Plain GRPO: given prompts, reward functions as TRL calls them, and tools. python/stretch_plain.py is its other half.

use super::{
    DomainFile, MAX_KIND_CHARS, Settings,
    pool::{Call, Pool, Program},
    reward::Reward,
    tools::Tools,
};
use crate::{
    Environment, Grade, Message, Next, Problems, Question, Role, StepsDone, Waiting,
    data::{answer_of_row, chat_of},
    math::Checker,
    question::last_said,
    sandbox::{self, Sandbox},
    without_thinking,
};
use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde_json::{Value, json};
use std::sync::Arc;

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

pub struct Plain {
    scorer: Scorer,
    /// Whether one of the tools is a class, whose `reset` may add to a prompt.
    has_environment: bool,
    /// Rows as JSON text.
    pub contexts: Vec<String>,
    pub heldout: Vec<String>,
}

/// The environment of every row.
#[derive(Clone)]
struct Scorer {
    /// It has a single worker, which holds the episodes' state. `None` where no function is the user's.
    pool: Option<Arc<Pool>>,
    tools: Option<Arc<Tools>>,
    functions: Arc<Functions>,
    /// `None` unless `MATH` is among the rewards.
    checker: Option<Checker>,
    settings: Settings,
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
        let (pool, found) = file.map(open).transpose()?.unzip();
        let pool = pool.map(Arc::new);
        let tools = pool.clone().filter(|_| !functions.tools.is_empty()).map(Tools::start).transpose()?;
        let checker = functions.rewards.contains(&MATH.into()).then(|| Checker::new(sandbox));
        Ok(Self {
            scorer: Scorer { pool, tools: tools.map(Arc::new), functions: Arc::new(functions), checker, settings },
            has_environment: found.is_some_and(|found| found["has_environment"] == true),
            contexts: Vec::new(),
            heldout: Vec::new(),
        })
    }

    pub fn file(&self) -> Option<&DomainFile> {
        self.scorer.pool.as_ref().map(|pool| &pool.file)
    }

    /// Grading needs the machine's own Python for mathematics.
    pub fn prepare_checker(&self) -> Result<()> {
        self.scorer.checker.as_ref().map_or(Ok(()), Checker::prepare)
    }

    /// Has the reward functions score a few `rows`, so that what they cannot take shows at once.
    pub fn try_on(&self, rows: &[String]) -> Result<()> {
        for (row, number) in rows.iter().zip(1..).filter(|_| self.scorer.checker.is_some()) {
            answer_of_row(&serde_json::from_str(row)?)
                .with_context(|| format!("the reward `math`, in row {number}"))?;
        }
        let questions = rows.iter().take(TRIED_ROWS).map(|row| self.question(row)).collect::<Result<Vec<_>>>()?;
        let dialogue = vec![Message::assistant(TRIED_COMPLETION)];
        let episode = |(id, question)| Waiting { id, question, dialogue: dialogue.clone(), token_ids: &[0] };
        let batch: Vec<_> = (0..).zip(&questions).map(episode).collect();
        let tried = self.scorer.own_rewards(&batch, StepsDone::default()).map(drop);
        tried.with_context(|| format!("the rewards fail on the first rows, with the completion {TRIED_COMPLETION:?}"))
    }

    pub fn question(&self, row: &str) -> Result<Question> {
        let parsed: Value = serde_json::from_str(row)?;
        let mut prompt = chat_of(&parsed["prompt"])?;
        if let Some(tools) = &self.scorer.tools {
            ensure!(!prompt.is_raw, "tools need prompts that are chats; set grpo.system_prompt");
            prompt.tools = Some(tools.schemas.clone());
        }
        if let Some(pool) = self.scorer.pool.as_ref().filter(|_| self.has_environment)
            && let Some(last) = prompt.messages.last_mut()
        {
            last.content += &pool.must::<String>(Call::new("observe", &[row]))?;
        }
        let kind = parsed["kind"].as_str().or(parsed["data_source"].as_str()).unwrap_or("given");
        let question = Question::new(format!("{kind:.MAX_KIND_CHARS$}"), prompt, self.scorer.clone());
        Ok(Question { record: row.into(), ..question })
    }
}

impl Problems for Plain {
    fn epoch_size(&self) -> usize {
        self.contexts.len()
    }

    fn max_turns(&self) -> usize {
        if self.scorer.tools.is_some() { self.scorer.settings.max_turns } else { 1 }
    }

    fn prepare(&self) -> Result<()> {
        self.try_on(&self.contexts).context("in the training data")?;
        self.try_on(&self.heldout).context("in the validation data")
    }

    fn heldout(&self, count: usize) -> Result<Vec<Question>> {
        self.heldout.iter().take(count).map(|row| self.question(row)).collect()
    }
}

/// The dialogue as TRL hands it to a reward function.
fn completion(Waiting { question, dialogue, .. }: &Waiting) -> Value {
    if question.prompt.is_raw {
        return json!(dialogue[0].content);
    }
    let mut messages = Vec::new();
    let mut unanswered = [].iter();
    for said in dialogue {
        let mut message = json!(said);
        if let Some(calling) = &said.calls {
            message["content"] = json!(calling.words);
            message["tool_calls"] =
                calling.calls.iter().map(|call| json!({"type": "function", "function": call})).collect();
            unanswered = calling.calls.iter();
        } else if said.role == Role::Tool {
            message["name"] = json!(unanswered.next().map(|call| &call.name));
        }
        messages.push(message);
    }
    messages.into()
}

impl Scorer {
    /// Each has the parts that the user's functions gave.
    fn own_rewards(&self, batch: &[Waiting], steps: StepsDone) -> Result<Vec<Reward>> {
        let Some(pool) = self.pool.as_ref().filter(|_| !batch.is_empty()) else {
            return Ok(vec![Reward::default(); batch.len()]);
        };
        let described = |episode: &Waiting| {
            let Waiting { id, question, token_ids, .. } = episode;
            json!({"id": id, "row": question.record, "completion": completion(episode), "ids": token_ids})
        };
        let episodes: Value = batch.iter().map(described).collect();
        pool.must(Call::new("score", &[&episodes.to_string(), &steps.done.to_string(), &steps.all.to_string()]))
    }

    /// Adds `MATH` to the user's parts, and takes the weighted sum of those that are there.
    fn grade(&self, mut reward: Reward, question: &Question, dialogue: &[Message]) -> Result<Grade> {
        if let Some(checker) = &self.checker {
            let truth = answer_of_row(&serde_json::from_str(&question.record)?)?;
            let math = checker.grade(without_thinking(last_said(dialogue)), Some(&truth))?;
            reward.parts.extend(math.score.map(|score| (MATH.into(), score)));
            reward.reason.get_or_insert(math.reason);
        }
        let Functions { rewards, weights, .. } = &*self.functions;
        let weighted = rewards.iter().zip(weights).filter_map(|(name, weight)| Some(weight * reward.parts.get(name)?));
        reward.total = weighted.reduce(|sum, part| sum + part);
        Ok(reward.into_grade("the rewards"))
    }
}

impl Environment for Scorer {
    /// The user's functions are called as TRL calls them, once for a whole batch.
    fn step(&self, question: &Question, dialogue: &[Message]) -> Result<Next> {
        Ok(match &self.tools {
            Some(tools) if tools.are_called(dialogue) => Next::Call,
            _ if self.pool.is_some() => Next::Wait,
            _ => Next::Done(self.grade(Reward::default(), question, dialogue)?),
        })
    }

    fn sees_thinking(&self) -> bool {
        self.settings.sees_thinking
    }

    fn run_tools(&self, episode: u64, question: &Question, dialogue: &[Message]) -> Result<Vec<String>> {
        self.tools.as_ref().context("the run has no tools")?.run(episode, question, dialogue)
    }

    fn score_together(&self, batch: &[Waiting], steps: StepsDone) -> Result<Vec<Grade>> {
        let rewarded = batch.par_iter().zip(self.own_rewards(batch, steps)?);
        rewarded.map(|(episode, reward)| self.grade(reward, episode.question, &episode.dialogue)).collect()
    }
}
