//! Operations research: the Scaffolder adds a constraint to a problem, and the Learner writes the model.

mod addition;
mod asking;
mod base_model;
#[cfg(test)]
mod base_model_tests;
mod benchmark;
#[cfg(test)]
mod cheats;
mod constraint;
mod families;
mod generated;
mod grading;
mod ideas;
mod legend;
pub(crate) mod lp;
#[cfg(test)]
mod marked_tests;
mod program;
mod prompts;
mod readings;
pub(crate) mod reply;
mod restatement;
mod settings;
#[cfg(test)]
mod tests;
mod validity;
mod verdicts;
mod written;

pub use benchmark::{Execution, Rule};
pub use grading::Truth;
pub(crate) use program::solving_for_pulp;
pub use prompts::learner as learner_prompt;
pub use settings::{Format, Settings, Verifier};

use crate::{
    Ask, AuditPair, Demonstration, Domain, Grade, Message, Next, Question, Reader, Rejection, Trial,
    base_model::{BaseModel, Modeller},
    data::GivenProblem,
    sandbox::Sandbox,
};
use addition::Addition;
use anyhow::{Context as _, Result, ensure};
use families::{Problem, Split};
use grading::{Basis, Known, Source};
use program::Solved;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use verdicts::Verdicts;

pub struct OperationsResearch {
    settings: Settings,
    /// Empty where contexts are generated.
    given: Vec<GivenProblem>,
    sandbox: Sandbox,
    verdicts: Verdicts,
}

pub struct Context(Origin);

enum Origin {
    Generated(Problem),
    Given(GivenProblem),
    /// A given problem that has its base model.
    Modelled {
        problem: Problem,
        label: Option<f64>,
    },
}

impl Origin {
    fn text(&self) -> &str {
        match self {
            Self::Generated(problem) | Self::Modelled { problem, .. } => &problem.text,
            Self::Given(given) => &given.question,
        }
    }

    fn generated(&self) -> Option<&Problem> {
        if let Self::Generated(problem) = self { Some(problem) } else { None }
    }

    fn modelled(&self) -> Option<&Problem> {
        match self {
            Self::Generated(problem) | Self::Modelled { problem, .. } => Some(problem),
            Self::Given(_) => None,
        }
    }

    /// `None` unless it is certain.
    fn optimum(&self) -> Option<f64> {
        match self {
            Self::Generated(problem) => Some(problem.optimum.value),
            Self::Given(given) => given.optimum(),
            Self::Modelled { problem, label } => label.or_else(|| {
                let value = problem.optimum.value;
                problem.other_readings.iter().all(|reading| readings::has_optimum(reading, value)).then_some(value)
            }),
        }
    }
}

impl OperationsResearch {
    pub fn new(settings: Settings, given: Vec<GivenProblem>, sandbox: Sandbox) -> Result<Self> {
        settings.check()?;
        ensure!(
            given.is_empty() || settings.verifier != Verifier::Solver,
            "or.verifier=solver needs the formal models of built-in contexts; with --contexts, use or.verifier=reference, consensus or judge"
        );
        Ok(Self { settings, given, sandbox, verdicts: Verdicts::default() })
    }

    fn question(&self, kind: String, text: String, truth: Source) -> Question<Truth> {
        Question::new(kind, prompts::learner(&self.settings, text), Truth(truth))
    }

    fn validate_formal(&self, problem: &Problem, text: &str) -> Result<Question<Truth>, Rejection> {
        let parsed = Addition::parse(&reply::code_of(text, Format::Lp), &problem.model, &self.settings);
        self.pose(problem, &parsed.map_err(|error| Rejection::Invalid(format!("{error:#}")))?)
    }

    fn run(&self, code: &str) -> Result<Solved> {
        self.verdicts.of(code, || program::run(code, self.settings.format, &self.sandbox))
    }

    fn runnable(&self, code: String) -> String {
        if self.settings.format == Format::Python { code + "\nm.solve()" } else { code }
    }

    /// The truth of a question that comes with no model.
    fn open_truth(&self, base_optimum: Option<f64>) -> Option<Source> {
        match self.settings.verifier {
            Verifier::Judge => Some(Source::Judge),
            Verifier::Consensus => Some(Source::Vote { base_optimum }),
            Verifier::Solver | Verifier::Reference => None,
        }
    }

    /// A formal constraint is one part, and needs no mark.
    fn has_marked_parts(&self) -> bool {
        self.settings.verifier != Verifier::Solver
    }

    fn lacks_base_model(&self, origin: &Origin) -> bool {
        self.settings.verifier == Verifier::Reference && origin.modelled().is_none()
    }

    fn prompt_for(&self, origin: &Origin, settings: &Settings) -> Vec<Message> {
        match origin.modelled() {
            _ if self.lacks_base_model(origin) => Vec::new(),
            _ if self.has_marked_parts() && !settings.short_prompts => self.marked_prompt(origin),
            Some(problem) if settings.verifier == Verifier::Solver => prompts::formal_scaffolder(settings, problem),
            Some(problem) if settings.verifier == Verifier::Reference => prompts::short_with_program(settings, problem),
            _ => prompts::short_in_words(origin.text()),
        }
    }
}

impl Domain for OperationsResearch {
    type Context = Context;
    type Truth = Truth;

    fn epoch_size(&self) -> usize {
        if self.given.is_empty() { self.settings.epoch_size } else { self.given.len() }
    }

    fn has_given_contexts(&self) -> bool {
        !self.given.is_empty()
    }

    fn top_level(&self) -> usize {
        if self.given.is_empty() { self.settings.max_size - self.settings.min_size } else { 0 }
    }

    fn prepare(&self) -> Result<()> {
        let Settings { format, verifier, audit, .. } = self.settings;
        let restates = audit && verifier == Verifier::Reference;
        if format == Format::Python || restates { self.sandbox.check() } else { Ok(()) }
    }

    fn context(&self, index: usize, level: Option<usize>, key: u64) -> Result<Context> {
        if let Some(given) = self.given.get(index) {
            return Ok(Context(Origin::Given(given.clone())));
        }
        let mut random = ChaCha8Rng::seed_from_u64(key);
        let size = self.settings.min_size + level.unwrap_or_else(|| random.random_range(0..=self.top_level()));
        Ok(Context(Origin::Generated(self.problem(size, Split::Training, &mut random)?)))
    }

    fn modeller(&self) -> Option<&dyn Modeller> {
        (self.has_given_contexts() && self.settings.verifier == Verifier::Reference).then_some(self)
    }

    fn modelled_context(&self, index: usize, model: &BaseModel) -> Result<Context> {
        let given = &self.given[index];
        Ok(Context(Origin::Modelled { problem: Self::modelled_problem(given, model)?, label: given.optimum() }))
    }

    fn scaffolder_prompt(&self, context: &Context) -> Vec<Message> {
        self.prompt_for(&context.0, &self.settings)
    }

    fn opening(&self) -> String {
        if self.has_marked_parts() { format!("{}:", prompts::marked::CONDITION) } else { String::new() }
    }

    fn outsider_prompt(&self, context: &Context) -> Vec<Message> {
        self.prompt_for(&context.0, &Settings { short_prompts: false, ..self.settings.clone() })
    }

    fn validate(&self, context: &Context, text: &str) -> Result<Result<Question<Truth>, Rejection>> {
        let origin = &context.0;
        if let Some(truth) = self.open_truth(origin.optimum()) {
            return Ok(self.validate_paragraph(origin, text, truth));
        }
        match origin.modelled() {
            Some(problem) if self.settings.verifier == Verifier::Solver => Ok(self.validate_formal(problem, text)),
            Some(problem) => self.validate_reference(problem, text),
            None => Ok(Err(Rejection::Unscored("its context has no base model".into()))),
        }
    }

    fn kinds(&self) -> Vec<String> {
        self.kinds_to_ask_for()
    }

    fn asking_prompt(&self, context: &Context, ask: &Ask, reader: Reader, key: u64) -> Result<Option<Vec<Message>>> {
        let short_prompts = self.settings.short_prompts && reader == Reader::Policy;
        let settings = Settings { short_prompts, ..self.settings.clone() };
        Ok(ask.kind().and_then(|kind| self.prompt_for_kind(&context.0, kind, &settings, key)))
    }

    fn mend(&self, context: &Context, text: &str) -> Option<Question<Truth>> {
        let problem = context.0.generated().filter(|_| self.settings.verifier == Verifier::Solver)?;
        self.mend_formal(problem, text)
    }

    fn check_restatement(&self, question: &Question<Truth>, reply: &str) -> Result<Result<(), Rejection>> {
        self.compare_restatement(question.truth.extension().context("the question has no base model")?, reply)
    }

    fn respond(&self, question: &Question<Truth>, dialogue: &[Message]) -> Result<Next> {
        dialogue.last().map_or(Ok(Next::Listen), |answer| self.grade(question, &answer.content).map(Next::Done))
    }

    fn vote(&self, question: &Question<Truth>, grades: &mut [Grade]) {
        question.truth.vote(grades);
    }

    fn ambiguity(&self, question: &Question<Truth>, grades: &[Grade]) -> Option<String> {
        question.truth.objection(grades)
    }

    fn bare(&self, context: &Context) -> Result<Option<Question<Truth>>> {
        let known = match &context.0 {
            Origin::Generated(Problem { model, optimum, .. }) => Some(Known {
                optimum: optimum.value,
                basis: Basis::Exact,
                model: Some((model.clone(), model.variables.len())),
            }),
            given => given.optimum().map(|optimum| Known { optimum, basis: Basis::Label, model: None }),
        };
        let truth = known.map(Source::Known).or(self.open_truth(None));
        let solution = context.0.modelled().map(|problem| self.solution(&problem.model));
        Ok(truth.map(|truth| Question { solution, ..self.question("bare".into(), context.0.text().into(), truth) }))
    }

    fn random_question(&self, context: &Context, key: u64) -> Result<Option<Question<Truth>>> {
        let Origin::Generated(problem) = &context.0 else { return self.bare(context) };
        let (shapes, mut random) = (self.settings.shape_count(), ChaCha8Rng::seed_from_u64(key));
        let drawn = (0..shapes).find_map(|_| self.draw_addition(problem, random.random_range(0..shapes), &mut random));
        drawn.map_or_else(|| self.bare(context), |(_, question)| Ok(Some(question)))
    }

    fn random_question_of(&self, kind: &str, context: &Context, key: u64) -> Result<Option<Question<Truth>>> {
        let Some((problem, shape)) = context.0.generated().zip(self.settings.shape_named(kind)) else {
            return Ok(None);
        };
        Ok(self.draw_addition(problem, shape, &mut ChaCha8Rng::seed_from_u64(key)).map(|(_, question)| question))
    }

    fn asking_demonstration(&self, index: usize, key: u64) -> Result<Option<Demonstration>> {
        self.demonstrate_a_kind(index, key)
    }

    fn demonstrations(&self, index: usize, key: u64) -> Result<Vec<Demonstration>> {
        let (problem, addition, _) = self.draw_question(index, Split::Training, key)?;
        // One problem with the constraint on either variable teaches the Learner to read which one is meant.
        let answers =
            [&addition, &addition.shifted(&problem.model)].map(|shown| self.learner_demonstration(&problem, shown));
        Ok(answers.into_iter().chain(self.scaffolder_demonstration(&problem, &addition)).collect())
    }

    fn heldout(&self, count: usize) -> Result<Vec<Question<Truth>>> {
        (0..count).map(|index| Ok(self.draw_question(index, self.settings.heldout_split, index as u64)?.2)).collect()
    }

    fn trial(&self, index: usize, key: u64) -> Result<Option<Trial<Self>>> {
        let (problem, addition, exact) = self.draw_question(index, Split::Training, key)?;
        let reply = match self.settings.verifier {
            Verifier::Solver => addition.formal(&problem.model),
            _ => self.written_reply(&addition.words(&problem), None),
        };
        let context = Context(self.as_origin(&problem));
        Ok(Some(Trial { exact, context, reply, unfinished: self.settings.verifier == Verifier::Reference }))
    }

    fn audit_pair(&self, index: usize, key: u64) -> Result<Option<AuditPair<Context>>> {
        let audits_programs = self.settings.audit && self.settings.verifier == Verifier::Reference;
        if audits_programs { self.draw_audit_pair(index, key) } else { Ok(None) }
    }
}
