//! Tasks as text: prompts, the validity of questions, and grades. It knows nothing of tensors.
//! Internal: no stability is promised.

/// Declares regular expressions, each compiled when it is first used.
macro_rules! patterns {
    ($($(#[$note:meta])* $name:ident = $pattern:literal;)*) => {$(
        $(#[$note])*
        static $name: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($pattern).expect("a fixed pattern"));
    )*};
}

pub mod custom;
pub mod data;
mod domain;
pub mod endpoint;
mod episode;
mod journal;
mod judge;
pub mod math;
pub mod negotiation;
pub mod or;
#[cfg(any(test, feature = "fuzz"))]
pub mod properties;
pub mod sandbox;

pub use domain::{
    Chat, Demonstration, Domain, Grade, Message, Next, Question, Referral, Rejection, Reply, Split, Trial,
};
pub use episode::{Episode, consult};
pub use journal::Journal;
pub use judge::{audit, quoted, settle};

/// A model's text must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}")
}
