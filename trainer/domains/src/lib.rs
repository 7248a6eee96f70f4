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

mod ask;
mod audit;
pub mod base_model;
pub mod custom;
pub mod data;
mod domain;
#[cfg(test)]
mod earnings;
pub mod endpoint;
mod episode;
mod journal;
mod judge;
pub mod math;
pub mod negotiation;
pub mod or;
mod parts;
#[cfg(any(test, feature = "fuzz"))]
pub mod properties;
pub mod sandbox;
mod thinking;

pub use ask::{Ask, Reader};
pub use audit::{Audit, AuditBy, audit};
pub use domain::{
    AuditPair, Chat, Demonstration, Domain, Grade, Message, Next, Question, Referral, Rejection, Reply, Split,
    StepsDone, Trial,
};
pub use episode::{Episode, Playing, consult};
pub use journal::Journal;
pub use judge::{quoted, settle};
pub use thinking::{for_grading, without_thinking};

/// A model's text must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}")
}
