//! MathDuels: models write problems for each other, and are rated as authors and as solvers. It knows no tensors.
//! Internal: no stability is promised.

mod arithmetic;
mod competition;
mod format;
mod rasch;
mod ratings;
mod record;
mod screen;
mod store;
mod tournament;
mod verification;

pub use arithmetic::Arithmetic;
pub use competition::Competition;
pub use format::Format;
pub use ratings::{Ratings, Scale, Standing, rate};
pub use record::{Attempt, Problem, Status};
pub use store::{FORMAT_VERSION, Store};
pub use tournament::{Call, Calls, Host, Tournament, VERIFIER};
