//! The commands, one to a file.

mod bench;
mod chats;
mod doctor;
mod export;
mod generate;
mod model;
mod score;
mod sft;
mod train;

use anyhow::Result;
use clap::Parser;
use std::ffi::OsString;

/// Self-play training for language models
#[derive(Parser)]
#[command(name = "stretch", version, propagate_version = true)]
enum Command {
    /// Train one adapter as both Scaffolder and Learner
    Train(train::Train),
    /// Write a run's adapter for PEFT, or a merged model for transformers
    Export(export::Export),
    /// Print a model's reply to a prompt
    Generate(generate::Generate),
    /// Print the log-probabilities of each chat's last assistant message
    Score(score::Score),
    /// Fine-tune an adapter on each chat's last assistant message
    Sft(sft::Sft),
    /// Time one step of sampling and updating
    Bench(bench::Bench),
    /// Check the device, the memory, Python and the sandbox
    Doctor,
}

pub fn run(arguments: impl IntoIterator<Item = OsString>) -> Result<()> {
    match Command::parse_from(["stretch".into()].into_iter().chain(arguments)) {
        Command::Train(command) => command.run(),
        Command::Export(command) => command.run(),
        Command::Generate(command) => command.run(),
        Command::Score(command) => command.run(),
        Command::Sft(command) => command.run(),
        Command::Bench(command) => command.run(),
        Command::Doctor => doctor::run(),
    }
}
