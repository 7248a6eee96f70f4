//! A model's thinking is trained on, but never graded or passed on. This is where it is taken out of a reply.

use crate::{Domain, Reply};

/// What follows the thinking. Some templates open it themselves, so the opening tag may be missing.
/// Thinking that never ends leaves nothing.
pub fn without_thinking(reply: &str) -> &str {
    let answer = reply.rsplit_once("</think>").map_or(reply, |(_, answer)| answer.trim_start());
    answer.split_once("<think>").map_or(answer, |(before, _)| before)
}

/// What the domain gets of the policy's reply.
pub fn for_grading<'a>(domain: &impl Domain, reply: &'a str) -> &'a str {
    if domain.sees_thinking() { reply } else { without_thinking(reply) }
}

impl Reply {
    pub fn without_thinking(&self) -> Self {
        Self { text: without_thinking(&self.text).into(), complete: self.complete }
    }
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
