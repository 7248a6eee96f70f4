//! `stretch rank`.

use super::columns::ColumnArgs;
use crate::{
    duel::{Record, as_csv, as_text},
    support::{exit::checking_input, output::Stdout},
};
use anyhow::{Result, ensure};
use std::{io::Write, path::PathBuf};
use stretch_arena::{Ratings, Scale, rate};
use stretch_domains::{data::read_outcomes, printable};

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
    #[command(flatten)]
    columns: ColumnArgs,
    /// Print one JSON object, which has each problem's difficulty too
    #[arg(long)]
    json: bool,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

impl Rank {
    pub fn run(&self) -> Result<()> {
        let ratings = checking_input(|| self.rate())?;
        // The text has the notes in it.
        if self.json || self.csv {
            for note in &ratings.notes {
                log::warn!("warning: {}", printable(note));
            }
        }
        let text = if self.json {
            serde_json::to_string_pretty(&ratings)? + "\n"
        } else if self.csv {
            as_csv(&ratings)?
        } else {
            as_text(&ratings)
        };
        Ok(write!(Stdout, "{text}")?)
    }

    fn rate(&self) -> Result<Ratings> {
        if self.source.is_dir() {
            let record = Record::read(&self.source)?;
            return record.rate(&self.scale_over(&record.scale));
        }
        let outcomes = read_outcomes(&self.source, &self.columns.renamings())?;
        let ratings = rate(&outcomes, &[], &self.scale_over(&Scale::default()))?;
        ensure!(!ratings.problems.is_empty(), "{} has no scored attempt at another's problem", self.source.display());
        Ok(ratings)
    }

    /// The flags, and `default` for those that are not given.
    fn scale_over(&self, default: &Scale) -> Scale {
        Scale {
            prior_sd: self.prior_sd.unwrap_or(default.prior_sd),
            anchor: self.anchor.clone().or(default.anchor.clone()),
        }
    }
}
