//! From a Scaffolder's paragraph, and its program if it has one, to a question.

use super::{
    OperationsResearch, Origin,
    families::Problem,
    grading::{Basis, Known, Truth},
    lp::Lp,
    prompts::{self, marked},
    reply,
    restatement::Extension,
    validity,
};
use crate::{Audit, Question, Rejection, Restatement, context::WRITTEN, parts::Parts};
use anyhow::Result;
use std::sync::Arc;

type Posed = Result<Question, Rejection>;

pub(super) fn paragraph_and_code(problem: &Problem, text: &str) -> Result<(String, String), Rejection> {
    let parts = Parts::read(text, marked::CONDITION, &problem.text)?;
    let code = reply::unindented(parts.program()?);
    Ok((parts.paragraph, code))
}

impl OperationsResearch {
    fn written(&self, base_text: &str, paragraph: &str, truth: Truth, audit: Audit) -> Question {
        let question = self.question(WRITTEN.into(), format!("{base_text} {paragraph}"), truth);
        Question { audit: self.settings.audit.then_some(audit), ..question }
    }

    pub(super) fn validate_paragraph(&self, origin: &Origin, text: &str, truth: Truth) -> Posed {
        let paragraph = Parts::read(text, marked::CONDITION, origin.text())?.paragraph;
        validity::check_paragraph(&paragraph)?;
        let audit = Audit { verdict: prompts::paragraph_auditor(origin.text(), &paragraph), restatement: None };
        Ok(self.written(origin.text(), &paragraph, truth, audit))
    }

    /// Models often rewrite the whole program in place of the added lines. Validity checks that it only adds.
    pub(super) fn whole_program(&self, base: &Lp, code: String) -> String {
        let format = self.settings.format;
        if reply::states_a_problem(&code, format) {
            return reply::with_solve(code, format);
        }
        self.runnable(format!("{}\n{code}", base.write(format)))
    }

    pub(super) fn validate_reference(&self, problem: &Problem, text: &str) -> Result<Posed> {
        let (paragraph, code) = match paragraph_and_code(problem, text) {
            Ok(parts) => parts,
            Err(rejection) => return Ok(Err(rejection)),
        };
        let base = &problem.model;
        let code = self.whole_program(base, code);
        Ok(self.run(&code)?.and_then(|solved| {
            validity::check(&paragraph, &solved, problem)?;
            let (program, optimum) = solved;
            let extension = Extension { base: base.clone(), program: program.clone() };
            let domain = self.clone();
            let compare = Arc::new(move |reply: &str| domain.compare_restatement(&extension, reply));
            let audit = Audit {
                verdict: prompts::auditor(&problem.text, &paragraph, &code),
                restatement: Some(Restatement { prompt: marked::restatement(problem, &paragraph), compare }),
            };
            let solution = self.settings.audit.then(|| self.solution(&program));
            let truth = Known {
                optimum: optimum.value,
                basis: Basis::Reference { base_optimum: problem.optimum.value },
                model: (!problem.is_given).then_some((program, base.variables.len())),
            };
            Ok(Question { solution, ..self.written(&problem.text, &paragraph, Truth::Known(truth), audit) })
        }))
    }
}
