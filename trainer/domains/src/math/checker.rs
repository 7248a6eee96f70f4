//! Reads and compares final answers with Math-Verify, in the sandbox. Whole numbers need no Python.

use crate::{
    Rejection,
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
    prelude: include_str!("checker.py"),
};
/// Of a reply, the end that is searched for its answer.
const READ_CHARS: usize = 8000;
pub const MAX_ANSWER_CHARS: usize = 1000;

patterns! {
    WHOLE = r"^(0|-?[1-9][0-9]*)$";
    NUMBER = r"-?[0-9]+(,[0-9]{3})*(\.[0-9]+)?";
}

pub fn last_chars(text: &str, count: usize) -> &str {
    &text[text.char_indices().rev().nth(count).map_or(0, |(before, c)| before + c.len_utf8())..]
}

/// What the last `\boxed{}` holds, if it is closed.
pub fn last_box(text: &str) -> Option<&str> {
    let inside = text.rsplit_once("\\boxed")?.1.trim_start().strip_prefix('{')?;
    let (mut depth, mut escaped) = (1, false);
    let closes = |c: char| {
        depth += if escaped { 0 } else { i32::from(c == '{') - i32::from(c == '}') };
        escaped = c == '\\' && !escaped;
        depth == 0
    };
    inside.find(closes).map(|end| inside[..end].trim())
}

/// The last number in the last box, or in the text if it has none.
pub fn last_number(text: &str) -> Option<f64> {
    NUMBER.find_iter(last_box(text).unwrap_or(text)).last()?.as_str().replace(',', "").parse().ok()
}

pub struct Checker(Sandbox);

impl Checker {
    pub fn new(settings: sandbox::Settings) -> Self {
        Self(Sandbox::with(settings, ENVIRONMENT))
    }

    pub fn prepare(&self) -> Result<()> {
        self.0.check()
    }

    /// As LaTeX. A reply that cannot be read in time gives its last box or line as it stands.
    pub fn final_answer(&self, reply: &str) -> Result<Option<String>> {
        let (reply, boxes) = (last_chars(reply.trim(), READ_CHARS), reply.matches("\\boxed").count());
        if let Some(whole) = last_box(reply).or(Some(reply)).filter(|answer| boxes <= 1 && WHOLE.is_match(answer)) {
            return Ok(Some(whole.into()));
        }
        let answer = match self.0.evaluate(&format!("final_answer({})", json!(reply)))? {
            Ok(found) => found.as_str().map(String::from),
            Err(_) => last_box(reply).or(reply.lines().last()).map(String::from),
        };
        Ok(answer.filter(|answer| !answer.trim().is_empty() && answer.chars().count() <= MAX_ANSWER_CHARS))
    }

    /// A label may be bare LaTeX, or be set off as mathematics.
    pub fn label(&self, label: &str) -> Result<String> {
        let is_marked = label.replace("\\$", "").matches('$').count() > 1 || label.starts_with("\\(");
        Ok(if is_marked { self.final_answer(label)? } else { None }.unwrap_or_else(|| label.into()))
    }

    /// `None` if that could not be decided within the sandbox's limits.
    pub fn same(&self, truth: &str, answer: &str) -> Result<Option<bool>> {
        if WHOLE.is_match(truth) && WHOLE.is_match(answer) {
            return Ok(Some(truth == answer));
        }
        let decided = self.0.evaluate(&format!("same_answer({}, {})", json!(truth), json!(answer)))?;
        Ok(decided.ok().and_then(|same| same.as_bool()).or((truth == answer).then_some(true)))
    }

    /// What a model-written program leaves in its variable `answer`.
    pub(super) fn answer_of(&self, program: &str) -> Result<Result<String, Rejection>> {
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

/// Whether a problem's text says outright what its answer is.
pub fn states_answer(problem: &str, answer: &str) -> bool {
    let plain = |text: &str| {
        let text = ["\\(", "\\)", "\\[", "\\]"].iter().fold(text.to_lowercase(), |text, mark| text.replace(mark, ""));
        text.replace(|c: char| c.is_whitespace() || "$*".contains(c), "")
    };
    let (problem, answer) = (plain(problem), plain(answer));
    let cues =
        ["answeris", "answer:", "answer=", "answerequals", "answershouldbe", "answerwillbe", "hint:itis", "\\boxed{"];
    let is_all_of_it = |rest: &str| {
        let rest = rest.strip_prefix(['.', ',']).unwrap_or(rest);
        !rest.starts_with(|c: char| c.is_ascii_digit() || "/^\\+-".contains(c))
    };
    let follows =
        |cue: &&str| problem.split(cue).skip(1).any(|rest| rest.strip_prefix(&answer).is_some_and(is_all_of_it));
    !answer.is_empty() && cues.iter().any(follows)
}
