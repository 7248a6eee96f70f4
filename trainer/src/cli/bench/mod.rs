//! `stretch bench`.

mod command;
mod gpu_memory;
mod report;

pub use command::Bench;
