//! Operations research: the Scaffolder adds a constraint to a problem, and the Learner writes the model.

mod benchmark;
mod constraint;
mod families;
mod lp;
mod program;
mod prompts;
mod reply;
mod settings;
#[cfg(test)]
mod tests;
mod validity;
mod verdicts;

pub use benchmark::{Execution, Rule};
pub use prompts::learner as learner_prompt;
pub use settings::{Format, Settings, Verifier};

use crate::{
    Demonstration, Domain, Grade, Message, Next, Question, Referral, Rejection, data::GivenProblem, sandbox::Sandbox,
};
use anyhow::{Result, bail, ensure};
use constraint::{Constraint, Kind};
use families::{Problem, Split};
use lp::{Lp, same_value};
use program::Solved;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use verdicts::Verdicts;

/// Constraints drawn for one problem, and problems drawn for one kind, before giving up.
const CONSTRAINT_DRAWS: usize = 30;
const PROBLEM_DRAWS: usize = 200;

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
}

impl Origin {
    fn text(&self) -> &str {
        match self {
            Self::Generated(problem) => &problem.text,
            Self::Given(given) => &given.question,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Truth(
    /// `None` where the judge decides.
    Option<Known>,
);

#[derive(Clone, Debug)]
struct Known {
    optimum: f64,
    basis: Basis,
    /// The formal model, and how many of its variables the question names.
    model: Option<(Lp, usize)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Basis {
    Exact,
    /// The Scaffolder's own program.
    Reference,
    /// A user's label, which may be rounded.
    Label,
}

impl OperationsResearch {
    pub fn new(settings: Settings, given: Vec<GivenProblem>, sandbox: Sandbox) -> Result<Self> {
        settings.check()?;
        ensure!(
            given.is_empty() || settings.verifier != Verifier::Solver,
            "or.verifier=solver needs the formal models of built-in contexts; with --contexts, use or.verifier=reference or judge"
        );
        Ok(Self { settings, given, sandbox, verdicts: Verdicts::default() })
    }

    fn question(&self, kind: String, text: String, known: impl Into<Option<Known>>) -> Question<Truth> {
        Question { kind, prompt: prompts::learner(&self.settings, text), audit: None, truth: Truth(known.into()) }
    }

    fn problem(&self, size: usize, split: Split, random: &mut ChaCha8Rng) -> Result<Problem> {
        let families = &self.settings.families;
        Problem::generate(families[random.random_range(0..families.len())], size, split, random)
    }

    fn pose(&self, problem: &Problem, constraint: &Constraint) -> Result<Question<Truth>, Rejection> {
        let (paragraph, solved) = (constraint.words(problem), program::solved(constraint.apply(&problem.model))?);
        validity::check(&paragraph, &solved, &problem.text, Some(&problem.model), Some(problem.optimum.value))?;
        let truth = Known {
            optimum: solved.1.value,
            basis: Basis::Exact,
            model: Some((solved.0, problem.model.variables.len())),
        };
        Ok(self.question(constraint.kind.name(), format!("{} {paragraph}", problem.text), truth))
    }

    fn draw_constraint(
        &self,
        problem: &Problem,
        kind: Kind,
        random: &mut ChaCha8Rng,
    ) -> Option<(Constraint, Question<Truth>)> {
        (0..CONSTRAINT_DRAWS).find_map(|_| {
            let constraint = Constraint::random(kind, problem, random);
            self.pose(problem, &constraint).ok().map(|question| (constraint, question))
        })
    }

    /// A valid question of the `index`th kind, at any size that the run can reach.
    fn draw_question(&self, index: usize, split: Split, key: u64) -> Result<(Problem, Constraint, Question<Truth>)> {
        let (kind, mut random) =
            (self.settings.kinds[index % self.settings.kinds.len()], ChaCha8Rng::seed_from_u64(key));
        for _ in 0..PROBLEM_DRAWS {
            let problem =
                self.problem(random.random_range(self.settings.min_size..=self.settings.max_size), split, &mut random)?;
            if let Some((constraint, question)) = self.draw_constraint(&problem, kind, &mut random) {
                return Ok((problem, constraint, question));
            }
        }
        bail!("no problem of or.families takes a valid `{}` constraint; change or.families or or.kinds", kind.name())
    }

    fn validate_formal(&self, problem: &Problem, text: &str) -> Result<Question<Truth>, Rejection> {
        let parsed = Constraint::parse(&reply::code_of(text, Format::Lp), &problem.model);
        let constraint = parsed.map_err(|error| Rejection::Invalid(format!("not a constraint: {error}")))?;
        if !self.settings.kinds.contains(&constraint.kind) {
            return Err(Rejection::Invalid(format!("`{}` is not in or.kinds", constraint.kind.name())));
        }
        self.pose(problem, &constraint)
    }

    fn validate_reference(&self, origin: &Origin, text: &str) -> Result<Result<Question<Truth>, Rejection>> {
        let (paragraph, Some(code)) = reply::split(text, self.settings.format) else {
            return Ok(Err(Rejection::Invalid("it has no fenced program".into())));
        };
        let (base, base_optimum) = match origin {
            Origin::Generated(problem) => (Some(&problem.model), Some(problem.optimum.value)),
            Origin::Given(given) => (None, given.optimum()),
        };
        let (base_text, format) = (origin.text(), self.settings.format);
        let code = base.map_or(code.clone(), |base| self.runnable(format!("{}\n{code}", base.write(format))));
        Ok(self.run(&code)?.and_then(|solved| {
            validity::check(paragraph, &solved, base_text, base, base_optimum)?;
            let truth = Known {
                optimum: solved.1.value,
                basis: Basis::Reference,
                model: base.map(|base| (solved.0, base.variables.len())),
            };
            let audit = self.settings.audit.then(|| prompts::auditor(base_text, paragraph, &code));
            Ok(Question { audit, ..self.question("written".into(), format!("{base_text} {paragraph}"), truth) })
        }))
    }

    fn validate_paragraph(&self, base_text: &str, paragraph: &str) -> Result<Question<Truth>, Rejection> {
        validity::check_paragraph(paragraph)?;
        let audit = self.settings.audit.then(|| prompts::paragraph_auditor(base_text, paragraph));
        Ok(Question { audit, ..self.question("written".into(), format!("{base_text} {paragraph}"), None) })
    }

    fn run(&self, code: &str) -> Result<Solved> {
        self.verdicts.of(code, || program::run(code, self.settings.format, &self.sandbox))
    }

    fn runnable(&self, code: String) -> String {
        if self.settings.format == Format::Python { code + "\nm.solve()" } else { code }
    }

    fn answer(&self, model: &Lp) -> String {
        match self.runnable(model.write(self.settings.format)) {
            code if self.settings.format == Format::Lp && self.settings.short_prompts => code,
            code => prompts::fenced(&code, self.settings.format),
        }
    }

    fn scaffolder_demonstration(&self, problem: &Problem, constraint: &Constraint) -> Option<Demonstration> {
        let (settings, model) = (&self.settings, constraint.apply(&problem.model));
        let written =
            |code: String| format!("{}\n{}", constraint.words(problem), prompts::fenced(&code, settings.format));
        let (prompt, reply) = if settings.verifier == Verifier::Judge {
            (prompts::scaffolder_for_judge(settings, &problem.text), constraint.words(problem))
        } else if !self.given.is_empty() {
            (
                prompts::scaffolder_for_given(settings, &problem.text),
                written(self.runnable(model.write(settings.format))),
            )
        } else if settings.verifier == Verifier::Solver {
            (prompts::scaffolder_for_generated(settings, problem), constraint.formal(&problem.model))
        } else {
            (
                prompts::scaffolder_for_generated(settings, problem),
                written(model.write_additions(&problem.model, settings.format)?),
            )
        };
        Some(Demonstration::new(prompt, reply))
    }

    fn grade(&self, question: &Question<Truth>, text: &str) -> Result<Grade> {
        let code = reply::code_of(text, self.settings.format);
        let solved = self.run(&code)?;
        let value = solved.as_ref().ok().map(|(_, optimum)| optimum.value);
        let outcome = match &question.truth.0 {
            Some(known) => self.compare(known, solved).map(|()| None),
            None => solved.map(|(_, optimum)| Some(prompts::judge(question.text(), &code, optimum.value))),
        };
        let grade = match outcome {
            Ok(None) => Grade::new(Some(1.0), "correct"),
            Ok(Some(chat)) => {
                Grade { referral: Some(Referral { chat, score: 1.0 }), ..Grade::new(None, "the judge accepts it") }
            }
            Err(Rejection::Invalid(why)) => Grade::new(Some(0.0), why),
            Err(Rejection::Unscored(why)) => Grade::new(None, why),
        };
        Ok(Grade { value, ..grade })
    }

    fn compare(&self, truth: &Known, solved: Solved) -> Result<(), Rejection> {
        let (model, optimum) = solved?;
        let matches = if truth.basis == Basis::Label { validity::matches_label } else { same_value };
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

impl Domain for OperationsResearch {
    type Context = Context;
    type Truth = Truth;

    fn epoch_size(&self) -> usize {
        if self.given.is_empty() { self.settings.epoch_size } else { self.given.len() }
    }

    fn top_level(&self) -> usize {
        if self.given.is_empty() { self.settings.max_size - self.settings.min_size } else { 0 }
    }

    fn prepare(&self) -> Result<()> {
        if self.settings.format == Format::Python { self.sandbox.check() } else { Ok(()) }
    }

    fn context(&self, index: usize, level: usize, key: u64) -> Result<Context> {
        Ok(Context(match self.given.get(index) {
            Some(given) => Origin::Given(given.clone()),
            None => Origin::Generated(self.problem(
                self.settings.min_size + level,
                Split::Training,
                &mut ChaCha8Rng::seed_from_u64(key),
            )?),
        }))
    }

    fn scaffolder_prompt(&self, context: &Context) -> Vec<Message> {
        match &context.0 {
            origin if self.settings.verifier == Verifier::Judge => {
                prompts::scaffolder_for_judge(&self.settings, origin.text())
            }
            Origin::Generated(problem) => prompts::scaffolder_for_generated(&self.settings, problem),
            Origin::Given(given) => prompts::scaffolder_for_given(&self.settings, &given.question),
        }
    }

    fn validate(&self, context: &Context, text: &str) -> Result<Result<Question<Truth>, Rejection>> {
        match (&context.0, self.settings.verifier) {
            (Origin::Generated(problem), Verifier::Solver) => Ok(self.validate_formal(problem, text)),
            (origin, Verifier::Judge) => Ok(self.validate_paragraph(origin.text(), text.trim())),
            (origin, _) => self.validate_reference(origin, text),
        }
    }

    fn respond(&self, question: &Question<Truth>, dialogue: &[Message]) -> Result<Next> {
        dialogue.last().map_or(Ok(Next::Listen), |answer| self.grade(question, &answer.content).map(Next::Done))
    }

    fn ambiguity(&self, question: &Question<Truth>, grades: &[Grade]) -> Option<String> {
        let reference = question.truth.0.as_ref().filter(|known| known.basis == Basis::Reference)?.optimum;
        let rival = validity::rival_optimum(reference, grades)?;
        Some(format!("more attempts reach {rival} than the reference's {reference}"))
    }

    fn bare(&self, context: &Context) -> Option<Question<Truth>> {
        let known = match &context.0 {
            Origin::Generated(Problem { model, optimum, .. }) => Some(Known {
                optimum: optimum.value,
                basis: Basis::Exact,
                model: Some((model.clone(), model.variables.len())),
            }),
            Origin::Given(given) => given.optimum().map(|optimum| Known { optimum, basis: Basis::Label, model: None }),
        };
        let gradable = known.is_some() || self.settings.verifier == Verifier::Judge;
        gradable.then(|| self.question("bare".into(), context.0.text().into(), known))
    }

    fn random_question(&self, context: &Context, key: u64) -> Option<Question<Truth>> {
        let Origin::Generated(problem) = &context.0 else { return self.bare(context) };
        let (kinds, mut random) = (&self.settings.kinds, ChaCha8Rng::seed_from_u64(key));
        let drawn = kinds
            .iter()
            .find_map(|_| self.draw_constraint(problem, kinds[random.random_range(0..kinds.len())], &mut random));
        drawn.map(|(_, question)| question).or_else(|| self.bare(context))
    }

    fn demonstrations(&self, index: usize, key: u64) -> Result<Vec<Demonstration>> {
        let (problem, constraint, _) = self.draw_question(index, Split::Training, key)?;
        // One problem with the constraint on either variable teaches the Learner to read which one is meant.
        let mut shown = Vec::from([&constraint, &constraint.shifted(&problem.model)].map(|constraint| Demonstration {
            prompt: prompts::learner(&self.settings, format!("{} {}", problem.text, constraint.words(&problem))),
            reply: self.answer(&constraint.apply(&problem.model)),
            later: Vec::new(),
        }));
        shown.extend(self.scaffolder_demonstration(&problem, &constraint));
        Ok(shown)
    }

    fn heldout(&self, count: usize) -> Result<Vec<Question<Truth>>> {
        (0..count).map(|index| Ok(self.draw_question(index, self.settings.heldout_split, index as u64)?.2)).collect()
    }
}
