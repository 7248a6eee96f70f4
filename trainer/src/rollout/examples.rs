//! Replies to imitate, as ids: a domain's demonstrations, and the solutions of authors.

use super::{
    EncodedQuestion, Rollout,
    episodes::{Attempt, score_waiting},
    local_chat::{for_template, turns},
};
use crate::support::keys::Key;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use stretch_domains::{Demonstration, Message, Prompt, StepsDone};
use stretch_model::Example;

impl Rollout<'_> {
    /// The ids of a prompt, and of a reply to it through its end token.
    fn exchange(&self, prompt: &Prompt, reply: &str) -> Result<(Vec<u32>, Vec<u32>)> {
        // Where the template opens the thinking, a reply that never closed it would have no answer.
        let closing = if self.tokenizer.opens_thinking() && prompt.prefill.is_none() { "</think>\n\n" } else { "" };
        self.tokenizer.exchange(&for_template(prompt), &format!("{closing}{reply}"))
    }

    /// `None` if it is too long.
    pub fn example(&self, Demonstration { prompt: chat, reply, later, .. }: &Demonstration) -> Result<Option<Example>> {
        let (prompt, mut ids) = self.exchange(chat, reply)?;
        let mut given = Vec::new();
        for (told, reply) in later {
            if let Some((last, end)) = ids.last_mut().zip(self.tokenizer.end_of_earlier_reply()?) {
                *last = end;
            }
            let start = ids.len();
            ids.extend(self.tokenizer.between_turns(ids.last(), &turns(told), chat.tools.as_deref())?);
            given.push(start..ids.len());
            let (_, reply_ids) = self.exchange(chat, reply)?;
            ids.extend(reply_ids);
        }
        let limits = &self.config.sampling;
        let fits = prompt.len() + ids.len() <= limits.max_prompt_tokens + limits.max_new_tokens;
        Ok(fits.then(|| Example::supervised_except(prompt, ids, given)))
    }

    /// The author's solution, if it succeeds when graded as an attempt, and is no longer than one may be.
    pub fn checked_solution(&self, asked: &EncodedQuestion) -> Result<Option<Solution>> {
        let question = &asked.question;
        let Some(text) = &question.solution else { return Ok(None) };
        let (prompt, ids) = self.exchange(&question.prompt, text)?;
        let mut attempt = Attempt::new(question, Key(0));
        attempt.trace.ids = ids.clone();
        attempt.episode.add(question, Message::assistant(text))?;
        score_waiting(std::slice::from_mut(&mut attempt), StepsDone::default())?;
        let succeeds = attempt.episode.into_grade().score.is_some_and(|score| score >= self.config.reward.threshold());
        let fits = ids.len() <= self.config.sampling.max_new_tokens;
        Ok((succeeds && fits).then(|| Solution { text: text.clone(), prompt, ids }))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Solution {
    pub text: String,
    prompt: Vec<u32>,
    ids: Vec<u32>,
}

impl Solution {
    pub fn example(&self) -> Example {
        Example::supervised(self.prompt.clone(), self.ids.clone())
    }
}
