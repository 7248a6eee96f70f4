//! `stretch rank`.

use crate::{
    duel::{Record, as_csv, as_text},
    exit::checking_input,
    output::Stdout,
};
use anyhow::{Result, ensure};
use std::{io::Write, path::PathBuf};
use stretch_arena::{Ratings, Scale, rate};
use stretch_domains::{
    data::{Renaming, read_outcomes},
    printable,
};

#[derive(clap::Args)]
pub struct Rank {
    /// Rows of solver,author,problem,correct, or a duel's folder
    #[arg(value_name = "FILE.csv|DIR")]
    source: PathBuf,
    /// Of the normal prior on every ability and difficulty, in logits [default: 3, or the duel's]
    #[arg(long, value_name = "SD", allow_negative_numbers = true)]
    prior_sd: Option<f64>,
    /// The player whose solve rating is 1500 [default: the mean, or the duel's]
    #[arg(long, value_name = "NAME")]
    anchor: Option<String>,
    /// The column that holds a field, such as solver=model; may be repeated
    #[arg(long, value_name = "FIELD=COLUMN")]
    field: Vec<Renaming>,
    /// Print one JSON object, which has each problem's difficulty too
    #[arg(long)]
    json: bool,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

impl Rank {
    fn rate(&self) -> Result<Ratings> {
        let over = |scale: &Scale| Scale {
            prior_sd: self.prior_sd.unwrap_or(scale.prior_sd),
            anchor: self.anchor.clone().or(scale.anchor.clone()),
        };
        if self.source.is_dir() {
            let record = Record::read(&self.source)?;
            return record.rate(&over(&record.scale));
        }
        let ratings = rate(&read_outcomes(&self.source, &self.field)?, &[], &over(&Scale::default()))?;
        ensure!(!ratings.problems.is_empty(), "{} has no scored attempt at another's problem", self.source.display());
        Ok(ratings)
    }

    pub fn run(&self) -> Result<()> {
        let ratings = checking_input(|| self.rate())?;
        if self.json || self.csv {
            ratings.notes.iter().for_each(|note| log::warn!("warning: {}", printable(note)));
        }
        let text = match (self.json, self.csv) {
            (true, _) => serde_json::to_string_pretty(&ratings)? + "\n",
            (_, true) => as_csv(&ratings)?,
            _ => as_text(&ratings),
        };
        Ok(write!(Stdout, "{text}")?)
    }
}
