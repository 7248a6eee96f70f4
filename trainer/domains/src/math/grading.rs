//! Where a question's truth comes from, and what an answer earns against it.

use super::{Mathematics, last_box, last_number, prompts, reply::numbers};
use crate::{Grade, Question, Referral};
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

fn wrong(why: String) -> Grade {
    Grade::new(Some(0.0), why)
}

fn no_answer() -> Grade {
    Grade { malformed: true, ..wrong("it gives no answer".into()) }
}

fn names(problem: &str, answer: &str) -> bool {
    match answer.trim().parse::<f64>() {
        Ok(value) => numbers(problem).any(|number| number == value),
        Err(_) => problem.to_lowercase().contains(&answer.trim().to_lowercase()),
    }
}

/// Whether right and wrong attempts alike take their answer from the problem's words, as in "Pick 1 or 2".
/// An honest problem may name its answer by chance, but its wrong answers are then others.
pub(super) fn is_guessed(problem: &str, reference: &str, grades: &[Grade]) -> bool {
    let wrong = grades.iter().filter(|grade| grade.score == Some(0.0));
    let wrong_answers: Vec<&str> = wrong.filter_map(|grade| grade.answer.as_deref()).collect();
    let named = wrong_answers.iter().filter(|answer| names(problem, answer)).count();
    names(problem, reference) && named > 0 && 2 * named >= wrong_answers.len()
}

impl Mathematics {
    pub(super) fn grade(&self, question: &Question<Truth>, text: &str) -> Result<Grade> {
        let correct = Grade::new(Some(1.0), "correct");
        if let Truth::Exact(truth) = question.truth {
            return Ok(match (last_number(text), last_box(text)) {
                (Some(value), _) if value == truth as f64 => correct,
                (Some(value), _) => wrong(format!("its answer is {value}, not {truth}")),
                (None, Some(boxed)) => wrong(format!("its answer is {boxed:.100}, not {truth}")),
                (None, None) => no_answer(),
            });
        }
        let Some(answer) = self.checker.final_answer(text)? else { return Ok(no_answer()) };
        let grade = match &question.truth {
            Truth::Label(truth) | Truth::Reference { answer: truth, .. } => match self.checker.same(truth, &answer)? {
                Some(true) => correct,
                Some(false) => wrong(format!("its answer is {answer}, not {truth}")),
                None => Grade::new(None, "the truth could not be compared in time"),
            },
            Truth::Judge => Grade {
                referral: Some(Referral { chat: prompts::judge(question.text(), text, &answer), score: 1.0 }),
                ..Grade::new(None, "the judge accepts it")
            },
            _ => Grade::new(None, "it awaits the vote"),
        };
        Ok(Grade { answer: Some(answer), ..grade })
    }

    /// The places of the attempts that give the commonest answer, if at least two do. The earliest wins a tie.
    fn majority<'a>(&self, grades: impl Iterator<Item = (usize, &'a Grade)>) -> Option<(&'a str, Vec<usize>)> {
        let mut camps: Vec<(&str, Vec<usize>)> = Vec::new();
        for (place, answer) in grades.filter_map(|(place, grade)| Some((place, grade.answer.as_deref()?))) {
            let agrees = |theirs: &str| theirs == answer || matches!(self.checker.same(theirs, answer), Ok(Some(true)));
            match camps.iter_mut().find(|(theirs, _)| agrees(theirs)) {
                Some((_, places)) => places.push(place),
                None => camps.push((answer, vec![place])),
            }
        }
        camps.into_iter().rev().max_by_key(|(_, places)| places.len()).filter(|(_, places)| places.len() > 1)
    }

    pub(super) fn count_votes(&self, grades: &mut [Grade]) {
        let agreeing = self.majority(grades.iter().enumerate()).map(|(_, places)| places).unwrap_or_default();
        for (place, grade) in grades.iter_mut().enumerate().filter(|(_, grade)| grade.answer.is_some()) {
            let agrees = agreeing.contains(&place);
            let reason = if agrees { "it agrees with the consensus" } else { "it agrees with no consensus" };
            (grade.score, grade.reason) = (Some(f64::from(agrees)), reason.into());
        }
    }

    /// Why the attempts cast doubt on a reference, if they do. Those with the base's answer have only missed what is new.
    pub(super) fn objection(&self, reference: &str, base_answer: Option<&str>, grades: &[Grade]) -> Option<String> {
        let right = grades.iter().filter(|grade| grade.score == Some(1.0)).count();
        let answers_the_base = |grade: &Grade| {
            let both = base_answer.zip(grade.answer.as_deref());
            both.is_some_and(|(base, answer)| matches!(self.checker.same(base, answer), Ok(Some(true))))
        };
        let is_rival = |grade: &Grade| grade.score == Some(0.0) && !answers_the_base(grade);
        let (rival, places) = self.majority(grades.iter().enumerate().filter(|(_, grade)| is_rival(grade)))?;
        (places.len() > right).then(|| format!("more attempts reach {rival} than the reference's {reference}"))
    }
}
