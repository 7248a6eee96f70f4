//! `stretch report`.

use crate::{
    duel, report,
    store::layout::CONFIG,
    support::{exit::checking_input, output::Stdout},
    sweep,
};
use anyhow::{Result, ensure};
use std::{
    io::Write,
    path::{Path, PathBuf},
};

#[derive(clap::Args)]
pub struct Report {
    /// The folder of a duel, or of a run or a sweep, which may still be going
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Report {
    pub fn run(&self) -> Result<()> {
        checking_input(|| write_page(&self.folder))?;
        let page = self.folder.join(report::FILE);
        Ok(writeln!(Stdout, "{}", page.display())?)
    }
}

fn write_page(folder: &Path) -> Result<()> {
    if sweep::is_sweep(folder) {
        sweep::write_report(folder)?;
        return Ok(());
    }
    if duel::is_duel(folder) {
        return duel::Record::read(folder)?.write_ratings(folder).map(drop);
    }
    ensure!(
        folder.join(CONFIG).is_file(),
        "{} is neither a run nor a sweep nor a duel: it has no {CONFIG}, sweep.json or duel.json",
        folder.display()
    );
    report::write_for_run(folder)
}
