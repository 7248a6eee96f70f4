//! Tasks as text: prompts, the validity of questions, and grades. It knows nothing of tensors.
//! Internal: no stability is promised.

/// Declares regular expressions, each compiled when it is first used.
macro_rules! patterns {
    ($($(#[$note:meta])* $visibility:vis $name:ident = $pattern:literal;)*) => {$(
        $(#[$note])*
        $visibility static $name: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($pattern).expect("a fixed pattern"));
    )*};
}

mod audit;
pub mod base_model;
mod context;
pub mod custom;
pub mod data;
mod domain;
#[cfg(test)]
mod earnings;
pub mod endpoint;
mod episode;
mod grade;
mod journal;
mod judge;
pub mod math;
mod message;
pub mod negotiation;
pub mod or;
mod parts;
#[cfg(any(test, feature = "fuzz"))]
pub mod properties;
mod question;
pub mod sandbox;
mod tool_calls;

pub use audit::{Audit, AuditBy, Restatement, audit};
pub use context::{Answer, Ask, Context, PastQuestion, Reader};
pub use domain::{AuditPair, Demonstration, Domain, Problems, Split, Trial};
pub use episode::{Episode, consult};
pub use grade::{Checked, Grade, Referral, Rejection, score_of_a_failure};
pub use journal::Journal;
pub use judge::{quoted, settle};
pub use message::{Chat, Message, Prompt, Reply, Role, without_thinking};
pub use question::{Environment, Next, Question, StepsDone, Waiting};

/// A model's text must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}")
}
