//! Sweeps: arms x seeds, each an ordinary run in a folder of its own.

mod file;
mod folder;
mod results;
mod workers;

pub use file::{Choices, read_arms};
pub use folder::{SweepFolder, run_name};
pub use results::{is_sweep, write_report};
pub use workers::{devices, work};
