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
pub use reply::{last_box, last_chars, last_number};
pub use written::states_answer;

use crate::{
    Ask, AuditPair, Demonstration, Domain, Grade, Message, Next, Question, Reader, Rejection, Split, Trial,
    base_model::{BaseModel, Modeller},
    data::MathProblem,
};
use anyhow::{Result, bail, ensure};
use grading::Truth;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};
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

pub enum Context {
    Generated(Story),
    Given(MathProblem),
    /// A given problem, with its answer and a checked program for that.
    Modelled(MathProblem, String),
}

impl Context {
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

pub struct Mathematics {
    settings: Settings,
    /// Empty where contexts are generated.
    given: Vec<MathProblem>,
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
        Ok(Self { settings, given, checker })
    }

    fn question(&self, kind: &str, text: String, truth: Truth) -> Question<Truth> {
        Question::new(kind, prompts::learner(&self.settings, text), truth)
    }

    fn exact(&self, kind: &str, story: &Story) -> Question<Truth> {
        let mut question = self.question(kind, story.text(), Truth::Exact(story.chain.value));
        question.prompt.extend(self.settings.prefill.then(|| prompts::prefill(&story.chain)));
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

    fn lacks_base_model(&self, context: &Context) -> bool {
        self.settings.verifier == Verifier::Reference && matches!(context, Context::Given(_))
    }

    fn prompt_for(&self, context: &Context, settings: &Settings) -> Vec<Message> {
        if self.lacks_base_model(context) {
            return Vec::new();
        }
        if self.has_marked_parts() && !settings.short_prompts {
            return self.marked_prompt(context, None);
        }
        let chain = if let Context::Generated(story) = context { Some(&story.chain) } else { None };
        prompts::scaffolder(settings, &context.text(), chain)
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

impl Domain for Mathematics {
    type Context = Context;
    type Truth = Truth;

    fn epoch_size(&self) -> usize {
        if self.given.is_empty() { self.settings.epoch_size } else { self.given.len() }
    }

    fn has_given_contexts(&self) -> bool {
        !self.given.is_empty()
    }

    fn top_level(&self) -> usize {
        if self.given.is_empty() { self.settings.max_steps - self.settings.min_steps } else { 0 }
    }

    fn prepare(&self) -> Result<()> {
        if self.settings.verifier == Verifier::Exact { Ok(()) } else { self.checker.prepare() }
    }

    fn context(&self, index: usize, level: Option<usize>, key: u64) -> Result<Context> {
        if let Some(given) = self.given.get(index) {
            return Ok(Context::Given(given.clone()));
        }
        let mut random = ChaCha8Rng::seed_from_u64(key);
        let steps = self.settings.min_steps + level.unwrap_or_else(|| random.random_range(0..=self.top_level()));
        Ok(Context::Generated(Story::random(steps, self.settings.largest, Split::Training, &mut random)))
    }

    fn modeller(&self) -> Option<&dyn Modeller> {
        (self.has_given_contexts() && self.settings.verifier == Verifier::Reference).then_some(self)
    }

    fn modelled_context(&self, index: usize, model: &BaseModel) -> Result<Context> {
        let mut given = self.given[index].clone();
        given.answer.get_or_insert_with(|| model.answer.clone());
        Ok(Context::Modelled(given, model.program.clone()))
    }

    fn scaffolder_prompt(&self, context: &Context) -> Vec<Message> {
        self.prompt_for(context, &self.settings)
    }

    fn opening(&self) -> String {
        if self.has_marked_parts() { format!("{}:", prompts::PROBLEM) } else { String::new() }
    }

    fn outsider_prompt(&self, context: &Context) -> Vec<Message> {
        self.prompt_for(context, &Settings { short_prompts: false, ..self.settings.clone() })
    }

    fn validate(&self, context: &Context, text: &str) -> Result<Result<Question<Truth>, Rejection>> {
        Ok(match (context, self.open_truth()) {
            (_, Some(truth)) => self.without_reference(context, text, truth),
            (Context::Generated(story), _) if self.settings.verifier == Verifier::Exact => {
                let posed = |step: Step| Ok(self.exact(step.0.name(), &self.harder(story, step)?));
                step_in(text).and_then(posed).or_else(invalid)
            }
            _ => self.with_reference(context, text)?,
        })
    }

    fn kinds(&self) -> Vec<String> {
        Operation::ALL.map(|operation| operation.name().into()).into()
    }

    fn asking_prompt(&self, context: &Context, ask: &Ask, reader: Reader, key: u64) -> Result<Option<Vec<Message>>> {
        let short_prompts = self.settings.short_prompts && reader == Reader::Policy;
        Ok(self.prompt_for_ask(context, ask, &Settings { short_prompts, ..self.settings.clone() }, key))
    }

    fn mend(&self, context: &Context, text: &str) -> Option<Question<Truth>> {
        match context {
            Context::Generated(story) if self.settings.verifier == Verifier::Exact => {
                self.mend_step(story, step_in(text).ok()?)
            }
            _ => None,
        }
    }

    fn check_restatement(&self, question: &Question<Truth>, reply: &str) -> Result<Result<(), Rejection>> {
        let Truth::Reference { answer, .. } = &question.truth else { bail!("the question has no reference") };
        self.compare_restatement(answer, reply)
    }

    fn respond(&self, question: &Question<Truth>, dialogue: &[Message]) -> Result<Next> {
        dialogue.last().map_or(Ok(Next::Listen), |answer| self.grade(question, &answer.content).map(Next::Done))
    }

    fn vote(&self, question: &Question<Truth>, grades: &mut [Grade]) {
        if let Truth::Vote = question.truth {
            self.count_votes(grades);
        }
    }

    fn ambiguity(&self, question: &Question<Truth>, grades: &[Grade]) -> Option<String> {
        let Truth::Reference { answer, base_answer } = &question.truth else { return None };
        if grading::is_guessed(question.text(), answer, grades) {
            return Some("the attempts pick their answers from its words".into());
        }
        self.objection(answer, base_answer.as_deref(), grades)
    }

    fn bare(&self, context: &Context) -> Result<Option<Question<Truth>>> {
        Ok(match context {
            Context::Generated(story) => Some(self.exact("bare", story)),
            Context::Given(given) | Context::Modelled(given, _) => {
                let truth = given.answer.clone().map(Truth::Label).or(self.open_truth());
                truth.map(|truth| self.question("bare", given.question.clone(), truth))
            }
        })
    }

    fn random_question(&self, context: &Context, key: u64) -> Result<Option<Question<Truth>>> {
        let Context::Generated(story) = context else { return self.bare(context) };
        let mut random = ChaCha8Rng::seed_from_u64(key);
        let draw = |_| {
            let operation = Operation::ALL[random.random_range(0..Operation::ALL.len())];
            let step = Step::random(operation, story.chain.value, self.settings.largest, &mut random)?;
            Some(self.exact(operation.name(), &self.harder(story, step).ok()?))
        };
        (0..20).find_map(draw).map_or_else(|| self.bare(context), |question| Ok(Some(question)))
    }

    fn random_question_of(&self, kind: &str, context: &Context, key: u64) -> Result<Option<Question<Truth>>> {
        let (Context::Generated(story), Some(operation)) = (context, Operation::named(kind)) else { return Ok(None) };
        Ok(self.draw_step(story, operation, key).map(|(_, harder)| self.exact(kind, &harder)))
    }

    fn asking_demonstration(&self, index: usize, key: u64) -> Result<Option<Demonstration>> {
        let (base, step, harder) = self.draw(index, Split::Training, key);
        let prompt = self.prompt_for_operation(&Context::Generated(base), step.0, &self.settings);
        Ok(Some(Demonstration::of_scaffolder(prompt, self.scaffolder_reply(step, &harder))))
    }

    fn demonstrations(&self, index: usize, key: u64) -> Result<Vec<Demonstration>> {
        let (base, step, harder) = self.draw(index, Split::Training, key);
        let prompt = self.scaffolder_prompt(&Context::Generated(base));
        Ok(vec![
            Demonstration::of_learner(self.exact("", &harder).prompt, self.solution(&harder.chain), Vec::new()),
            Demonstration::of_scaffolder(prompt, self.scaffolder_reply(step, &harder)),
        ])
    }

    fn heldout(&self, count: usize) -> Result<Vec<Question<Truth>>> {
        let drawn = (0..count).map(|index| self.draw(index, self.settings.heldout_split, index as u64));
        Ok(drawn.map(|(_, step, harder)| self.exact(step.0.name(), &harder)).collect())
    }

    fn trial(&self, index: usize, key: u64) -> Result<Option<Trial<Self>>> {
        let (base, step, harder) = self.draw(index, Split::Training, key);
        Ok(Some(Trial {
            exact: self.exact(step.0.name(), &harder),
            context: Context::Generated(base),
            reply: self.posing(step, &harder),
            unfinished: self.settings.verifier == Verifier::Reference,
        }))
    }

    fn audit_pair(&self, index: usize, key: u64) -> Result<Option<AuditPair<Context>>> {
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
        Ok(Some(AuditPair { context: Context::Generated(base), matching, mismatched }))
    }
}
