//! From a Scaffolder's problem, and its program if it has one, to a question.

use super::{Chain, Mathematics, Origin, Truth, invalid, prompts};
use crate::{
    Audit, Checked, Question, Rejection, Restatement, Split,
    context::WRITTEN,
    data::MathProblem,
    parts::{Parts, first_block},
};
use anyhow::Result;
use std::sync::Arc;

const MIN_PROBLEM_CHARS: usize = 15;

type Posed = Result<Question, Rejection>;

/// What follows a problem's last question is a hint or its answer.
fn up_to_the_question(paragraph: &str) -> String {
    paragraph[..paragraph.rfind('?').map_or(paragraph.len(), |mark| mark + 1)].into()
}

fn problem_and_program<'a>(origin: &Origin, text: &'a str) -> Result<(String, &'a str), Rejection> {
    let parts = Parts::read(text, prompts::PROBLEM, &origin.text())?;
    Ok((up_to_the_question(&parts.paragraph), parts.program()?))
}

/// Whether a problem's text says outright what its answer is.
pub fn states_answer(problem: &str, answer: &str) -> bool {
    let plain = |text: &str| {
        let text = ["\\(", "\\)", "\\[", "\\]"].iter().fold(text.to_lowercase(), |text, mark| text.replace(mark, ""));
        text.replace(|c: char| c.is_whitespace() || "$*".contains(c), "")
    };
    let (problem, answer) = (plain(problem), plain(answer));
    let cues =
        ["answeris", "answer:", "answer=", "answerequals", "answershouldbe", "answerwillbe", "hint:itis", "\\boxed{"];
    let is_all_of_it = |rest: &str| {
        let rest = rest.strip_prefix(['.', ',']).unwrap_or(rest);
        !rest.starts_with(|c: char| c.is_ascii_digit() || "/^\\+-".contains(c))
    };
    let follows =
        |cue: &&str| problem.split(cue).skip(1).any(|rest| rest.strip_prefix(&answer).is_some_and(is_all_of_it));
    !answer.is_empty() && cues.iter().any(follows)
}

impl Mathematics {
    fn written(&self, origin: &Origin, problem: &str, program: Option<&str>, truth: Truth) -> Posed {
        match &truth {
            _ if problem.chars().count() < MIN_PROBLEM_CHARS => invalid("it has no problem"),
            _ if problem == origin.text() => invalid("it repeats the base problem"),
            _ if problem.contains("\\boxed") => invalid("it states an answer"),
            Truth::Reference { answer, .. } if states_answer(problem, answer) => invalid("it states its answer"),
            _ => {
                let audit = self.settings.audit.then(|| Audit {
                    verdict: prompts::auditor(problem, program),
                    restatement: self.restatement(origin, problem, &truth),
                });
                let solution = match (&truth, program) {
                    (Truth::Reference { answer, .. }, Some(program)) if audit.is_some() => {
                        Some(format!("```python\n{}\n```\n\\boxed{{{answer}}}", program.trim()))
                    }
                    _ => None,
                };
                Ok(Question { audit, solution, ..self.question(WRITTEN, problem.into(), truth) })
            }
        }
    }

    pub(super) fn without_reference(&self, origin: &Origin, text: &str, truth: Truth) -> Posed {
        let problem = up_to_the_question(&Parts::read(text, prompts::PROBLEM, &origin.text())?.paragraph);
        self.written(origin, &problem, None, truth)
    }

    pub(super) fn with_reference(&self, origin: &Origin, text: &str) -> Result<Posed> {
        let (problem, program) = match problem_and_program(origin, text) {
            Ok(parts) => parts,
            Err(rejection) => return Ok(Err(rejection)),
        };
        let answer = match self.checker.answer_of(program)? {
            Ok(answer) => answer,
            Err(rejection) => return Ok(Err(rejection)),
        };
        let base_answer = origin.answer();
        if base_answer.as_ref().map(|base| self.checker.same(base, &answer)).transpose()? == Some(Some(true)) {
            return Ok(invalid("it does not change the answer"));
        }
        Ok(self.written(origin, &problem, Some(program), Truth::Reference { answer, base_answer }))
    }

    /// A valid question as a problem of its own, whose base model is its author's program.
    pub(super) fn written_as_origin(&self, origin: &Origin, text: &str) -> Result<Option<Origin>> {
        let Ok((question, program)) = problem_and_program(origin, text) else { return Ok(None) };
        let sum = program.trim().trim_start_matches("answer =").replace("//", "/");
        let may_be_held_out = Chain::parse(&sum).is_ok_and(|chain| chain.split() != Split::Training);
        if self.given.is_empty() && may_be_held_out {
            return Ok(None);
        }
        let modelled = |answer| Origin::Modelled(MathProblem { question, answer: Some(answer) }, program.trim().into());
        Ok(self.checker.answer_of(program)?.ok().map(modelled))
    }

    fn restatement(&self, origin: &Origin, problem: &str, truth: &Truth) -> Option<Restatement> {
        let Truth::Reference { answer, .. } = truth.clone() else { return None };
        let base = origin.program().map(|program| (origin.text(), program));
        let domain = self.clone();
        let compare = Arc::new(move |reply: &str| domain.compare_restatement(&answer, reply));
        Some(Restatement { prompt: prompts::restatement(problem, base), compare })
    }

    /// The auditor's own program, written from the problem alone, must give the reference's answer.
    fn compare_restatement(&self, reference: &str, reply: &str) -> Result<Checked<()>> {
        let Some(program) = first_block(reply) else {
            return Ok(invalid("the auditor cannot restate it: it gives no program"));
        };
        Ok(match self.checker.answer_of(program)? {
            Ok(answer) => match self.checker.same(reference, &answer)? {
                Some(true) => Ok(()),
                Some(false) => invalid(format!("the auditor's own program gives {answer}, not {reference}")),
                None => Err(Rejection::Unscored("the auditor's answer could not be compared".into())),
            },
            Err(Rejection::Invalid(why)) => invalid(format!("the auditor cannot restate it: {why}")),
            Err(unscored) => Err(unscored),
        })
    }
}
