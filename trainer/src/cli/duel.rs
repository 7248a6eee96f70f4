//! `stretch duel`: the same command starts a duel, resumes it and adds players to it.

use crate::{
    duel::{DuelFile, DuelFolder, Mode, Players, Record, as_text},
    report,
    support::{exit::checking_input, output::Stdout, signals::defer_interrupts},
};
use anyhow::{Context, Result};
use std::{io::Write, path::PathBuf};
use stretch_arena::{Calls, FORMAT_VERSION, Problem, Status, Tournament};

#[derive(clap::Args)]
pub struct Duel {
    /// TOML with `problems_per_author`, a [verifier] and [[players]]
    file: PathBuf,
    /// The duel's folder; no call that it holds is made again
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Count the calls that are still to be made, and make none
    #[arg(long)]
    dry_run: bool,
}

fn print_calls(file: &DuelFile, tournament: &Tournament) -> Result<()> {
    let calls_left = tournament.calls_left()?;
    let mut total = 0;
    for player in &file.players {
        let name = player.name.as_str();
        let Some(Calls { authoring, solving, verifying }) = calls_left.get(name) else { continue };
        writeln!(Stdout, "{name}: {authoring} authoring, {solving} solving, {verifying} verifying")?;
        total += authoring + solving + verifying;
    }
    writeln!(Stdout, "At most {total} calls. An excluded problem is not solved, and only disputes are verified.")?;
    Ok(())
}

fn status_counts(problems: &[Problem]) -> String {
    let count = |status: Status| problems.iter().filter(|problem| problem.status == status).count();
    let valid = count(Status::Valid);
    let overruled = count(Status::Overruled);
    let excluded = count(Status::Excluded);
    let missing = count(Status::Missing);
    format!("{valid} valid, {overruled} overruled, {excluded} excluded, {missing} missing")
}

fn play(file: &DuelFile, folder: &DuelFolder, tournament: &Tournament) -> Result<()> {
    let players = Players::open(file, &folder.path.join("ledgers"))?;
    defer_interrupts()?;
    let problems = tournament.play(&players).context("the duel stopped; the same command goes on with it")?;
    let failed = players.failed_calls();
    if failed > 0 {
        log::warn!("warning: {failed} calls failed, and are missing data; the same command repeats them");
    }
    let record = Record {
        format_version: FORMAT_VERSION,
        players: folder.roster.clone(),
        scale: file.scale.clone(),
        usage: players.usage(),
        problems,
    };
    let ratings = record.write(&folder.path)?;
    let table = as_text(&ratings);
    let counts = status_counts(&record.problems);
    let page = folder.path.join(report::FILE);
    writeln!(Stdout, "{table}\nProblems: {counts}\nReport: {}", page.display())?;
    Ok(())
}

impl Duel {
    fn read_file(&self, mode: Mode) -> Result<DuelFile> {
        let begun = DuelFolder::kind_of_problems(&self.out)?;
        let file = DuelFile::read(&self.file, begun)?;
        if mode == Mode::Play {
            Players::check_keys(&file)?;
        }
        Ok(file)
    }

    pub fn run(&self) -> Result<()> {
        let mode = if self.dry_run { Mode::DryRun } else { Mode::Play };
        let file = checking_input(|| self.read_file(mode))?;
        let folder = checking_input(|| DuelFolder::open(&self.out, &file, mode))?;
        let format = file.format();
        let tournament = Tournament {
            players: &folder.roster,
            problems_per_author: file.problems_per_author,
            seed: file.seed,
            format: &*format,
            store: &folder.store,
        };
        match mode {
            Mode::DryRun => print_calls(&file, &tournament),
            Mode::Play => play(&file, &folder, &tournament),
        }
    }
}
