//! A question as a problem of its own, to which the Scaffolder can add a further condition.

use super::{
    Format, OperationsResearch, Origin, Verifier, addition::Addition, families::Problem, lp::Lp, reply,
    written::paragraph_and_code,
};
use crate::Split;
use anyhow::Result;

impl OperationsResearch {
    /// The words and the whole model that a valid `text` gives `problem`.
    fn extension(&self, problem: &Problem, text: &str) -> Result<Option<(String, Lp)>> {
        if self.settings.verifier == Verifier::Solver {
            let addition = Addition::parse(&reply::code_of(text, Format::Lp), &problem.model, &self.settings);
            return Ok(addition.ok().map(|addition| (addition.words(problem), addition.apply(&problem.model))));
        }
        let Ok((paragraph, code)) = paragraph_and_code(problem, text) else { return Ok(None) };
        Ok(self.run(&self.whole_program(&problem.model, code))?.ok().map(|(model, _)| (paragraph, model)))
    }

    pub(super) fn grown(&self, origin: &Origin, text: &str) -> Result<Option<Origin>> {
        // A condition is known in the terms of one model alone.
        let Some(base) = origin.modelled().filter(|base| base.other_readings.is_empty()) else { return Ok(None) };
        let Some((paragraph, model)) = self.extension(base, text)? else { return Ok(None) };
        // A helper variable has no words, so a further condition could not speak of it.
        let Some(optimum) = model.solve().ok().filter(|_| model.variables.len() == base.model.variables.len()) else {
            return Ok(None);
        };
        if !base.is_given && Split::of(&model) != Split::Training {
            return Ok(None);
        }
        let problem = Problem { text: format!("{} {paragraph}", base.text), model, optimum, ..base.clone() };
        Ok(Some(if base.is_given { Origin::Modelled { problem, label: None } } else { Origin::Generated(problem) }))
    }
}
