//! Where a question's truth comes from, and what an answer earns against it.

use super::{
    Format, OperationsResearch,
    lp::{Lp, same_value},
    program::Solved,
    prompts, readings, reply, validity,
};
use crate::{
    Environment, Grade, Message, Next, Question, Rejection,
    grade::{count_votes, majority},
    question::last_said,
};
use anyhow::Result;

#[derive(Clone, Debug)]
pub(super) enum Truth {
    Known(Known),
    Judge,
    /// The commonest optimum among the Learner's attempts.
    Vote {
        base_optimum: Option<f64>,
    },
}

#[derive(Clone, Debug)]
pub(super) struct Known {
    pub optimum: f64,
    pub basis: Basis,
    /// The formal model, and how many of its variables the question names. A given problem need name none.
    pub model: Option<(Lp, usize)>,
}

#[derive(Clone, Debug)]
pub(super) enum Basis {
    Exact,
    /// The Scaffolder's own program.
    Reference {
        base_optimum: f64,
    },
    /// A user's label, which may be rounded.
    Label,
}

/// The environment of one question.
pub(super) struct Grader {
    pub domain: OperationsResearch,
    pub truth: Truth,
}

impl Environment for Grader {
    fn step(&self, question: &Question, dialogue: &[Message]) -> Result<Next> {
        let code = reply::code_of(last_said(dialogue), self.domain.settings.format);
        let solved = self.domain.run(&code)?;
        // Such a model often has the right optimum, and paying it teaches a policy to drop wholeness everywhere.
        // Its optimum gets no vote either, or it would outvote the very questions at which wholeness matters.
        if solved.as_ref().is_ok_and(|(model, _)| readings::ignores_wholeness(question.text(), model)) {
            return Ok(Next::Done(Grade::new(
                Some(0.0),
                "the problem needs whole numbers, and no variable is an integer",
            )));
        }
        let value = solved.as_ref().ok().map(|(_, optimum)| optimum.value);
        let malformed = matches!(solved, Err(Rejection::Invalid(_)));
        let outcome = match &self.truth {
            Truth::Known(known) => self.domain.compare(known, solved).map(|()| Grade::new(Some(1.0), "correct")),
            Truth::Vote { .. } => solved.map(|_| Grade::new(None, "it awaits the vote")),
            Truth::Judge => {
                solved.map(|(_, optimum)| Grade::referred(prompts::judge(question.text(), &code, optimum.value)))
            }
        };
        let grade = outcome.unwrap_or_else(|rejection| match rejection {
            Rejection::Invalid(why) => Grade::new(Some(0.0), why),
            Rejection::Unscored(why) => Grade::new(None, why),
        });
        Ok(Next::Done(Grade { value, malformed, ..grade }))
    }

    fn score_group(&self, _: &Question, grades: &mut [Grade]) -> Option<String> {
        let same = |one: &f64, other: &f64| same_value(*one, *other);
        match self.truth {
            Truth::Vote { base_optimum } => {
                let agreed = count_votes(grades, |grade| grade.value, same)?;
                validity::matches_label(agreed, base_optimum?)
                    .then(|| "by the consensus it does not change the optimum".into())
            }
            Truth::Known(Known { optimum, basis: Basis::Reference { base_optimum }, .. }) => {
                // The base's optimum is no rival: those attempts have only left the new condition out.
                let is_rival = |value: &f64| !validity::matches_label(*value, base_optimum);
                let (rival, places) = majority(grades.iter().map(|grade| grade.value.filter(is_rival)), same)?;
                let right = grades.iter().filter_map(|grade| grade.value).filter(|value| same(value, &optimum));
                (places.len() > right.count())
                    .then(|| format!("more attempts reach {rival} than the reference's {optimum}"))
            }
            _ => None,
        }
    }
}

impl OperationsResearch {
    fn compare(&self, truth: &Known, solved: Solved) -> Result<(), Rejection> {
        let (model, optimum) = solved?;
        let matches = if let Basis::Label = truth.basis { validity::matches_label } else { same_value };
        if !matches(optimum.value, truth.optimum) {
            return Err(Rejection::Invalid(format!("its optimum is {}, not {}", optimum.value, truth.optimum)));
        }
        // Many wrong models have the right optimum.
        let Some((formal, named)) = &truth.model else { return Ok(()) };
        let named = &formal.variables[..*named];
        let comparable = match self.settings.format {
            Format::Lp => Some(model),
            Format::Python if model.variables.len() < named.len() => {
                return Err(Rejection::Invalid("it has fewer variables than the problem".into()));
            }
            // A program may name its variables freely.
            Format::Python => model.with_names_of(formal, named),
        };
        Ok(comparable.map_or(Ok(()), |model| model.same_model(formal, named))?)
    }
}
