//! Asks a model that training cannot move whether a question's words and its truth agree.

use crate::{Chat, Domain, Message, Question, Rejection, Reply, judge::verdict_of};
use anyhow::Result;
use rayon::prelude::*;

/// The backbone restates a question wherever that has a program. A judge is asked for a verdict.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AuditBy {
    Restatement,
    Verdict,
}

#[derive(Clone, Debug)]
pub struct Audit {
    /// Shows the words and the program, and asks for a yes or a no.
    pub verdict: Vec<Message>,
    /// Shows the words alone, and asks for code that the domain compares with the program.
    pub restatement: Option<Vec<Message>>,
}

impl Audit {
    fn restatement(&self, preferred: AuditBy) -> Option<&Vec<Message>> {
        self.restatement.as_ref().filter(|_| preferred == AuditBy::Restatement)
    }
}

fn by_verdict(reply: Option<Reply>) -> Result<(), Rejection> {
    match verdict_of(reply) {
        Some(true) => Ok(()),
        Some(false) => Err(Rejection::Invalid("the auditor rejects it".into())),
        None => Err(Rejection::Unscored("the auditor gave no verdict".into())),
    }
}

/// For each question, why it fails the audit, if it does. A question that asks for no audit passes.
pub fn audit<D: Domain>(
    domain: &D,
    questions: &[&Question<D::Truth>],
    auditor: &dyn Chat,
    preferred: AuditBy,
) -> Result<Vec<Option<Rejection>>> {
    let mut chats: Vec<(Vec<Message>, u64)> = Vec::new();
    let mut place_of = |audit: &Audit| {
        // A restatement depends on the words alone, so questions with the same words share one.
        let restatement = audit.restatement(preferred);
        chats.iter().position(|(asked, _)| Some(asked) == restatement).unwrap_or_else(|| {
            chats.push((restatement.unwrap_or(&audit.verdict).clone(), 0));
            chats.len() - 1
        })
    };
    let places: Vec<_> = questions.iter().map(|question| question.audit.as_ref().map(&mut place_of)).collect();
    let replies = auditor.replies(&chats)?;

    let decide = |(question, place): (&&Question<D::Truth>, Option<usize>)| {
        let Some((audit, place)) = question.audit.as_ref().zip(place) else { return Ok(None) };
        let outcome = match (audit.restatement(preferred), replies[place].clone()) {
            (Some(chat), Some(reply)) => {
                let begun = chat.last().filter(|last| last.role == Message::PREFILL).map_or("", |last| &last.content);
                let is_complete = reply.complete;
                match domain.check_restatement(question, &format!("{begun}{}", reply.without_thinking().text))? {
                    Err(Rejection::Invalid(why)) if !is_complete => {
                        Err(Rejection::Invalid(format!("{why} (it was cut off at sampling.max_audit_tokens)")))
                    }
                    outcome => outcome,
                }
            }
            (_, reply) => by_verdict(reply),
        };
        Ok(outcome.err())
    };
    questions.par_iter().zip(places).map(decide).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_yes_passes_and_a_missing_verdict_is_unscored() {
        for (text, expected) in [
            ("Both cap x.\n**Verdict: Yes.**\n", "pass"),
            ("They agree. Final verdict: yes", "pass"),
            ("So the verdict is: no, they differ", "invalid"),
            ("No issues found.", "unscored"),
            ("No, though yes in part", "invalid"),
            ("It says \"Verdict: yes\".\nVerdict: no", "invalid"),
            ("yes and no", "unscored"),
            ("Verdict: Yes, they agree\n```", "pass"),
            ("Verdict: yes, but not quite", "unscored"),
            ("Verdict: no issues found", "unscored"),
            ("<think>At first sight,\nVerdict: yes", "unscored"),
            ("", "unscored"),
        ] {
            let outcome = match by_verdict(Some(Reply { text: text.into(), complete: true })) {
                Ok(()) => "pass",
                Err(Rejection::Invalid(_)) => "invalid",
                Err(Rejection::Unscored(_)) => "unscored",
            };
            assert_eq!(outcome, expected, "{text}");
        }
        assert!(matches!(by_verdict(None), Err(Rejection::Unscored(_))));
    }
}
