//! Asks a model that training cannot move whether each question says what its truth says.

use crate::{Chat, Question, Rejection};
use anyhow::Result;

/// The last line decides, and only a bare "yes" is a yes.
fn verdict(reply: &str) -> Option<bool> {
    let line = reply.lines().rfind(|line| !line.trim().is_empty())?.to_lowercase();
    let words: Vec<&str> = line.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let after_label = words.iter().rposition(|word| *word == "verdict").map(|label| &words[label + 1..]);
    match after_label.map_or(&words[..], |rest| rest.strip_prefix(&["is"]).unwrap_or(rest)) {
        ["yes"] => Some(true),
        ["no"] => Some(false),
        ["no", ..] if after_label.is_some() || line.starts_with("no,") => Some(false),
        _ => None,
    }
}

/// For each question, why it fails the audit, if it does. A question that asks for no audit passes.
pub fn audit<T>(questions: &[&Question<T>], auditor: &dyn Chat) -> Result<Vec<Option<Rejection>>> {
    let chats: Vec<_> = questions.iter().filter_map(|question| question.audit.as_deref()).collect();
    let mut replies = auditor.replies(&chats)?.into_iter();
    let judge = |question: &&Question<T>| {
        question.audit.as_ref()?;
        match replies.next().flatten().as_deref().and_then(verdict) {
            Some(true) => None,
            Some(false) => Some(Rejection::Invalid("the auditor says that paragraph and program differ".into())),
            None => Some(Rejection::Unscored("the auditor gave no verdict".into())),
        }
    };
    Ok(questions.iter().map(judge).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Message;

    /// Replies with what it is sent; an empty message stands for a reply that failed.
    struct Echo;

    impl Chat for Echo {
        fn replies(&self, chats: &[&[Message]]) -> Result<Vec<Option<String>>> {
            Ok(chats.iter().map(|chat| Some(chat[0].content.clone()).filter(|text| !text.is_empty())).collect())
        }
    }

    #[test]
    fn only_a_plain_yes_passes_and_a_missing_verdict_is_unscored() {
        let cases = [
            (Some("Both cap x.\n**Verdict: Yes.**\n"), "pass"),
            (None, "pass"),
            (Some("They agree. Final verdict: yes"), "pass"),
            (Some("So the verdict is: no, they differ"), "invalid"),
            (Some("No issues found."), "unscored"),
            (Some("No, though yes in part"), "invalid"),
            (Some("It says \"Verdict: yes\".\nVerdict: no"), "invalid"),
            (Some("yes and no"), "unscored"),
            (Some(""), "unscored"),
        ];
        let questions = cases.map(|(reply, _)| Question {
            kind: String::new(),
            prompt: vec![],
            audit: reply.map(|reply| vec![Message::new("user", reply)]),
            truth: (),
        });
        let outcomes = audit(&questions.each_ref(), &Echo).unwrap().into_iter().map(|outcome| match outcome {
            None => "pass",
            Some(Rejection::Invalid(_)) => "invalid",
            Some(Rejection::Unscored(_)) => "unscored",
        });
        assert_eq!(outcomes.collect::<Vec<_>>(), cases.map(|(_, expected)| expected));
    }
}
