//! `stretch duel`: the same command starts a duel, resumes it and adds players to it.

use crate::{
    duel::{DuelFile, DuelFolder, Players, Record, as_text},
    exit::{checking_input, defer_interrupts},
    output::Stdout,
    report,
};
use anyhow::{Context, Result};
use std::{io::Write, path::PathBuf};
use stretch_arena::{Calls, FORMAT_VERSION, Status, Tournament};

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
    let (left, mut out, mut total) = (tournament.calls_left()?, Stdout, 0);
    for (name, calls) in file.players.iter().filter_map(|player| left.get_key_value(&*player.name)) {
        let Calls { authoring, solving, verifying } = calls;
        writeln!(out, "{name}: {authoring} authoring, {solving} solving, {verifying} verifying")?;
        total += authoring + solving + verifying;
    }
    Ok(writeln!(out, "At most {total} calls. An excluded problem is not solved, and only disputes are verified.")?)
}

impl Duel {
    pub fn run(&self) -> Result<()> {
        let (file, folder) = checking_input(|| {
            let file = DuelFile::read(&self.file, DuelFolder::kind_of_problems(&self.out)?)?;
            (!self.dry_run).then(|| Players::check_keys(&file)).transpose()?;
            DuelFolder::open(&self.out, &file, self.dry_run).map(|folder| (file, folder))
        })?;
        let tournament = Tournament {
            players: &folder.roster,
            problems_per_author: file.problems_per_author,
            seed: file.seed,
            format: &*file.format(),
            store: &folder.store,
        };
        if self.dry_run {
            return print_calls(&file, &tournament);
        }
        let players = Players::open(&file, &folder.path.join("ledgers"))?;
        defer_interrupts()?;
        let problems = tournament.play(&players).context("the duel stopped; the same command goes on with it")?;
        if players.failed_calls() > 0 {
            log::warn!(
                "warning: {} calls failed, and are missing data; the same command repeats them",
                players.failed_calls()
            );
        }
        let [valid, overruled, excluded, missing] =
            [Status::Valid, Status::Overruled, Status::Excluded, Status::Missing]
                .map(|status| problems.iter().filter(|problem| problem.status == status).count());
        let (scale, usage) = (file.scale.clone(), players.usage());
        let record = Record { format_version: FORMAT_VERSION, players: folder.roster.clone(), scale, usage, problems };
        let (table, page) = (as_text(&record.write(&folder.path)?), folder.path.join(report::FILE));
        let counts = format!("{valid} valid, {overruled} overruled, {excluded} excluded, {missing} missing");
        Ok(writeln!(Stdout, "{table}\nProblems: {counts}\nReport: {}", page.display())?)
    }
}
