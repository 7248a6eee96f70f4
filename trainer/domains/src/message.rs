//! What a model reads, and what it says.

use crate::tool_calls::Calls;
use anyhow::Result;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    System,
    User,
    Assistant,
    /// The message is a tool's result.
    Tool,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::User => "user",
            Self::Assistant => "assistant",
            Self::Tool => "tool",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub role: Role,
    pub content: String,
    /// The calls within `content`, if the Learner has tools and made any.
    #[serde(skip)]
    pub calls: Option<Calls>,
    /// At the token limit.
    #[serde(skip)]
    pub is_cut_off: bool,
}

impl Message {
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self { role, content: content.into(), calls: None, is_cut_off: false }
    }

    pub fn user(content: impl Into<String>) -> Self {
        Self::new(Role::User, content)
    }

    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new(Role::Assistant, content)
    }
}

/// All that a model reads before it replies. The default is empty, and gets no reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Prompt {
    pub messages: Vec<Message>,
    /// The start of the reply, which a local model continues. An endpoint is not sent it.
    pub prefill: Option<String>,
    /// The schemas of the tools that the model may call, as a JSON list.
    pub tools: Option<String>,
    /// A local model continues the only message as it stands, with no chat template.
    pub is_raw: bool,
}

impl Prompt {
    pub fn new(messages: Vec<Message>) -> Self {
        Self { messages, ..Self::default() }
    }

    pub fn pair(system: &str, request: impl Into<String>) -> Self {
        Self::with_examples(system, [], request)
    }

    /// Each example is a request and the reply to it.
    pub fn with_examples(
        system: &str,
        examples: impl IntoIterator<Item = (String, String)>,
        request: impl Into<String>,
    ) -> Self {
        let mut messages = vec![Message::new(Role::System, system)];
        for (request, reply) in examples {
            messages.extend([Message::user(request), Message::assistant(reply)]);
        }
        messages.push(Message::user(request));
        Self::new(messages)
    }

    /// Reads a chat as users write one: a last message of the assistant is the prefill.
    pub fn of_chat(mut messages: Vec<Message>) -> Self {
        let prefill = messages.pop_if(|last| last.role == Role::Assistant).map(|last| last.content);
        Self { prefill, ..Self::new(messages) }
    }

    /// The reverse of `of_chat`.
    pub fn to_chat(&self) -> Vec<Message> {
        self.messages.iter().cloned().chain(self.prefill.as_ref().map(Message::assistant)).collect()
    }

    pub fn with_prefill(self, prefill: impl Into<String>) -> Self {
        Self { prefill: Some(prefill.into()), ..self }
    }

    /// Adds `text` to the last message.
    pub fn with_ending(mut self, text: &str) -> Self {
        if let Some(last) = self.messages.last_mut() {
            last.content += text;
        }
        self
    }

    pub(crate) fn with_line(self, line: &str) -> Self {
        self.with_ending(&format!("\n{line}"))
    }

    /// The prompt and then the dialogue, whose first message takes in the prefill.
    pub fn followed_by(&self, dialogue: &[Message]) -> Self {
        let mut chat = self.clone();
        for mut message in dialogue.iter().cloned() {
            message.content.insert_str(0, &chat.prefill.take().unwrap_or_default());
            chat.messages.push(message);
        }
        chat
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty() && self.prefill.is_none()
    }

    pub fn last_text(&self) -> &str {
        self.messages.last().map_or("", |message| &message.content)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    /// False if it was cut off or refused.
    pub complete: bool,
}

impl Reply {
    pub fn without_thinking(&self) -> Self {
        Self { text: without_thinking(&self.text).into(), complete: self.complete }
    }
}

/// The finished thinking with the space after it, and the rest of the reply.
pub(crate) fn split_after_thinking(reply: &str) -> (&str, &str) {
    let answer = reply.rsplit_once("</think>").map_or(reply, |(_, answer)| answer.trim_start());
    reply.split_at(reply.len() - answer.len())
}

/// A model's thinking is trained on, but never graded or passed on.
///
/// Some templates open it themselves, so the opening tag may be missing. Thinking that never ends leaves nothing.
pub fn without_thinking(reply: &str) -> &str {
    let (_, answer) = split_after_thinking(reply);
    answer.split_once("<think>").map_or(answer, |(before, _)| before)
}

/// A model that can be asked.
pub trait Chat {
    /// A reply to each prompt, or `None` where there was none to be had. Its key is all the randomness of a reply.
    fn replies(&self, chats: &[(Prompt, u64)]) -> Result<Vec<Option<Reply>>>;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_follows_the_thinking_is_the_answer() {
        for (reply, answer) in [
            (" 12", " 12"),
            ("<think>8?</think>\n\n12", "12"),
            ("8, or so.\n</think>12", "12"),
            ("<think>8</think>9<think>no</think>12", "12"),
            ("<think>It is 12", ""),
            ("<think>8</think>12<think>or 9", "12"),
        ] {
            assert_eq!(without_thinking(reply), answer, "{reply}");
        }
    }
}
