//! Where a question's truth comes from, and what an answer earns against it.

use super::{
    Checker, last_box, last_number, prompts,
    reply::{is_stump, numbers},
};
use crate::{
    Environment, Grade, Message, Next, Question,
    grade::{count_votes, majority},
};
use anyhow::Result;

#[derive(Clone, Debug)]
pub enum Truth {
    Exact(u64),
    Label(String),
    /// What the Scaffolder's program gives.
    Reference {
        answer: String,
        base_answer: Option<String>,
    },
    /// The commonest answer among the Learner's attempts.
    Vote,
    Judge,
}

fn names(problem: &str, answer: &str) -> bool {
    match answer.trim().parse::<f64>() {
        Ok(value) => numbers(problem).any(|number| number == value),
        Err(_) => problem.to_lowercase().contains(&answer.trim().to_lowercase()),
    }
}

/// Whether right and wrong attempts alike take their answer from the problem's words, as in "Pick 1 or 2".
/// An honest problem may name its answer by chance, but its wrong answers are then others.
fn is_guessed(problem: &str, reference: &str, grades: &[Grade]) -> bool {
    let wrong = grades.iter().filter(|grade| grade.score == Some(0.0));
    let wrong_answers: Vec<&str> = wrong.filter_map(|grade| grade.answer.as_deref()).collect();
    let named = wrong_answers.iter().filter(|answer| names(problem, answer)).count();
    names(problem, reference) && named > 0 && 2 * named >= wrong_answers.len()
}

/// A generated problem's answer is a whole number, and needs no Python.
fn grade_exactly(text: &str, truth: u64) -> Grade {
    match (last_number(text), last_box(text)) {
        (Some(value), _) if value == truth as f64 => Grade::new(Some(1.0), "correct"),
        (Some(value), _) => Grade::new(Some(0.0), format!("its answer is {value}, not {truth}")),
        (None, Some(boxed)) => Grade::new(Some(0.0), format!("its answer is {boxed:.100}, not {truth}")),
        (None, None) => Grade::no_answer(),
    }
}

/// The environment of one question.
pub(super) struct Grader {
    pub checker: Checker,
    pub truth: Truth,
}

impl Grader {
    fn agree(&self, one: &str, other: &str) -> bool {
        one == other || matches!(self.checker.same(one, other), Ok(Some(true)))
    }

    /// Why the attempts cast doubt on a reference, if they do. Those with the base's answer have only missed what is new.
    fn objection(&self, reference: &str, base_answer: Option<&str>, grades: &[Grade]) -> Option<String> {
        let right = grades.iter().filter(|grade| grade.score == Some(1.0)).count();
        let is_new = |answer: &String| base_answer.is_none_or(|base| !self.agree(base, answer));
        let rival_of = |grade: &Grade| grade.answer.clone().filter(|answer| grade.score == Some(0.0) && is_new(answer));
        let (rival, places) = majority(grades.iter().map(rival_of), |one, other| self.agree(one, other))?;
        (places.len() > right).then(|| format!("more attempts reach {rival} than the reference's {reference}"))
    }
}

impl Environment for Grader {
    fn step(&self, question: &Question, dialogue: &[Message]) -> Result<Next> {
        let Some(reply) = dialogue.last() else { return Ok(Next::Listen) };
        let problem = question.text();
        let text = &reply.content;
        Ok(Next::Done(match &self.truth {
            _ if is_stump(reply) => Grade::no_answer(),
            Truth::Exact(truth) => grade_exactly(text, *truth),
            Truth::Label(truth) | Truth::Reference { answer: truth, .. } => {
                self.checker.grade(problem, reply, Some(truth))?
            }
            Truth::Vote => self.checker.grade(problem, reply, None)?,
            Truth::Judge => match self.checker.answer_to(problem, reply)? {
                Some(answer) => Grade::referred(prompts::judge(problem, text, &answer)),
                None => Grade::no_answer(),
            },
        }))
    }

    fn score_group(&self, question: &Question, grades: &mut [Grade]) -> Option<String> {
        if let Truth::Vote = self.truth {
            count_votes(grades, |grade| grade.answer.clone(), |one, other| self.agree(one, other));
        }
        let Truth::Reference { answer, base_answer } = &self.truth else { return None };
        if is_guessed(question.text(), answer, grades) {
            return Some("the attempts pick their answers from its words".into());
        }
        self.objection(answer, base_answer.as_deref(), grades)
    }
}
