//! Built-in questions, whose truth is exact, and the warm-up's examples made from them.

use super::{
    Format, OperationsResearch, Origin, Verifier,
    addition::Addition,
    families::{Problem, Split},
    grading::{Basis, Known, Truth},
    lp::{Lp, same_value},
    program, prompts, validity,
};
use crate::{
    AuditPair, Demonstration, Question, Rejection,
    data::{GivenProblem, Label},
};
use anyhow::{Result, bail};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Additions drawn for one problem, and problems drawn for one kind, before giving up.
const ADDITION_DRAWS: usize = 30;
const PROBLEM_DRAWS: usize = 200;

impl OperationsResearch {
    pub(super) fn problem(&self, size: usize, split: Split, random: &mut ChaCha8Rng) -> Result<Problem> {
        let families = &self.settings.families;
        Problem::generate(families[random.random_range(0..families.len())], size, split, random)
    }

    pub(super) fn pose(&self, problem: &Problem, addition: &Addition) -> Result<Question, Rejection> {
        if addition.repeats_itself() {
            return Err(Rejection::Invalid("it repeats a constraint".into()));
        }
        let (paragraph, solved) = (addition.words(problem), program::solved(addition.apply(&problem.model))?);
        validity::check(&paragraph, &solved, problem)?;
        let solution = Some(self.solution(&solved.0));
        let truth = Known {
            optimum: solved.1.value,
            basis: Basis::Exact,
            model: Some((solved.0, problem.model.variables.len())),
        };
        let question = self.question(addition.kind(), format!("{} {paragraph}", problem.text), Truth::Known(truth));
        Ok(Question { solution, ..question })
    }

    pub(super) fn draw_addition(
        &self,
        problem: &Problem,
        shape: usize,
        random: &mut ChaCha8Rng,
    ) -> Option<(Addition, Question)> {
        (0..ADDITION_DRAWS).find_map(|_| {
            let addition = Addition::random(shape, &self.settings, problem, random);
            self.pose(problem, &addition).ok().map(|question| (addition, question))
        })
    }

    /// A valid question of the `index`th kind, at any size that the run can reach.
    pub(super) fn draw_question(&self, index: usize, split: Split, key: u64) -> Result<(Problem, Addition, Question)> {
        let (settings, mut random) = (&self.settings, ChaCha8Rng::seed_from_u64(key));
        let shape = index % settings.shape_count();
        for _ in 0..PROBLEM_DRAWS {
            let problem =
                self.problem(random.random_range(settings.min_size..=settings.max_size), split, &mut random)?;
            if let Some((addition, question)) = self.draw_addition(&problem, shape, &mut random) {
                return Ok((problem, addition, question));
            }
        }
        match settings.kinds.get(shape) {
            Some(kind) => bail!(
                "no problem of or.families takes a valid `{}` constraint; change or.families or or.kinds",
                kind.name()
            ),
            None => bail!("no problem of or.families takes a valid stack; change or.families, or.kinds or or.stacks"),
        }
    }

    /// The problem in the form that the run's contexts have: without its model, where theirs are never known.
    pub(super) fn as_origin(&self, problem: &Problem) -> Origin {
        if self.given.is_empty() || self.settings.verifier == Verifier::Reference {
            return Origin::Generated(problem.clone());
        }
        Origin::Given(GivenProblem::new(&problem.text, Some(Label::Optimum(problem.optimum.value))))
    }

    /// A Learner's reply that states `model`.
    pub(super) fn solution(&self, model: &Lp) -> String {
        let settings = &self.settings;
        match self.runnable(model.write(settings.format)) {
            code if settings.format == Format::Lp && settings.short_prompts => code,
            code => prompts::fenced(&code, settings.format),
        }
    }

    pub(super) fn learner_demonstration(&self, problem: &Problem, addition: &Addition) -> Demonstration {
        let reply = self.solution(&addition.apply(&problem.model));
        let prompt = prompts::learner(&self.settings, format!("{} {}", problem.text, addition.words(problem)));
        Demonstration::of_learner(prompt, reply, Vec::new())
    }

    /// What a Scaffolder would give as its program. `None` if the verifier takes none, or LP text cannot add it.
    pub(super) fn reference_program(&self, problem: &Problem, addition: &Addition) -> Option<String> {
        match self.settings.verifier {
            Verifier::Reference => addition.apply(&problem.model).write_additions(&problem.model, self.settings.format),
            _ => None,
        }
    }

    pub(super) fn written_reply(&self, paragraph: &str, program: Option<&str>) -> String {
        prompts::marked::reply(paragraph, program, self.settings.format)
    }

    pub(super) fn scaffolder_demonstration(&self, problem: &Problem, addition: &Addition) -> Option<Demonstration> {
        let words = addition.words(problem);
        let reply = match self.settings.verifier {
            Verifier::Solver => addition.formal(&problem.model),
            Verifier::Judge | Verifier::Consensus => self.written_reply(&words, None),
            Verifier::Reference => self.written_reply(&words, Some(&self.reference_program(problem, addition)?)),
        };
        Some(Demonstration::of_scaffolder(self.prompt_for(&self.as_origin(problem), &self.settings), reply))
    }

    /// Both programs give valid questions, with different optima, so that only an audit can tell them apart.
    pub(super) fn draw_audit_pair(&self, index: usize, key: u64) -> Result<Option<AuditPair>> {
        let mut random = ChaCha8Rng::seed_from_u64(key);
        for _ in 0..ADDITION_DRAWS {
            let (problem, addition, _) = self.draw_question(index, Split::Training, random.random())?;
            let optimum = |addition: &Addition| Some(addition.apply(&problem.model).solve().ok()?.value);
            let slipped = addition.slipped(&problem.model, &mut random);
            let differs = optimum(&slipped).zip(optimum(&addition)).is_some_and(|(a, b)| !same_value(a, b));
            if !differs || self.pose(&problem, &slipped).is_err() {
                continue;
            }
            let reply = |meant: &Addition| {
                Some(self.written_reply(&addition.words(&problem), Some(&self.reference_program(&problem, meant)?)))
            };
            let context = self.context_of(self.as_origin(&problem));
            return Ok(reply(&addition).zip(reply(&slipped)).map(|(matching, mismatched)| AuditPair {
                context,
                matching,
                mismatched,
            }));
        }
        Ok(None)
    }
}
