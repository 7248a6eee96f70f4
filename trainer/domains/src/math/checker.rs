//! Compares final answers with Math-Verify, in the sandbox. Whole numbers need no Python.

use super::reply::{answer_part, is_stump, last_chars, marked_answer, without_copy};
use crate::{
    Checked, Grade, Message, Rejection,
    sandbox::{self, Ending, Environment, NUMPY, PULP, Sandbox},
};
use anyhow::Result;
use serde_json::json;

pub const MATH_VERIFY_VERSION: &str = "0.9.0";
const ENVIRONMENT: Environment = Environment {
    packages: &[
        ("math-verify", MATH_VERIFY_VERSION),
        ("latex2sympy2_extended", "1.11.0"),
        ("antlr4-python3-runtime", "4.13.2"),
        ("sympy", "1.14.0"),
        ("mpmath", "1.3.0"),
        PULP,
        NUMPY,
    ],
    prelude: concat!(include_str!("notation.py"), include_str!("checker.py")),
};
/// Of a reply with no box, the end that is searched for its answer.
const READ_CHARS: usize = 8000;
pub const MAX_ANSWER_CHARS: usize = 1000;

patterns! {
    WHOLE = r"^(0|-?[1-9][0-9]*)$";
}

#[derive(Clone)]
pub struct Checker(Sandbox);

impl Checker {
    pub fn new(settings: sandbox::Settings) -> Self {
        Self(Sandbox::with(settings, ENVIRONMENT))
    }

    pub fn prepare(&self) -> Result<()> {
        self.0.check()
    }

    /// Without a `truth`, a reply that has an answer is left unscored.
    pub fn grade(&self, question: &str, reply: &Message, truth: Option<&str>) -> Result<Grade> {
        let Some(answer) = self.answer_to(question, reply)? else { return Ok(Grade::no_answer()) };
        let grade = match truth {
            None => Grade::new(None, "there is no label"),
            Some(truth) => match self.is_right(question, truth, &answer)? {
                Some(true) => Grade::new(Some(1.0), "correct"),
                Some(false) => Grade::new(Some(0.0), format!("its answer is {answer}, not {truth}")),
                None => Grade::new(None, "the truth could not be compared in time; sandbox.cpu_seconds gives it more"),
            },
        };
        Ok(Grade { answer: Some(answer), ..grade })
    }

    /// The answer is given as LaTeX. What the reply copies from `question` is none.
    pub fn answer_to(&self, question: &str, reply: &Message) -> Result<Option<String>> {
        if is_stump(reply) {
            return Ok(None);
        }
        let own_words = without_copy(&reply.content, question);
        let text = answer_part(&own_words);
        let answer = match marked_answer(text) {
            Some(marked) => Some(marked),
            None => self.answer_in_prose(last_chars(question, READ_CHARS), last_chars(text, READ_CHARS))?,
        };
        Ok(answer.filter(|answer| (1..=MAX_ANSWER_CHARS).contains(&answer.trim().chars().count())))
    }

    /// One that cannot be read in time gives its last line as it stands.
    fn answer_in_prose(&self, question: &str, reply: &str) -> Result<Option<String>> {
        if WHOLE.is_match(reply) {
            return Ok(Some(reply.into()));
        }
        Ok(match self.0.evaluate(&format!("final_answer({}, {})", json!(reply), json!(question)))? {
            Ok(found) => found.as_str().map(String::from),
            Err(_) => reply.lines().last().map(String::from),
        })
    }

    pub fn same(&self, truth: &str, answer: &str) -> Result<Option<bool>> {
        self.is_right("", truth, answer)
    }

    /// An answer that exhausts the checker is wrong. `None` if the truth does that by itself, or the machine failed.
    fn is_right(&self, question: &str, truth: &str, answer: &str) -> Result<Option<bool>> {
        if WHOLE.is_match(truth) && WHOLE.is_match(answer) {
            return Ok(Some(truth == answer));
        }
        let truth = json!(truth);
        let question = json!(last_chars(question, READ_CHARS));
        let compare = |answer: &str| self.0.evaluate(&format!("same_answer({truth}, {}, {question})", json!(answer)));
        Ok(match compare(answer)? {
            Ok(same) => same.as_bool(),
            Err(Ending::Failed(_)) => compare("1.5")?.is_ok().then_some(false),
            Err(_) => None,
        })
    }

    /// What a model-written program leaves in its variable `answer`.
    pub(super) fn answer_of(&self, program: &str) -> Result<Checked<String>> {
        Ok(match self.0.evaluate(&format!("answer_of({})", json!(program)))? {
            Ok(answer) => {
                let usable = answer.as_str().filter(|answer| (1..=MAX_ANSWER_CHARS).contains(&answer.trim().len()));
                usable.map(String::from).ok_or_else(|| Rejection::Invalid("its answer is empty or too long".into()))
            }
            Err(Ending::Failed(why)) => Err(Rejection::Invalid(why)),
            Err(_) => Err(Rejection::Unscored("its program could not be run".into())),
        })
    }
}
