//! The commands, one to a file.

mod bench;
mod chats;
mod data;
mod doctor;
mod duel;
mod eval;
mod export;
mod generate;
mod model;
mod probe;
mod rank;
mod report;
mod score;
mod settings;
mod sft;
mod sweep;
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
    /// Learn in minutes whether a run can work, and what it would cost
    Probe(probe::Probe),
    /// Run ablations x seeds x a grid of settings, and compare them
    Sweep(sweep::Sweep),
    /// Write report.html for a run, a sweep or a duel
    Report(report::Report),
    /// Write a run's adapter for PEFT, or a merged model for transformers
    Export(export::Export),
    /// Print a model's reply to a prompt
    Generate(generate::Generate),
    /// Print the log-probabilities of each chat's last assistant message
    Score(score::Score),
    /// Fine-tune an adapter on each chat's last assistant message
    Sft(sft::Sft),
    /// Print a data set's records as they are read, or list the sets that have names
    Data(data::Data),
    /// Score a model, an endpoint or a file of responses on a data set
    Eval(eval::Eval),
    /// Play a MathDuels tournament: models write problems for each other
    Duel(duel::Duel),
    /// Rate players as solvers and authors, from a duel or a CSV file
    Rank(rank::Rank),
    /// Time one step of sampling and updating
    Bench(bench::Bench),
    /// Check the device, the memory, Python, the sandbox and endpoints
    Doctor(doctor::Doctor),
}

pub fn run(arguments: impl IntoIterator<Item = OsString>) -> Result<()> {
    match Command::parse_from(["stretch".into()].into_iter().chain(arguments)) {
        Command::Train(command) => command.run(),
        Command::Probe(command) => command.run(),
        Command::Sweep(command) => command.run(),
        Command::Report(command) => command.run(),
        Command::Export(command) => command.run(),
        Command::Generate(command) => command.run(),
        Command::Score(command) => command.run(),
        Command::Sft(command) => command.run(),
        Command::Bench(command) => command.run(),
        Command::Data(command) => command.run(),
        Command::Eval(command) => command.run(),
        Command::Duel(command) => command.run(),
        Command::Rank(command) => command.run(),
        Command::Doctor(command) => command.run(),
    }
}
