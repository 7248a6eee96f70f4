//! A given problem's base model: a program for the problem as it stands, which something other than itself vouches for.
//!
//! A question is checked against the base model of its context. So a context without one gets no written question.

use crate::{Checked, Context, Prompt, Rejection, without_thinking};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use std::fmt;

/// Agreement is trusted once it was checked against this many labels,
const LEAST_CHECKS: usize = 30;
/// and was right for this percentage of them.
const LEAST_PERCENT_RIGHT: usize = 90;

/// Why a base model is believed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Evidence {
    /// It came with the problem.
    Given,
    /// It was sampled, and reaches the problem's label.
    Label,
    /// It was sampled, and most of the other samples reach its answer.
    Agreement,
}

/// Runs store it, so a field added later needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BaseModel {
    pub evidence: Evidence,
    /// What it comes to. Equal answers have equal texts.
    pub answer: String,
    pub program: String,
    /// The names of variables, each with the words for it.
    pub meanings: Vec<(String, String)>,
    /// Programs that differ from it, and that the same evidence supports.
    pub other_readings: Vec<String>,
}

/// A sampled program that runs.
pub struct Candidate {
    pub model: BaseModel,
    pub reaches_label: bool,
}

/// How a domain makes base models. A problem is known by its index.
pub trait Modeller: Sync {
    fn problems(&self) -> usize;

    fn has_label(&self, index: usize) -> bool;

    fn comes_with_model(&self, _index: usize) -> bool {
        false
    }

    /// The model that comes with the problem, if any does, or why that cannot be used.
    fn given_model(&self, _index: usize) -> Result<Option<Result<BaseModel, String>>> {
        Ok(None)
    }

    /// Asks for a program, and never shows the label. The error is why no program could be checked.
    fn modelling_prompt(&self, index: usize) -> Result<Prompt, String>;

    fn try_program(&self, index: usize, reply: &str) -> Result<Checked<Candidate>>;

    /// One model from all that were accepted. `None` if there are none.
    fn merge(&self, accepted: Vec<BaseModel>) -> Option<BaseModel> {
        accepted.into_iter().next()
    }

    /// The problem as a context, once it has a base model.
    fn modelled_context(&self, index: usize, model: &BaseModel) -> Result<Box<dyn Context>>;

    /// The name of the domain's table of settings.
    fn table(&self) -> &'static str;
}

/// How often the answer of most programs was the label, over the labelled problems where most agreed.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct AgreementRecord {
    checked: usize,
    right: usize,
}

impl AgreementRecord {
    pub fn count(&mut self, was_right: Option<bool>) {
        self.checked += usize::from(was_right.is_some());
        self.right += usize::from(was_right == Some(true));
    }

    pub fn is_trusted(self) -> bool {
        self.checked >= LEAST_CHECKS && 100 * self.right >= LEAST_PERCENT_RIGHT * self.checked
    }
}

impl fmt::Display for AgreementRecord {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { checked, right } = self;
        write!(
            f,
            "agreement among programs was right for {right} of {checked} labelled problems, \
             where {LEAST_PERCENT_RIGHT}% of at least {LEAST_CHECKS} is needed"
        )
    }
}

/// What came of looking for one problem's model.
#[derive(Serialize, Deserialize)]
pub struct Search {
    /// The error has a reason for each program.
    pub outcome: Result<BaseModel, Vec<String>>,
    /// `None` unless the problem has a label, and most programs agreed.
    pub agreement_was_right: Option<bool>,
}

impl From<Result<BaseModel, Vec<String>>> for Search {
    fn from(outcome: Result<BaseModel, Vec<String>>) -> Self {
        Self { outcome, agreement_was_right: None }
    }
}

/// Judges the replies to `modelling_prompt` by the problem's label, or by their agreement if it has none.
pub fn examine(modeller: &dyn Modeller, index: usize, replies: &[String]) -> Result<Search> {
    let mut candidates = Vec::new();
    let mut reasons = Vec::new();
    for reply in replies {
        match modeller.try_program(index, without_thinking(reply))? {
            Ok(candidate) => candidates.push(candidate),
            Err(Rejection::Invalid(why) | Rejection::Unscored(why)) => reasons.push(why),
        }
    }
    let is_of_majority = |candidate: &Candidate| {
        let agreeing = candidates.iter().filter(|other| other.model.answer == candidate.model.answer);
        2 * agreeing.count() > replies.len()
    };
    let has_label = modeller.has_label(index);
    let mut accepted = Vec::new();
    for candidate in &candidates {
        let model = candidate.model.clone();
        match has_label {
            true if candidate.reaches_label => accepted.push(BaseModel { evidence: Evidence::Label, ..model }),
            true => reasons.push(format!("it comes to {}, which is not the label", model.answer)),
            false if is_of_majority(candidate) => accepted.push(BaseModel { evidence: Evidence::Agreement, ..model }),
            false => reasons.push(format!("it comes to {}, and most programs do not", model.answer)),
        }
    }
    let majority = candidates.iter().find(|candidate| is_of_majority(candidate));
    Ok(Search {
        outcome: modeller.merge(accepted).ok_or(reasons),
        agreement_was_right: majority.filter(|_| has_label).map(|candidate| candidate.reaches_label),
    })
}

fn can_be_checked(modeller: &dyn Modeller, index: usize) -> bool {
    modeller.has_label(index) || modeller.comes_with_model(index)
}

fn what_works(modeller: &dyn Modeller) -> String {
    let table = modeller.table();
    format!(
        "Give them labels, in an `answer` column, or use a judge: \
         --set {table}.verifier=judge, with judge.base_url and judge.model"
    )
}

/// Refuses problems of which none can get a base model.
pub fn check_contexts(modeller: &dyn Modeller) -> Result<()> {
    ensure!(
        (0..modeller.problems()).any(|index| can_be_checked(modeller, index)),
        "the contexts need answers, and none has one: nothing could check a program for them. {}",
        what_works(modeller)
    );
    Ok(())
}

pub fn unlabelled_warning(modeller: &dyn Modeller) -> Option<String> {
    let problems = modeller.problems();
    let unlabelled = (0..problems).filter(|index| !can_be_checked(modeller, *index)).count();
    (unlabelled > 0).then(|| {
        format!(
            "warning: {unlabelled} of the {problems} contexts have no answer. They are skipped unless agreement among \
             the backbone's programs proves right for {LEAST_PERCENT_RIGHT}% of at least {LEAST_CHECKS} labelled ones. {}",
            what_works(modeller)
        )
    })
}
