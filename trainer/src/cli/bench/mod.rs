//! `stretch bench`.

mod command;
mod gpu_memory;
mod random_task;
mod report;

pub use command::Bench;
