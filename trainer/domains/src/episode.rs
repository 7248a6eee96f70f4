//! One attempt at a question, a message at a time. A one-shot answer is an episode of one message.

use crate::{Chat, Domain, Grade, Message, Next, Question, for_grading};
use anyhow::Result;

#[derive(Clone)]
pub struct Episode {
    /// What follows the question: the Learner as the assistant, with its thinking, the other side as the user, and tools.
    pub dialogue: Vec<Message>,
    /// Never `Next::Say`, which is done at once.
    pub next: Next,
}

/// An episode among others that a domain takes at once.
pub struct Playing<'a, Truth> {
    /// No other in the batch has the same.
    pub id: u64,
    pub question: &'a Question<Truth>,
    pub episode: &'a mut Episode,
    /// All that follows the prompt, where a run's own policy plays.
    pub token_ids: &'a [u32],
}

impl Default for Episode {
    fn default() -> Self {
        Self { dialogue: Vec::new(), next: Next::Listen }
    }
}

impl Episode {
    pub fn add<D: Domain>(&mut self, domain: &D, question: &Question<D::Truth>, message: Message) -> Result<()> {
        self.dialogue.push(message);
        match domain.respond(question, &self.heard(domain))? {
            Next::Say(text) => return self.add(domain, question, Message::new("user", text)),
            next => self.next = next,
        }
        Ok(())
    }

    /// The dialogue as the domain may see it.
    pub fn heard(&self, domain: &impl Domain) -> Vec<Message> {
        let heard = |said: &Message| match &*said.role {
            "assistant" => Message::new(&said.role, for_grading(domain, &said.content)),
            _ => said.clone(),
        };
        self.dialogue.iter().map(heard).collect()
    }

    /// What the Learner has been told since it last spoke.
    pub fn news(&self) -> &[Message] {
        let last_spoken = self.dialogue.iter().rposition(|message| message.role == "assistant");
        &self.dialogue[last_spoken.map_or(0, |place| place + 1)..]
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
            let speaker = match &*message.role {
                "user" => "Partner",
                Message::TOOL => "Tool",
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
