//! The task that `stretch bench` trains on: random prompts, questions that are all valid, and random rewards.

use crate::support::keys::Key;
use anyhow::Result;
use std::sync::Arc;
use stretch_domains::{
    Audit, Checked, Context, Domain, Environment, Grade, Message, Next, Problems, Prompt, Question, Reader,
    Restatement, StepsDone, Waiting,
};
use stretch_model::ChatTokenizer;

#[derive(Clone, Copy)]
pub struct RandomTask {
    pub contexts: usize,
    /// Prompts are random ids below this.
    pub tokens: usize,
    pub prompt_tokens: usize,
    /// Its prompt is drawn from this.
    pub key: Key,
}

impl RandomTask {
    /// Without a `ragged_length`, no token ends an answer.
    pub fn tokenizer(&self, ragged_length: Option<usize>) -> Result<ChatTokenizer> {
        // Random weights draw all tokens about equally often, so two of these are due within the longest answer.
        let stop_count = ragged_length.map_or(0, |longest| (2 * self.tokens).div_ceil(longest).min(self.tokens));
        ChatTokenizer::of_numbers(self.tokens, (0..stop_count as u32).collect())
    }

    pub fn at(self, index: usize) -> Self {
        Self { key: self.key.at(index), ..self }
    }

    pub fn question(self) -> Question {
        Question::new("random", self.prompt(Reader::Policy), self)
    }
}

impl Problems for RandomTask {
    fn epoch_size(&self) -> usize {
        self.contexts
    }

    fn heldout(&self, _: usize) -> Result<Vec<Question>> {
        Ok(Vec::new())
    }
}

impl Domain for RandomTask {
    fn context(&self, place: usize, _: Option<usize>, _: u64) -> Result<Box<dyn Context>> {
        Ok(Box::new(self.at(place)))
    }

    fn has_given_contexts(&self) -> bool {
        true
    }
}

impl Context for RandomTask {
    fn prompt(&self, _: Reader) -> Prompt {
        let token = |position| (self.key.at(position).0 % self.tokens as u64).to_string();
        Prompt::new(vec![Message::user(Vec::from_iter((0..self.prompt_tokens).map(token)).join(" "))])
    }

    /// Each question is audited, and passes.
    fn validate(&self, text: &str) -> Result<Checked<Question>> {
        let question = self.at(crc32fast::hash(text.as_bytes()) as usize).question();
        let restatement = Restatement { prompt: question.prompt.clone(), compare: Arc::new(|_| Ok(Ok(()))) };
        let audit = Audit { verdict: Prompt::default(), restatement: Some(restatement) };
        Ok(Ok(Question { audit: Some(audit), ..question }))
    }

    fn bare(&self) -> Result<Option<Question>> {
        Ok(None)
    }
}

impl Environment for RandomTask {
    fn step(&self, _: &Question, _: &[Message]) -> Result<Next> {
        Ok(Next::Wait)
    }

    /// Rewards are from 0 to 2. So half of the attempts succeed, and no group is flat.
    fn score_together(&self, batch: &[Waiting], _: StepsDone) -> Result<Vec<Grade>> {
        Ok(batch.iter().map(|episode| Grade::new(Some(2.0 * episode.id as f64 / u64::MAX as f64), "")).collect())
    }
}
