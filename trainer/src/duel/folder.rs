//! A duel's folder: who has played in it, and what came of it.

use super::{
    file::{DuelFile, Problems},
    leaderboard::{as_csv, cell},
    page,
};
use crate::files;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::{
    fs::File,
    path::{Path, PathBuf},
};
use stretch_arena::{FORMAT_VERSION, Problem, Ratings, Scale, Store, VERIFIER, rate};
use stretch_domains::data::{DUEL_PROBLEMS, Outcome};

const MANIFEST: &str = "duel.json";
const CALLS: &str = "calls.jsonl";
const RECORD: &str = "record.json";

#[derive(Serialize, Deserialize)]
struct Entrant {
    name: String,
    model: Value,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    format_version: u32,
    problems: Problems,
    seed: u64,
    /// In the order in which they joined, with the verifier.
    players: Vec<Entrant>,
}

pub fn is_duel(path: &Path) -> bool {
    path.join(MANIFEST).is_file()
}

pub struct DuelFolder {
    pub path: PathBuf,
    pub store: Store,
    /// Those of the file, in the order in which they joined.
    pub roster: Vec<String>,
    _lock: Option<File>,
}

impl DuelFolder {
    pub fn kind_of_problems(path: &Path) -> Result<Option<Problems>> {
        Ok(files::read_versioned::<Manifest>(&path.join(MANIFEST), FORMAT_VERSION)?.map(|manifest| manifest.problems))
    }

    /// A dry run makes no folder, and enters nobody.
    pub fn open(path: &Path, file: &DuelFile, dry_run: bool) -> Result<Self> {
        let is_foreign = |name: &&str| !is_duel(path) && path.join(name).exists();
        if let Some(name) =
            ["config.toml", crate::report::FILE, CALLS, RECORD, DUEL_PROBLEMS].into_iter().find(is_foreign)
        {
            anyhow::bail!("{} is no duel, and already holds a {name}; choose another --out", path.display());
        }
        let lock = (!dry_run || is_duel(path)).then(|| files::lock_folder(path)).transpose()?;
        let store = if is_duel(path) { Store::open(&path.join(CALLS))? } else { Store::default() };
        let fresh =
            Manifest { format_version: FORMAT_VERSION, problems: file.problems, seed: file.seed, players: vec![] };
        let mut manifest = files::read_versioned(&path.join(MANIFEST), FORMAT_VERSION)?.unwrap_or(fresh);
        ensure!(
            (manifest.problems, manifest.seed) == (file.problems, file.seed),
            "{} holds a duel with problems = {} and seed = {}; choose another --out",
            path.display(),
            json!(manifest.problems),
            manifest.seed
        );
        for player in &file.players {
            let (name, model) = (player.name.clone(), player.identity(file.problems)?);
            match manifest.players.iter_mut().find(|entrant| entrant.name == name) {
                // Until it has replied, a setting that was wrong can still be put right.
                Some(entrant) if entrant.model == model || !store.has_calls_of(&name) => entrant.model = model,
                Some(entrant) => anyhow::bail!(
                    "`{name}` has played in {} as {}, and is now {model}; use a new name, or another --out",
                    path.display(),
                    entrant.model
                ),
                None => manifest.players.push(Entrant { name, model }),
            }
        }
        let plays = |name: &String| name != VERIFIER && file.players.iter().any(|player| player.name == *name);
        let roster = manifest.players.iter().map(|entrant| entrant.name.clone()).filter(plays).collect();
        if dry_run {
            return Ok(Self { path: path.into(), store, roster, _lock: lock });
        }
        files::replace_json(&path.join(MANIFEST), &manifest)?;
        Ok(Self { path: path.into(), store: Store::open(&path.join(CALLS))?, roster, _lock: lock })
    }
}

/// record.json: all that ratings and the page are made from.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub format_version: u32,
    pub players: Vec<String>,
    pub scale: Scale,
    /// Of each endpoint.
    pub usage: Value,
    pub problems: Vec<Problem>,
}

impl Record {
    pub fn read(folder: &Path) -> Result<Self> {
        files::read_versioned(&folder.join(RECORD), FORMAT_VERSION)?
            .with_context(|| format!("{} holds no finished duel; `stretch duel` goes on with one", folder.display()))
    }

    fn outcomes(&self) -> Vec<Outcome> {
        self.problems.iter().flat_map(Problem::outcomes).collect()
    }

    pub fn rate(&self, scale: &Scale) -> Result<Ratings> {
        rate(&self.outcomes(), &self.players, scale)
    }

    fn write_attempts(&self, file: &mut dyn std::io::Write) -> Result<()> {
        let mut csv = csv::Writer::from_writer(file);
        csv.write_record(["solver", "author", "problem", "correct", "overruled"])?;
        for Outcome { solver, author, problem, correct, overruled } in self.outcomes() {
            csv.serialize((cell(&solver), cell(&author), problem, correct.map(u8::from), u8::from(overruled)))?;
        }
        Ok(csv.flush()?)
    }

    /// Writes itself, and every file that is made from it.
    pub fn write(&self, folder: &Path) -> Result<Ratings> {
        files::replace_json(&folder.join(RECORD), self)?;
        files::replace_with(&folder.join("attempts.csv"), |file| self.write_attempts(file))?;
        let answered = self.problems.iter().filter(|problem| problem.counts() && problem.answer.is_some());
        let line = |p: &Problem| json!({"question": p.text, "answer": p.answer, "field": p.field, "author": p.author, "number": p.number});
        files::replace_with(&folder.join(DUEL_PROBLEMS), |file| {
            files::write_json_lines(file, &Vec::from_iter(answered.map(line)))
        })?;
        let ratings = self.rate(&self.scale)?;
        files::replace_json(&folder.join("leaderboard.json"), &ratings)?;
        files::replace(&folder.join("leaderboard.csv"), as_csv(&ratings)?)?;
        page::write(folder, self, &ratings)?;
        Ok(ratings)
    }

    pub fn write_page(&self, folder: &Path) -> Result<()> {
        page::write(folder, self, &self.rate(&self.scale)?)
    }
}
