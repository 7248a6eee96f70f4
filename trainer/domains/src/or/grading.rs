//! Where a question's truth comes from, and what an answer earns against it.

use super::{
    Format, OperationsResearch,
    lp::{Lp, same_value},
    program::Solved,
    prompts, reply,
    restatement::Extension,
    validity,
};
use crate::{Grade, Question, Referral, Rejection};
use anyhow::Result;

#[derive(Clone, Debug)]
pub struct Truth(pub(super) Source);

#[derive(Clone, Debug)]
pub(super) enum Source {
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
        extension: Box<Extension>,
    },
    /// A user's label, which may be rounded.
    Label,
}

/// The optimum that most attempts reach, if at least two do. The earliest wins a tie.
fn consensus(grades: &[Grade]) -> Option<f64> {
    let values = grades.iter().rev().filter_map(|grade| grade.value);
    values.max_by_key(|value| validity::votes(*value, grades)).filter(|value| validity::votes(*value, grades) > 1)
}

impl Truth {
    pub(super) fn extension(&self) -> Option<&Extension> {
        match &self.0 {
            Source::Known(Known { basis: Basis::Reference { extension, .. }, .. }) => Some(extension),
            _ => None,
        }
    }

    pub(super) fn vote(&self, grades: &mut [Grade]) {
        let Source::Vote { .. } = self.0 else { return };
        let agreed = consensus(grades);
        for grade in grades {
            let Some(value) = grade.value else { continue };
            let (score, reason) = match agreed {
                Some(agreed) if same_value(value, agreed) => (1.0, "it agrees with the consensus".into()),
                Some(agreed) => (0.0, format!("its optimum is {value}, and the consensus is {agreed}")),
                None => (0.0, "no two attempts reach the same optimum".into()),
            };
            (grade.score, grade.reason) = (Some(score), reason);
        }
    }

    /// Why the attempts make the question invalid, if they do.
    pub(super) fn objection(&self, grades: &[Grade]) -> Option<String> {
        match self.0 {
            Source::Known(Known { optimum, basis: Basis::Reference { base_optimum, .. }, .. }) => {
                let rival = validity::rival_optimum(optimum, base_optimum, grades)?;
                Some(format!("more attempts reach {rival} than the reference's {optimum}"))
            }
            Source::Vote { base_optimum } => validity::matches_label(consensus(grades)?, base_optimum?)
                .then(|| "by the consensus it does not change the optimum".into()),
            _ => None,
        }
    }
}

impl OperationsResearch {
    pub(super) fn grade(&self, question: &Question<Truth>, text: &str) -> Result<Grade> {
        let code = reply::code_of(text, self.settings.format);
        let solved = self.run(&code)?;
        let value = solved.as_ref().ok().map(|(_, optimum)| optimum.value);
        let malformed = matches!(solved, Err(Rejection::Invalid(_)));
        let outcome = match &question.truth.0 {
            Source::Known(known) => self.compare(known, solved).map(|()| Grade::new(Some(1.0), "correct")),
            Source::Vote { .. } => solved.map(|_| Grade::new(None, "it awaits the vote")),
            Source::Judge => solved.map(|(_, optimum)| Grade {
                referral: Some(Referral { chat: prompts::judge(question.text(), &code, optimum.value), score: 1.0 }),
                ..Grade::new(None, "the judge accepts it")
            }),
        };
        let grade = outcome.unwrap_or_else(|rejection| match rejection {
            Rejection::Invalid(why) => Grade::new(Some(0.0), why),
            Rejection::Unscored(why) => Grade::new(None, why),
        });
        Ok(Grade { value, malformed, ..grade })
    }

    fn compare(&self, truth: &Known, solved: Solved) -> Result<(), Rejection> {
        let (model, optimum) = solved?;
        let matches = if let Basis::Label = truth.basis { validity::matches_label } else { same_value };
        if !matches(optimum.value, truth.optimum) {
            return Err(Rejection::Invalid(format!("its optimum is {}, not {}", optimum.value, truth.optimum)));
        }
        match &truth.model {
            // Many wrong models have the right optimum. A program may name its variables freely, so only LP text is held to this.
            Some((formal, named)) if self.settings.format == Format::Lp => {
                Ok(model.same_model(formal, &formal.variables[..*named])?)
            }
            _ => Ok(()),
        }
    }
}
