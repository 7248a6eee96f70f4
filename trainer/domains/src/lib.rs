//! Tasks as text: prompts, the validity of questions, and grades. It knows nothing of tensors.
//! Internal: no stability is promised.

pub mod data;
mod domain;
pub mod endpoint;
mod journal;
mod judge;
pub mod or;
pub mod sandbox;

pub use domain::{Chat, Demonstration, Domain, Grade, Message, Question, Rejection, Reply};
pub use journal::Journal;
pub use judge::{audit, settle};
