//! Asks a model that training cannot move whether a question's words and its truth agree.

use crate::{Chat, Checked, Prompt, Rejection, Reply, judge::verdict_of};
use anyhow::Result;
use rayon::prelude::*;
use std::sync::Arc;

/// The backbone restates a question wherever that has a program. A judge is asked for a verdict.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AuditBy {
    Restatement,
    Verdict,
}

#[derive(Clone)]
pub struct Audit {
    /// Shows the words and the program, and asks for a yes or a no.
    pub verdict: Prompt,
    pub restatement: Option<Restatement>,
}

/// Shows the words alone, and asks for code that is then compared with the question's program.
#[derive(Clone)]
pub struct Restatement {
    pub prompt: Prompt,
    pub compare: Arc<Comparison>,
}

/// It takes the auditor's whole reply, with the prefill.
type Comparison = dyn Fn(&str) -> Result<Checked<()>> + Send + Sync;

impl Restatement {
    fn check(&self, reply: &Reply) -> Result<Checked<()>> {
        let begun = self.prompt.prefill.clone().unwrap_or_default();
        Ok(match (self.compare)(&(begun + &reply.without_thinking().text))? {
            Err(Rejection::Invalid(why)) if !reply.complete => {
                Err(Rejection::Invalid(format!("{why} (it was cut off at sampling.max_audit_tokens)")))
            }
            outcome => outcome,
        })
    }
}

impl Audit {
    fn restatement(&self, preferred: AuditBy) -> Option<&Restatement> {
        self.restatement.as_ref().filter(|_| preferred == AuditBy::Restatement)
    }
}

fn by_verdict(reply: Option<Reply>) -> Result<(), Rejection> {
    match reply.as_ref().map(verdict_of) {
        Some(Some(true)) => Ok(()),
        Some(Some(false)) => Err(Rejection::Invalid("the auditor rejects it".into())),
        Some(None) => Err(Rejection::Invalid("the auditor gave no verdict".into())),
        None => Err(Rejection::Unscored("the auditor gave no reply".into())),
    }
}

/// The outcome of each audit.
pub fn audit(audits: &[&Audit], auditor: &dyn Chat, preferred: AuditBy) -> Result<Vec<Checked<()>>> {
    let mut chats: Vec<(Prompt, u64)> = Vec::new();
    let place_of = |audit: &&Audit| {
        // A restatement depends on the words alone, so questions with the same words share one.
        let restatement = audit.restatement(preferred).map(|restatement| &restatement.prompt);
        chats.iter().position(|(asked, _)| Some(asked) == restatement).unwrap_or_else(|| {
            chats.push((restatement.unwrap_or(&audit.verdict).clone(), 0));
            chats.len() - 1
        })
    };
    let places: Vec<usize> = audits.iter().map(place_of).collect();
    let replies = auditor.replies(&chats)?;

    let decide = |(audit, place): (&&Audit, usize)| match (audit.restatement(preferred), &replies[place]) {
        (Some(restatement), Some(reply)) => restatement.check(reply),
        (_, reply) => Ok(by_verdict(reply.clone())),
    };
    audits.par_iter().zip(places).map(decide).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_yes_passes_and_only_a_missing_reply_is_unscored() {
        for (text, expected) in [
            ("Both cap x.\n**Verdict: Yes.**\n", "pass"),
            ("They agree. Final verdict: yes", "pass"),
            ("So the verdict is: no, they differ", "invalid"),
            ("No issues found.", "invalid"),
            ("No, though yes in part", "invalid"),
            ("It says \"Verdict: yes\".\nVerdict: no", "invalid"),
            ("yes and no", "invalid"),
            ("Verdict: Yes, they agree\n```", "pass"),
            ("Verdict: yes, but not quite", "invalid"),
            ("Verdict: no issues found", "invalid"),
            ("<think>At first sight,\nVerdict: yes", "invalid"),
            ("", "invalid"),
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
