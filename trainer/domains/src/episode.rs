//! One attempt at a question, a message at a time. A one-shot answer is an episode of one message.

use crate::{Chat, Domain, Grade, Message, Next, Question, for_grading};
use anyhow::Result;

#[derive(Clone)]
pub struct Episode {
    /// What follows the question: the Learner as the assistant, with its thinking, and the other side as the user.
    pub dialogue: Vec<Message>,
    /// Never `Next::Say`, which is done at once.
    pub next: Next,
}

impl Default for Episode {
    fn default() -> Self {
        Self { dialogue: Vec::new(), next: Next::Listen }
    }
}

impl Episode {
    pub fn add<D: Domain>(&mut self, domain: &D, question: &Question<D::Truth>, message: Message) -> Result<()> {
        self.dialogue.push(message);
        let heard = |said: &Message| match &*said.role {
            "assistant" => Message::new(&said.role, for_grading(domain, &said.content)),
            _ => said.clone(),
        };
        match domain.respond(question, &self.dialogue.iter().map(heard).collect::<Vec<_>>())? {
            Next::Say(text) => return self.add(domain, question, Message::new("user", text)),
            next => self.next = next,
        }
        Ok(())
    }

    pub fn awaits_learner(&self) -> bool {
        self.next == Next::Listen
    }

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
            format!(
                "{}: {}",
                if message.role == "user" { "Partner" } else { "Learner" },
                message.content.replace('\n', "\n  ")
            )
        };
        match &self.dialogue[..] {
            [only] => only.content.clone(),
            all => all.iter().map(line).collect::<Vec<_>>().join("\n"),
        }
    }
}

/// Has `partner` answer, in one batch, the episodes that wait for the other side.
pub fn consult<'a, D: Domain<Truth: 'a>>(
    domain: &D,
    episodes: impl Iterator<Item = (&'a Question<D::Truth>, &'a mut Episode)>,
    partner: &dyn Chat,
) -> Result<()> {
    let asking = |(question, episode): (_, &'a mut Episode)| match episode.next.clone() {
        Next::Ask { chat, key } => Some(((chat, key), (question, episode))),
        _ => None,
    };
    let (chats, waiting): (Vec<_>, Vec<_>) = episodes.filter_map(asking).unzip();
    for ((question, episode), reply) in waiting.into_iter().zip(partner.replies(&chats)?) {
        match reply.filter(|reply| reply.complete) {
            Some(reply) => episode.add(domain, question, Message::new("user", reply.without_thinking().text))?,
            None => episode.give_up("the other side gave no whole reply"),
        }
    }
    Ok(())
}
