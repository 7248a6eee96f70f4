//! A given problem's base model is the auditor's own program for it.
//!
//! Where that misses the label, the auditor's agreement with a Scaffolder on a harder form would prove nothing.

use super::{Mathematics, Origin, invalid, prompts};
use crate::{
    Checked, Context, Prompt,
    base_model::{BaseModel, Candidate, Evidence, Modeller},
    parts::first_block,
};
use anyhow::Result;

patterns! {
    COMMENT_OR_PRINT = r"#.*|\bprint\(.*";
    /// An operator after a value, or a call.
    COMPUTES = r"[\w)\]][ \t]*[-+*/%<>^&|]|\w\(";
}

impl Modeller for Mathematics {
    fn problems(&self) -> usize {
        self.given.len()
    }

    fn has_label(&self, index: usize) -> bool {
        self.given[index].answer.is_some()
    }

    fn modelling_prompt(&self, index: usize) -> Result<Prompt, String> {
        Ok(prompts::restatement(&self.given[index].question, None))
    }

    fn try_program(&self, index: usize, reply: &str) -> Result<Checked<Candidate>> {
        let whole = format!("{}{reply}", prompts::OPEN_FENCE);
        let Some(program) = first_block(&whole) else { return Ok(invalid("its program does not end")) };
        if !COMPUTES.is_match(&COMMENT_OR_PRINT.replace_all(program, "")) {
            return Ok(invalid("it states an answer, and computes nothing"));
        }
        let answer = match self.checker.answer_of(program)? {
            Ok(answer) => answer,
            Err(rejection) => return Ok(Err(rejection)),
        };
        let label = self.given[index].answer.as_ref();
        let reaches_label = label.map(|label| self.checker.same(label, &answer)).transpose()? == Some(Some(true));
        let model = BaseModel {
            evidence: Evidence::Label,
            answer,
            program: program.into(),
            meanings: Vec::new(),
            other_readings: Vec::new(),
        };
        Ok(Ok(Candidate { model, reaches_label }))
    }

    fn modelled_context(&self, index: usize, model: &BaseModel) -> Result<Box<dyn Context>> {
        let mut given = self.given[index].clone();
        given.answer.get_or_insert_with(|| model.answer.clone());
        Ok(self.context_of(Origin::Modelled(given, model.program.clone())))
    }

    fn table(&self) -> &'static str {
        "math"
    }
}
