//! Mathematics: the Scaffolder makes a problem harder, and the Learner gives its answer.

mod asking;
mod base_model;
mod chain;
#[cfg(test)]
mod cheats;
mod checker;
mod grading;
mod marked;
pub mod prompts;
mod reply;
mod story;
#[cfg(test)]
mod tests;
mod written;

pub use chain::{Chain, Operation, Step};
pub use checker::{Checker, MATH_VERIFY_VERSION, MAX_ANSWER_CHARS};
pub(crate) use reply::marked_answer;
pub use reply::{last_box, last_chars, last_number};
pub use written::states_answer;

use crate::{
    Ask, AuditPair, Checked, Context, Demonstration, Domain, Problems, Prompt, Question, Reader, Rejection, Split,
    Trial, base_model::Modeller, data::MathProblem,
};
use anyhow::{Result, ensure};
use grading::{Grader, Truth};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use story::Story;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verifier {
    Exact,
    Reference,
    Consensus,
    Judge,
}

/// The `[math]` table of a run's settings.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub verifier: Verifier,
    pub audit: bool,
    pub short_prompts: bool,
    suggest: bool,
    prefill: bool,
    min_steps: usize,
    max_steps: usize,
    largest: u64,
    epoch_size: usize,
    heldout_split: Split,
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        ensure!(
            1 <= self.min_steps && self.min_steps <= self.max_steps && self.max_steps <= 8,
            "1 <= math.min_steps <= math.max_steps <= 8 must hold"
        );
        ensure!((20..=9999).contains(&self.largest), "math.largest must be from 20 to 9999");
        ensure!((1..=1_000_000).contains(&self.epoch_size), "math.epoch_size must be from 1 to 1000000");
        Ok(())
    }
}

enum Origin {
    Generated(Story),
    Given(MathProblem),
    /// A given problem, with its answer and a checked program for that.
    Modelled(MathProblem, String),
}

impl Origin {
    fn text(&self) -> String {
        match self {
            Self::Generated(story) => story.text(),
            Self::Given(given) | Self::Modelled(given, _) => given.question.clone(),
        }
    }

    fn answer(&self) -> Option<String> {
        match self {
            Self::Generated(story) => Some(story.chain.value.to_string()),
            Self::Given(given) | Self::Modelled(given, _) => given.answer.clone(),
        }
    }

    fn program(&self) -> Option<&str> {
        if let Self::Modelled(_, program) = self { Some(program) } else { None }
    }
}

#[derive(Clone)]
pub struct Mathematics {
    settings: Settings,
    /// Empty where contexts are generated.
    given: Arc<[MathProblem]>,
    checker: Checker,
}

fn invalid<T>(why: impl ToString) -> Result<T, Rejection> {
    Err(Rejection::Invalid(why.to_string()))
}

fn step_in(reply: &str) -> Result<Step> {
    Step::parse(reply.trim().trim_matches('`'))
}

fn fenced_program(chain: &Chain) -> String {
    format!("\n```python\nanswer = {}\n```", chain.in_python())
}

impl Mathematics {
    pub fn new(settings: Settings, given: Vec<MathProblem>, checker: Checker) -> Result<Self> {
        ensure!(
            given.is_empty() || settings.verifier != Verifier::Exact,
            "math.verifier=exact needs built-in contexts; with --contexts, use math.verifier=reference, consensus or judge"
        );
        Ok(Self { settings, given: given.into(), checker })
    }

    fn question(&self, kind: &str, text: String, truth: Truth) -> Question {
        Question::new(kind, prompts::learner(&self.settings, text), Grader { checker: self.checker.clone(), truth })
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

    fn exact(&self, kind: &str, story: &Story) -> Question {
        let mut question = self.question(kind, story.text(), Truth::Exact(story.chain.value));
        question.prompt.prefill = self.settings.prefill.then(|| prompts::prefill(&story.chain));
        Question { solution: Some(self.solution(&story.chain)), ..question }
    }

    /// A Learner's reply that works `chain` out.
    fn solution(&self, chain: &Chain) -> String {
        let Settings { prefill, short_prompts, verifier, .. } = self.settings;
        let start = if prefill { String::new() } else { format!("{chain} =") };
        let needs_no_box = short_prompts && verifier == Verifier::Exact;
        let boxed = if needs_no_box { String::new() } else { format!("\n\\boxed{{{}}}", chain.value) };
        start + &chain.working() + &boxed
    }

    fn harder(&self, story: &Story, step: Step) -> Result<Story> {
        let largest = step.0.largest_operand(self.settings.largest);
        ensure!((2..=largest).contains(&step.1), "its number is not from 2 to {largest}");
        let chain = story.chain.then(step)?;
        ensure!(chain.value > 0, "it leaves nothing");
        Ok(story.with(chain))
    }

    /// A base problem, a step of the `index`th kind, and the harder problem.
    fn draw(&self, index: usize, split: Split, key: u64) -> (Story, Step, Story) {
        let (settings, operation) = (&self.settings, Operation::ALL[index % Operation::ALL.len()]);
        let mut random = ChaCha8Rng::seed_from_u64(key);
        loop {
            let steps = random.random_range(settings.min_steps..=settings.max_steps);
            let base = Story::random(steps, settings.largest, split, &mut random);
            let step = Step::random(operation, base.chain.value, settings.largest, &mut random);
            if let Some((step, harder)) = step.and_then(|step| Some((step, self.harder(&base, step).ok()?))) {
                return (base, step, harder);
            }
        }
    }

    fn open_truth(&self) -> Option<Truth> {
        match self.settings.verifier {
            Verifier::Consensus => Some(Truth::Vote),
            Verifier::Judge => Some(Truth::Judge),
            Verifier::Exact | Verifier::Reference => None,
        }
    }

    /// A formal step is one part, and needs no mark.
    fn has_marked_parts(&self) -> bool {
        self.settings.verifier != Verifier::Exact
    }

    fn lacks_base_model(&self, origin: &Origin) -> bool {
        self.settings.verifier == Verifier::Reference && matches!(origin, Origin::Given(_))
    }

    fn prompt_for(&self, origin: &Origin, settings: &Settings) -> Prompt {
        if self.lacks_base_model(origin) {
            return Prompt::default();
        }
        if self.has_marked_parts() && !settings.short_prompts {
            return self.marked_prompt(origin, None);
        }
        let chain = if let Origin::Generated(story) = origin { Some(&story.chain) } else { None };
        prompts::scaffolder(settings, &origin.text(), chain)
    }

    /// What a Scaffolder would write to pose `harder`, but for any program.
    fn posing(&self, step: Step, harder: &Story) -> String {
        match self.settings.verifier {
            Verifier::Exact => step.to_string(),
            _ => format!("{} {}", self.opening(), harder.text()),
        }
    }

    /// Likewise, with its program where the verifier runs one.
    fn scaffolder_reply(&self, step: Step, harder: &Story) -> String {
        let program = (self.settings.verifier == Verifier::Reference).then(|| fenced_program(&harder.chain));
        self.posing(step, harder) + &program.unwrap_or_default()
    }
}

impl Problems for Mathematics {
    fn epoch_size(&self) -> usize {
        if self.given.is_empty() { self.settings.epoch_size } else { self.given.len() }
    }

    fn prepare(&self) -> Result<()> {
        if self.settings.verifier == Verifier::Exact { Ok(()) } else { self.checker.prepare() }
    }

    fn heldout(&self, count: usize) -> Result<Vec<Question>> {
        let drawn = (0..count).map(|index| self.draw(index, self.settings.heldout_split, index as u64));
        Ok(drawn.map(|(_, step, harder)| self.exact(step.0.name(), &harder)).collect())
    }
}

impl Domain for Mathematics {
    fn context(&self, place: usize, level: Option<usize>, key: u64) -> Result<Box<dyn Context>> {
        if let Some(given) = self.given.get(place) {
            return Ok(self.context_of(Origin::Given(given.clone())));
        }
        let mut random = ChaCha8Rng::seed_from_u64(key);
        let steps = self.settings.min_steps + level.unwrap_or_else(|| random.random_range(0..=self.top_level()));
        let story = Story::random(steps, self.settings.largest, Split::Training, &mut random);
        Ok(self.context_of(Origin::Generated(story)))
    }

    fn has_given_contexts(&self) -> bool {
        !self.given.is_empty()
    }

    fn has_hints(&self) -> bool {
        self.settings.suggest && self.given.is_empty() && self.has_marked_parts() && !self.settings.short_prompts
    }

    fn can_grow(&self) -> bool {
        self.open_truth().is_none()
    }

    fn top_level(&self) -> usize {
        if self.given.is_empty() { self.settings.max_steps - self.settings.min_steps } else { 0 }
    }

    fn modeller(&self) -> Option<&dyn Modeller> {
        (self.has_given_contexts() && self.settings.verifier == Verifier::Reference).then_some(self)
    }

    fn opening(&self) -> String {
        if self.has_marked_parts() { format!("{}:", prompts::PROBLEM) } else { String::new() }
    }

    fn kinds(&self) -> Vec<String> {
        Operation::ALL.map(|operation| operation.name().into()).into()
    }

    fn demonstrations(&self, index: usize, key: u64) -> Result<Vec<Demonstration>> {
        let (base, step, harder) = self.draw(index, Split::Training, key);
        let prompt = self.prompt_for(&Origin::Generated(base), &self.settings);
        Ok(vec![
            Demonstration::of_learner(self.exact("", &harder).prompt, self.solution(&harder.chain), Vec::new()),
            Demonstration::of_scaffolder(prompt, self.scaffolder_reply(step, &harder)),
        ])
    }

    fn asking_demonstration(&self, index: usize, key: u64) -> Result<Option<Demonstration>> {
        let (base, step, harder) = self.draw(index, Split::Training, key);
        let prompt = self.prompt_for_operation(&Origin::Generated(base), step.0, &self.settings);
        Ok(Some(Demonstration::of_scaffolder(prompt, self.scaffolder_reply(step, &harder))))
    }

    fn trial(&self, index: usize, key: u64) -> Result<Option<Trial>> {
        let (base, step, harder) = self.draw(index, Split::Training, key);
        Ok(Some(Trial {
            exact: self.exact(step.0.name(), &harder),
            context: self.context_of(Origin::Generated(base)),
            reply: self.posing(step, &harder),
            unfinished: self.settings.verifier == Verifier::Reference,
        }))
    }

    fn audit_pair(&self, index: usize, key: u64) -> Result<Option<AuditPair>> {
        if !self.settings.audit || self.settings.verifier != Verifier::Reference {
            return Ok(None);
        }
        let (base, step, harder) = self.draw(index, Split::Training, key);
        let Step(operation, number) = step;
        // A division by the next number seldom comes out even.
        let slipped =
            base.chain.then(Step(operation, number + 1)).or(base.chain.then(Step(Operation::Multiply, number)))?;
        let [matching, mismatched] =
            [&harder.chain, &slipped].map(|meant| self.posing(step, &harder) + &fenced_program(meant));
        Ok(Some(AuditPair { context: self.context_of(Origin::Generated(base)), matching, mismatched }))
    }
}

struct BaseProblem {
    domain: Mathematics,
    origin: Origin,
}

impl Context for BaseProblem {
    fn prompt(&self, reader: Reader) -> Prompt {
        let domain = self.domain.for_reader(reader);
        domain.prompt_for(&self.origin, &domain.settings)
    }

    fn asking_prompt(&self, ask: &Ask, reader: Reader, key: u64) -> Result<Option<Prompt>> {
        let domain = self.domain.for_reader(reader);
        Ok(domain.prompt_for_ask(&self.origin, ask, &domain.settings, key))
    }

    fn validate(&self, text: &str) -> Result<Checked<Question>> {
        let Self { domain, origin } = self;
        Ok(match (origin, domain.open_truth()) {
            (_, Some(truth)) => domain.without_reference(origin, text, truth),
            (Origin::Generated(story), _) if domain.settings.verifier == Verifier::Exact => {
                let posed = |step: Step| Ok(domain.exact(step.0.name(), &domain.harder(story, step)?));
                step_in(text).and_then(posed).or_else(invalid)
            }
            _ => domain.with_reference(origin, text)?,
        })
    }

    fn grown(&self, text: &str, _: &str) -> Result<Option<Box<dyn Context>>> {
        let Self { domain, origin } = self;
        let grown = match origin {
            Origin::Generated(story) if domain.settings.verifier == Verifier::Exact => {
                let harder = step_in(text).and_then(|step| domain.harder(story, step)).ok();
                // It may be the base of a held-out problem.
                harder.filter(|harder| harder.chain.split() == Split::Training).map(Origin::Generated)
            }
            _ => domain.written_as_origin(origin, text)?,
        };
        Ok(grown.map(|origin| domain.context_of(origin)))
    }

    fn mend(&self, text: &str) -> Option<Question> {
        let Self { domain, origin: Origin::Generated(story) } = self else { return None };
        let step = step_in(text).ok().filter(|_| domain.settings.verifier == Verifier::Exact)?;
        domain.mend_step(story, step)
    }

    fn bare(&self) -> Result<Option<Question>> {
        let Self { domain, origin } = self;
        Ok(match origin {
            Origin::Generated(story) => Some(domain.exact("bare", story)),
            Origin::Given(given) | Origin::Modelled(given, _) => {
                let truth = given.answer.clone().map(Truth::Label).or(domain.open_truth());
                truth.map(|truth| domain.question("bare", given.question.clone(), truth))
            }
        })
    }

    fn random_question(&self, key: u64) -> Result<Option<Question>> {
        let Self { domain, origin: Origin::Generated(story) } = self else { return self.bare() };
        let mut random = ChaCha8Rng::seed_from_u64(key);
        let draw = |_| {
            let operation = Operation::ALL[random.random_range(0..Operation::ALL.len())];
            let step = Step::random(operation, story.chain.value, domain.settings.largest, &mut random)?;
            Some(domain.exact(operation.name(), &domain.harder(story, step).ok()?))
        };
        (0..20).find_map(draw).map_or_else(|| self.bare(), |question| Ok(Some(question)))
    }

    fn random_question_of(&self, kind: &str, key: u64) -> Result<Option<Question>> {
        let Self { domain, origin } = self;
        let (Origin::Generated(story), Some(operation)) = (origin, Operation::named(kind)) else { return Ok(None) };
        Ok(domain.draw_step(story, operation, key).map(|(_, harder)| domain.exact(kind, &harder)))
    }
}
