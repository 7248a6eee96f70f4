//! One attempt at a question, a message at a time. A one-shot answer is an episode of one message.

use crate::{
    Chat, Grade, Message, Next, Question, Role, message::split_after_thinking, tool_calls::Calls, without_thinking,
};
use anyhow::Result;

#[derive(Clone, Default)]
pub struct Episode {
    /// What follows the prompt: the Learner as the assistant, with its thinking, the other side as the user, and tools.
    pub dialogue: Vec<Message>,
    /// Never `Next::Say`, which is done at once.
    pub next: Next,
}

impl Episode {
    pub fn add(&mut self, question: &Question, mut message: Message) -> Result<()> {
        if let Some(schemas) = question.prompt.tools.as_ref().filter(|_| message.role == Role::Assistant) {
            // A call may start in the prefill. None counts within the thinking.
            let prefill = question.prompt.prefill.as_deref().filter(|_| self.dialogue.is_empty());
            let reply = [prefill.unwrap_or_default(), &message.content].concat();
            let (thinking, _) = split_after_thinking(&message.content);
            message.calls = Calls::find(without_thinking(&reply), schemas).map(|calls| calls.with_thinking(thinking));
        }
        self.dialogue.push(message);
        match question.environment.step(question, &self.heard(question))? {
            Next::Say(text) => return self.add(question, Message::user(text)),
            next => self.next = next,
        }
        Ok(())
    }

    /// Answers the Learner's calls, if it has just made any. `id` tells the episode from the others of its batch.
    pub fn run_tools(&mut self, question: &Question, id: u64) -> Result<()> {
        if self.next == Next::Call {
            let results = question.environment.run_tools(id, question, &self.dialogue)?;
            let role = if question.prompt.tools.is_some() { Role::Tool } else { Role::User };
            self.next = if results.is_empty() { Next::Wait } else { Next::Listen };
            self.dialogue.extend(results.into_iter().map(|result| Message::new(role, result)));
        }
        Ok(())
    }

    /// The dialogue as the environment may see it.
    pub fn heard(&self, question: &Question) -> Vec<Message> {
        let mut dialogue = self.dialogue.clone();
        for message in dialogue.iter_mut().filter(|_| !question.environment.sees_thinking()) {
            if message.role == Role::Assistant {
                message.content = without_thinking(&message.content).into();
            }
        }
        dialogue
    }

    /// What the Learner has been told since it last spoke.
    pub fn news(&self) -> &[Message] {
        let last_spoken = self.dialogue.iter().rposition(|message| message.role == Role::Assistant);
        &self.dialogue[last_spoken.map_or(0, |place| place + 1)..]
    }

    pub fn awaits_learner(&self) -> bool {
        self.next == Next::Listen
    }

    /// The Learner never read the last results of its calls, so they are no part of what is scored.
    pub fn run_out_of_room(&mut self, question: &Question) {
        while self.dialogue.pop_if(|last| last.role == Role::Tool).is_some() {}
        self.next = question.environment.out_of_room();
    }

    /// For a fault of the machine or the network, which leaves it unscored.
    pub fn give_up(&mut self, why: &str) {
        self.next = Next::Done(Grade::new(None, why));
    }

    pub fn grade_mut(&mut self) -> Option<&mut Grade> {
        if let Next::Done(grade) = &mut self.next { Some(grade) } else { None }
    }

    pub fn into_grade(self) -> Grade {
        if let Next::Done(grade) = self.next { grade } else { Grade::new(None, "it did not end") }
    }

    /// A lone message as it is, and a dialogue with each side named.
    pub fn text(&self) -> String {
        let line = |message: &Message| {
            let speaker = match message.role {
                Role::User => "Partner",
                Role::Tool => "Tool",
                _ => "Learner",
            };
            format!("{speaker}: {}", message.content.replace('\n', "\n  "))
        };
        match &self.dialogue[..] {
            [only] => only.content.clone(),
            all => all.iter().map(line).collect::<Vec<_>>().join("\n"),
        }
    }
}

/// Has `partner` answer, in one batch, the episodes that wait for the other side.
pub fn consult<'a>(episodes: impl Iterator<Item = (&'a Question, &'a mut Episode)>, partner: &dyn Chat) -> Result<()> {
    let asking = |(question, episode): (_, &'a mut Episode)| match episode.next.clone() {
        Next::Ask { chat, key } => Some(((chat, key), (question, episode))),
        _ => None,
    };
    let (chats, waiting): (Vec<_>, Vec<_>) = episodes.filter_map(asking).unzip();
    for ((question, episode), reply) in waiting.into_iter().zip(partner.replies(&chats)?) {
        match reply {
            Some(reply) if reply.complete => episode.add(question, Message::user(reply.without_thinking().text))?,
            // Else a Learner could escape a failure by making the other side talk.
            Some(_) => episode.next = Next::Done(Grade::new(Some(0.0), "the other side gave no whole reply")),
            None => episode.give_up("the other side could not be reached"),
        }
    }
    Ok(())
}
