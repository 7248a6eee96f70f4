//! `stretch bench`.

mod command;
mod gpu_memory;
mod report;
mod work;

pub use command::Bench;
