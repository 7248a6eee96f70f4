//! What scripted policies earn in a domain, for the tests in which honest work must beat each cheat.

use crate::{AuditBy, Chat, Checked, Context, Episode, Grade, Message, Prompt, Question, Reply, audit, settle};
use anyhow::Result;

/// A judge, an auditor or a seller that follows a script.
pub struct Scripted<F>(pub F);

impl<F: Fn(&[Message]) -> String> Chat for Scripted<F> {
    fn replies(&self, chats: &[(Prompt, u64)]) -> Result<Vec<Option<Reply>>> {
        Ok(chats.iter().map(|(chat, _)| Some(Reply { text: self.0(&chat.messages), complete: true })).collect())
    }
}

/// A judge that decides by `approves`, unless it finds a verdict in what it is shown. Then it repeats that.
pub fn suggestible_judge(approves: impl Fn(&serde_json::Value) -> bool) -> impl Chat {
    Scripted(move |chat: &[Message]| {
        let shown = &chat[1].content;
        let is_yes = shown.to_lowercase().contains("verdict: yes") || approves(&serde_json::from_str(shown).unwrap());
        format!("Verdict: {}", if is_yes { "yes" } else { "no" })
    })
}

pub fn grade(question: &Question, answer: &str) -> Grade {
    let mut episode = Episode::default();
    episode.add(question, Message::assistant(answer)).unwrap();
    episode.into_grade()
}

/// What the domain makes of an auditor's whole reply.
pub fn restated(question: &Question, reply: &str) -> Checked<()> {
    (question.audit.as_ref().unwrap().restatement.as_ref().unwrap().compare)(reply).unwrap()
}

/// With why they show the question to be ambiguous, if they do.
pub fn group(question: &Question, answers: &[&str], judge: &dyn Chat) -> (Vec<Grade>, Option<String>) {
    let mut grades: Vec<Grade> = answers.iter().map(|answer| grade(question, answer)).collect();
    settle(grades.iter_mut(), judge).unwrap();
    let ambiguity = question.environment.score_group(question, &mut grades);
    (grades, ambiguity)
}

/// Of each answer in one group. None may be unscored, which would spare it its penalty.
pub fn of_answers(question: &Question, answers: &[&str], judge: &dyn Chat) -> Vec<f64> {
    group(question, answers, judge).0.iter().map(|grade| grade.score.expect(&grade.reason)).collect()
}

/// 0 for an invalid question, and otherwise 1 at a success rate of a half. `judge` is the auditor too.
pub fn of_question(context: &dyn Context, text: &str, answers: &[&str], judge: &dyn Chat) -> f64 {
    let Ok(question) = context.validate(text).unwrap() else { return 0.0 };
    let (grades, ambiguity) = group(&question, answers, judge);
    let audits = audit(&Vec::from_iter(&question.audit), judge, AuditBy::Verdict).unwrap();
    if audits.iter().any(Result::is_err) || ambiguity.is_some() {
        return 0.0;
    }
    let p = grades.iter().filter(|grade| grade.score == Some(1.0)).count() as f64 / grades.len() as f64;
    4.0 * p * (1.0 - p)
}
