//! What scripted policies earn in a domain, for the tests in which honest work must beat each cheat.

use crate::{AuditBy, Chat, Domain, Episode, Grade, Message, Question, Reply, audit, settle};
use anyhow::Result;

/// A judge, an auditor or a seller that follows a script.
pub struct Scripted<F>(pub F);

impl<F: Fn(&[Message]) -> String> Chat for Scripted<F> {
    fn replies(&self, chats: &[(Vec<Message>, u64)]) -> Result<Vec<Option<Reply>>> {
        Ok(chats.iter().map(|(chat, _)| Some(Reply { text: self.0(chat), complete: true })).collect())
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

fn grades<D: Domain>(domain: &D, question: &Question<D::Truth>, answers: &[&str], judge: &dyn Chat) -> Vec<Grade> {
    let grade = |answer: &&str| {
        let mut episode = Episode::default();
        episode.add(domain, question, Message::new("assistant", *answer)).unwrap();
        episode.into_grade()
    };
    let mut grades: Vec<Grade> = answers.iter().map(grade).collect();
    settle(grades.iter_mut(), judge).unwrap();
    domain.vote(question, &mut grades);
    grades
}

/// Of each answer in one group. None may be unscored, which would spare it its penalty.
pub fn of_answers<D: Domain>(
    domain: &D,
    question: &Question<D::Truth>,
    answers: &[&str],
    judge: &dyn Chat,
) -> Vec<f64> {
    grades(domain, question, answers, judge).iter().map(|grade| grade.score.expect(&grade.reason)).collect()
}

/// 0 for an invalid question, and otherwise 1 at a success rate of a half. `judge` is the auditor too.
pub fn of_question<D: Domain>(domain: &D, context: &D::Context, text: &str, answers: &[&str], judge: &dyn Chat) -> f64 {
    let Ok(question) = domain.validate(context, text).unwrap() else { return 0.0 };
    let grades = grades(domain, &question, answers, judge);
    let fails_audit = audit(domain, &[&question], judge, AuditBy::Verdict).unwrap()[0].is_some();
    if fails_audit || domain.ambiguity(&question, &grades).is_some() {
        return 0.0;
    }
    let p = grades.iter().filter(|grade| grade.score == Some(1.0)).count() as f64 / grades.len() as f64;
    4.0 * p * (1.0 - p)
}
