//! Tasks as text: prompts, the validity of questions, and grades. It knows nothing of tensors.
//! Internal: no stability is promised.

mod audit;
mod domain;
pub mod or;
mod records;
pub mod sandbox;

pub use audit::audit;
pub use domain::{Chat, Demonstration, Domain, Grade, Message, Question, Rejection};
pub use records::{read_records, read_text};
