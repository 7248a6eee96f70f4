//! From a program for a given problem to its base model, and from that to a problem like a generated one.

use super::{
    Format, OperationsResearch, Origin,
    families::{BIG_M, Problem},
    legend::{self, Meanings},
    lp::Lp,
    program, prompts, readings, reply,
    validity::{matches_label, numbers},
};
use crate::{
    Checked, Context, Prompt, Rejection,
    base_model::{BaseModel, Candidate, Evidence, Modeller},
    data::{GivenProblem, Label},
};
use anyhow::{Context as _, Result};
use std::cmp::Reverse;

/// Each idea for a condition takes dozens of solves.
const MAX_VARIABLES: usize = 200;
const MAX_ROWS: usize = 1000;
/// Whole numbers up to this also number lists and products, so a program need not use them.
const LARGEST_ORDINAL: f64 = 10.0;

patterns! {
    COMMENT = r"(#|//).*";
    /// Unlike those of a text, they have no commas, and a name may follow at once.
    NUMBER_IN_CODE = r"\b[0-9]+(\.[0-9]+)?|\.[0-9]+";
}

fn invalid<T>(why: impl Into<String>) -> Result<T, Rejection> {
    Err(Rejection::Invalid(why.into()))
}

/// Without a point and without zeros at either end, so that 40% matches 0.4, and 5,000 matches 5 thousands.
fn digits(number: f64) -> String {
    number.to_string().replace('.', "").trim_matches('0').into()
}

/// A constraint that is left out does not show in the optimum while it is slack.
fn unused_number(text: &str, code: &str) -> Option<f64> {
    let code = COMMENT.replace_all(code, "");
    let used: Vec<f64> = NUMBER_IN_CODE.find_iter(&code).filter_map(|number| number.as_str().parse().ok()).collect();
    let stated: Vec<f64> = numbers(text).collect();
    // A number that the text states as it is cannot also stand for another one.
    let rescaled: Vec<String> = used.iter().filter(|number| !stated.contains(number)).copied().map(digits).collect();
    let mut needed = stated.iter().copied().filter(|number| *number > LARGEST_ORDINAL || number.fract() != 0.0);
    needed.find(|number| !used.contains(number) && !rescaled.contains(&digits(*number)))
}

/// To seven figures, so that optima which differ only by a solver's rounding read alike.
fn answer_text(optimum: f64) -> String {
    format!("{optimum:.6e}").parse().unwrap_or(optimum).to_string()
}

/// A program's model, in the form that is stored.
struct Tidied {
    model: Lp,
    meanings: Meanings,
    optimum: f64,
}

impl Tidied {
    fn new(code: &str, text: &str, model: &Lp) -> Result<Self, Rejection> {
        if model.variables.len() > MAX_VARIABLES || model.rows.len() > MAX_ROWS {
            return invalid(format!("a base model may have {MAX_VARIABLES} variables and {MAX_ROWS} constraints"));
        }
        if model.objective.is_empty() {
            return invalid("it has no objective");
        }
        let (model, meanings) = legend::named(code, text, model);
        // It is read back, so that what is checked is exactly what is stored.
        let stored = Lp::parse(&model.with_bounds_as_rows().write(Format::Lp));
        let (model, optimum) =
            program::solved(stored.or_else(|error| invalid(format!("it cannot be stored: {error}")))?)?;
        let meanings = meanings.into_iter().filter(|(name, _)| model.variable(name).is_some()).collect();
        Ok(Self { model, meanings, optimum: optimum.value })
    }

    fn into_base_model(self, evidence: Evidence, other_readings: &[Lp]) -> BaseModel {
        BaseModel {
            evidence,
            answer: answer_text(self.optimum),
            program: self.model.write(Format::Lp),
            meanings: self.meanings,
            other_readings: other_readings.iter().map(|reading| reading.write(Format::Lp)).collect(),
        }
    }
}

fn fits_label(given: &GivenProblem, model: &Lp) -> bool {
    model.solve().is_ok_and(|optimum| given.optimum().is_none_or(|label| matches_label(optimum.value, label)))
}

impl OperationsResearch {
    fn read_given_program(&self, given: &GivenProblem, text: &str) -> Result<Checked<BaseModel>> {
        let format = if reply::states_a_problem(text, Format::Python) { Format::Python } else { Format::Lp };
        let code = reply::with_solve(reply::code_of(text, format), format);
        Ok(program::run(&code, format, &self.sandbox)?.and_then(|(model, optimum)| {
            if !fits_label(given, &model) {
                return invalid(format!("its optimum is {}, which is not the record's answer", optimum.value));
            }
            Ok(Tidied::new(&code, &given.question, &model)?.into_base_model(Evidence::Given, &[]))
        }))
    }

    fn read_relaxation(given: &GivenProblem, text: &str) -> Result<BaseModel, Rejection> {
        let model = Lp::parse(text).or_else(|error| invalid(format!("not LP text: {error}")))?;
        let mut tidied = Vec::new();
        for whole in [false, true] {
            let reading = model.with_all_variables(whole);
            if fits_label(given, &reading) {
                tidied.push(Tidied::new(text, &given.question, &reading)?);
            }
        }
        let mut tidied = tidied.into_iter();
        let Some(first) = tidied.next() else { return invalid("it has no optimum that fits the record") };
        Ok(first.into_base_model(Evidence::Given, &Vec::from_iter(tidied.map(|reading| reading.model))))
    }

    /// The context with all that a generated one has.
    pub(super) fn modelled_problem(given: &GivenProblem, base: &BaseModel) -> Result<Problem> {
        let read = |text: &String| Lp::parse(text).context("a stored base model is damaged");
        let mut model = read(&base.program)?;
        let place = |name: &String| base.meanings.iter().position(|(described, _)| described == name);
        model.variables.sort_by_key(|variable| place(&variable.name).unwrap_or(usize::MAX));
        let optimum = model.solve()?;
        Ok(Problem {
            text: given.question.clone(),
            amounts: base.meanings.iter().map(|(_, words)| words.clone()).collect(),
            big_m: big_m(&model, optimum.point.values()),
            is_given: true,
            other_readings: base.other_readings.iter().map(read).collect::<Result<_>>()?,
            model,
            optimum,
        })
    }
}

/// A power of ten, well above the best plan and above all that any one constraint allows or asks for.
fn big_m<'a>(model: &'a Lp, best_plan: impl Iterator<Item = &'a f64>) -> f64 {
    const MOST: f64 = 1e12;
    let by_rows = model.rows.iter().flat_map(|row| row.terms.values().map(|factor| row.bound / factor));
    let largest = best_plan.copied().chain(by_rows).map(f64::abs).fold(0.0, f64::max);
    10f64.powf((10.0 * largest).log10().ceil()).clamp(BIG_M, MOST)
}

impl Modeller for OperationsResearch {
    fn problems(&self) -> usize {
        self.given.len()
    }

    fn has_label(&self, index: usize) -> bool {
        self.given[index].optimum().is_some()
    }

    fn comes_with_model(&self, index: usize) -> bool {
        self.given[index].program.is_some() || self.given[index].relaxation.is_some()
    }

    fn given_model(&self, index: usize) -> Result<Option<Result<BaseModel, String>>> {
        let given = &self.given[index];
        let read = match (&given.program, &given.relaxation) {
            (None, None) => return Ok(None),
            _ if given.answer == Some(Label::NoOptimum) => invalid("the record's answer is that it has no optimum"),
            (Some(text), _) => self.read_given_program(given, text)?,
            (None, Some(text)) => Self::read_relaxation(given, text),
        };
        Ok(Some(read.map_err(|(Rejection::Invalid(why) | Rejection::Unscored(why))| why)))
    }

    fn modelling_prompt(&self, index: usize) -> Result<Prompt, String> {
        let given = &self.given[index];
        match given.answer {
            Some(Label::NoOptimum) => Err("it has no optimum for a condition to change".into()),
            _ => Ok(prompts::modelling::chat(&given.question, self.settings.format)),
        }
    }

    fn try_program(&self, index: usize, reply: &str) -> Result<Checked<Candidate>> {
        let given = &self.given[index];
        let format = self.settings.format;
        let Some(code) = prompts::modelling::code_of(reply, format) else {
            return Ok(invalid("it ends before its program does"));
        };
        let code = reply::with_solve(code, format);
        Ok(self.run(&code)?.and_then(|(mut model, _)| {
            if let Some(number) = unused_number(&given.question, &code) {
                return invalid(format!("it makes no use of the problem's {number}"));
            }
            // PuLP's variables are free by default, which a writer who gives no bound does not mean.
            for variable in model.variables.iter_mut().filter(|_| format == Format::Python) {
                variable.lower.get_or_insert(0.0);
            }
            let tidied = Tidied::new(&code, &given.question, &model)?;
            if matches_label(tidied.optimum, 0.0) {
                return invalid("its optimum is 0, which a model with no constraints reaches too");
            }
            let mut other_readings = readings::by_wholeness(&given.question, &tidied.model);
            other_readings.retain(|reading| fits_label(given, reading));
            let reaches_label = given.optimum().is_some_and(|label| matches_label(tidied.optimum, label));
            Ok(Candidate { model: tidied.into_base_model(Evidence::Label, &other_readings), reaches_label })
        }))
    }

    /// The best described one, with the others' constraints as further readings.
    fn merge(&self, mut accepted: Vec<BaseModel>) -> Option<BaseModel> {
        accepted.sort_by_key(|base| (Reverse(base.meanings.len()), base.other_readings.len()));
        let mut others = accepted.into_iter();
        let mut chosen = others.next()?;
        let model = Lp::parse(&chosen.program).ok()?;
        for other in others {
            let Ok(their_model) = Lp::parse(&other.program) else { continue };
            let reading = readings::in_terms_of((&model, &chosen.meanings), (&their_model, &other.meanings));
            let text = reading.map(|reading| reading.write(Format::Lp));
            chosen.other_readings.extend(text.filter(|text| !chosen.other_readings.contains(text)));
        }
        Some(chosen)
    }

    fn modelled_context(&self, index: usize, model: &BaseModel) -> Result<Box<dyn Context>> {
        let given = &self.given[index];
        Ok(self.context_of(Origin::Modelled { problem: Self::modelled_problem(given, model)?, label: given.optimum() }))
    }

    fn table(&self) -> &'static str {
        "or"
    }
}
