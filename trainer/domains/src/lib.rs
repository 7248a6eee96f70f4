//! Tasks as text: prompts, the validity of questions, and grades. It knows nothing of tensors.
//! Internal: no stability is promised.

pub mod data;
mod domain;
pub mod endpoint;
mod episode;
mod journal;
mod judge;
pub mod negotiation;
pub mod or;
pub mod sandbox;

pub use domain::{Chat, Demonstration, Domain, Grade, Message, Next, Question, Referral, Rejection, Reply};
pub use episode::{Episode, consult};
pub use journal::Journal;
pub use judge::{audit, settle};
