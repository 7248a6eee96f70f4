//! Whether a run can work, and what it would cost, from a few of its real steps.

mod agreement;
mod auditor;
mod findings;
mod measure;
mod projection;

pub use measure::{Effort, probe};
