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
mod growth;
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
pub use lp::Format;
pub(crate) use program::solving_for_pulp;
pub use prompts::learner as learner_prompt;
pub use settings::{Settings, Verifier};

use crate::{
    Ask, AuditPair, Checked, Context, Demonstration, Domain, Problems, Prompt, Question, Reader, Rejection, Trial,
    base_model::Modeller, data::GivenProblem, sandbox::Sandbox,
};
use addition::Addition;
use anyhow::{Result, ensure};
use families::{Problem, Split};
use grading::{Basis, Grader, Known, Truth};
use program::Solved;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use std::sync::Arc;
use verdicts::Verdicts;

#[derive(Clone)]
pub struct OperationsResearch {
    settings: Settings,
    /// Empty where contexts are generated.
    given: Arc<[GivenProblem]>,
    sandbox: Sandbox,
    verdicts: Arc<Verdicts>,
}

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
        Ok(Self { settings, given: given.into(), sandbox, verdicts: Arc::default() })
    }

    fn question(&self, kind: String, text: String, truth: Truth) -> Question {
        Question::new(kind, prompts::learner(&self.settings, text), Grader { domain: self.clone(), truth })
    }

    fn origin(&self, place: usize, level: Option<usize>, key: u64) -> Result<Origin> {
        if let Some(given) = self.given.get(place) {
            return Ok(Origin::Given(given.clone()));
        }
        let mut random = ChaCha8Rng::seed_from_u64(key);
        let size = self.settings.min_size + level.unwrap_or_else(|| random.random_range(0..=self.top_level()));
        Ok(Origin::Generated(self.problem(size, Split::Training, &mut random)?))
    }

    fn context_of(&self, origin: Origin) -> Box<dyn Context> {
        Box::new(BaseProblem { domain: self.clone(), origin })
    }

    fn for_reader(&self, reader: Reader) -> Self {
        let settings = Settings {
            short_prompts: self.settings.short_prompts && reader.knows_short_prompts(),
            suggest: self.settings.suggest && reader.gets_ideas(),
            ..self.settings.clone()
        };
        Self { settings, ..self.clone() }
    }

    fn validate_formal(&self, problem: &Problem, text: &str) -> Result<Question, Rejection> {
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
    fn open_truth(&self, base_optimum: Option<f64>) -> Option<Truth> {
        match self.settings.verifier {
            Verifier::Judge => Some(Truth::Judge),
            Verifier::Consensus => Some(Truth::Vote { base_optimum }),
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

    fn prompt_for(&self, origin: &Origin, settings: &Settings) -> Prompt {
        match origin.modelled() {
            _ if self.lacks_base_model(origin) => Prompt::default(),
            _ if self.has_marked_parts() && !settings.short_prompts => self.marked_prompt(origin),
            Some(problem) if settings.verifier == Verifier::Solver => prompts::formal_scaffolder(settings, problem),
            Some(problem) if settings.verifier == Verifier::Reference => prompts::short_with_program(settings, problem),
            _ => prompts::short_in_words(origin.text()),
        }
    }
}

impl Problems for OperationsResearch {
    fn epoch_size(&self) -> usize {
        if self.given.is_empty() { self.settings.epoch_size } else { self.given.len() }
    }

    fn prepare(&self) -> Result<()> {
        let Settings { format, verifier, audit, .. } = self.settings;
        let restates = audit && verifier == Verifier::Reference;
        if format == Format::Python || restates { self.sandbox.check() } else { Ok(()) }
    }

    fn heldout(&self, count: usize) -> Result<Vec<Question>> {
        (0..count).map(|index| Ok(self.draw_question(index, self.settings.heldout_split, index as u64)?.2)).collect()
    }
}

impl Domain for OperationsResearch {
    fn context(&self, place: usize, level: Option<usize>, key: u64) -> Result<Box<dyn Context>> {
        Ok(self.context_of(self.origin(place, level, key)?))
    }

    fn has_given_contexts(&self) -> bool {
        !self.given.is_empty()
    }

    fn has_hints(&self) -> bool {
        self.settings.suggest && self.has_marked_parts() && !self.settings.short_prompts
    }

    fn can_grow(&self) -> bool {
        self.open_truth(None).is_none()
    }

    fn top_level(&self) -> usize {
        if self.given.is_empty() { self.settings.max_size - self.settings.min_size } else { 0 }
    }

    fn modeller(&self) -> Option<&dyn Modeller> {
        (self.has_given_contexts() && self.settings.verifier == Verifier::Reference).then_some(self)
    }

    fn opening(&self) -> String {
        if self.has_marked_parts() { format!("{}:", prompts::marked::CONDITION) } else { String::new() }
    }

    fn kinds(&self) -> Vec<String> {
        self.kinds_to_ask_for()
    }

    fn demonstrations(&self, index: usize, key: u64) -> Result<Vec<Demonstration>> {
        let (problem, addition, _) = self.draw_question(index, Split::Training, key)?;
        // One problem with the constraint on either variable teaches the Learner to read which one is meant.
        let answers =
            [&addition, &addition.shifted(&problem.model)].map(|shown| self.learner_demonstration(&problem, shown));
        Ok(answers.into_iter().chain(self.scaffolder_demonstration(&problem, &addition)).collect())
    }

    fn asking_demonstration(&self, index: usize, key: u64) -> Result<Option<Demonstration>> {
        self.demonstrate_a_kind(index, key)
    }

    fn trial(&self, index: usize, key: u64) -> Result<Option<Trial>> {
        let (problem, addition, exact) = self.draw_question(index, Split::Training, key)?;
        let reply = match self.settings.verifier {
            Verifier::Solver => addition.formal(&problem.model),
            _ => self.written_reply(&addition.words(&problem), None),
        };
        let context = self.context_of(self.as_origin(&problem));
        Ok(Some(Trial { exact, context, reply, unfinished: self.settings.verifier == Verifier::Reference }))
    }

    fn audit_pair(&self, index: usize, key: u64) -> Result<Option<AuditPair>> {
        let audits_programs = self.settings.audit && self.settings.verifier == Verifier::Reference;
        if audits_programs { self.draw_audit_pair(index, key) } else { Ok(None) }
    }
}

struct BaseProblem {
    domain: OperationsResearch,
    origin: Origin,
}

impl Context for BaseProblem {
    fn prompt(&self, reader: Reader) -> Prompt {
        let domain = self.domain.for_reader(reader);
        domain.prompt_for(&self.origin, &domain.settings)
    }

    fn asking_prompt(&self, ask: &Ask, reader: Reader, key: u64) -> Result<Option<Prompt>> {
        let domain = self.domain.for_reader(reader);
        Ok(domain.prompt_for_kind(&self.origin, ask.kind(), &domain.settings, key))
    }

    fn validate(&self, text: &str) -> Result<Checked<Question>> {
        let Self { domain, origin } = self;
        if let Some(truth) = domain.open_truth(origin.optimum()) {
            return Ok(domain.validate_paragraph(origin, text, truth));
        }
        match origin.modelled() {
            Some(problem) if domain.settings.verifier == Verifier::Solver => Ok(domain.validate_formal(problem, text)),
            Some(problem) => domain.validate_reference(problem, text),
            None => Ok(Err(Rejection::Unscored("its context has no base model".into()))),
        }
    }

    fn grown(&self, text: &str, _: &str) -> Result<Option<Box<dyn Context>>> {
        Ok(self.domain.grown(&self.origin, text)?.map(|origin| self.domain.context_of(origin)))
    }

    fn mend(&self, text: &str) -> Option<Question> {
        let problem = self.origin.generated().filter(|_| self.domain.settings.verifier == Verifier::Solver)?;
        self.domain.mend_formal(problem, text)
    }

    fn bare(&self) -> Result<Option<Question>> {
        let Self { domain, origin } = self;
        let known = match origin {
            Origin::Generated(Problem { model, optimum, .. }) => Some(Known {
                optimum: optimum.value,
                basis: Basis::Exact,
                model: Some((model.clone(), model.variables.len())),
            }),
            given => given.optimum().map(|optimum| Known { optimum, basis: Basis::Label, model: None }),
        };
        let truth = known.map(Truth::Known).or(domain.open_truth(None));
        let solution = origin.modelled().map(|problem| domain.solution(&problem.model));
        Ok(truth.map(|truth| Question { solution, ..domain.question("bare".into(), origin.text().into(), truth) }))
    }

    fn random_question(&self, key: u64) -> Result<Option<Question>> {
        let Self { domain, origin: Origin::Generated(problem) } = self else { return self.bare() };
        let shapes = domain.settings.shape_count();
        let mut random = ChaCha8Rng::seed_from_u64(key);
        let drawn =
            (0..shapes).find_map(|_| domain.draw_addition(problem, random.random_range(0..shapes), &mut random));
        drawn.map_or_else(|| self.bare(), |(_, question)| Ok(Some(question)))
    }

    fn random_question_of(&self, kind: &str, key: u64) -> Result<Option<Question>> {
        let Self { domain, origin } = self;
        let Some((problem, shape)) = origin.generated().zip(domain.settings.shape_named(kind)) else { return Ok(None) };
        Ok(domain.draw_addition(problem, shape, &mut ChaCha8Rng::seed_from_u64(key)).map(|(_, question)| question))
    }
}
