//! `stretch report`.

use crate::{duel, exit::checking_input, output::Stdout, report, run_folder::CONFIG, sweep};
use anyhow::{Result, ensure};
use std::{io::Write, path::PathBuf};

#[derive(clap::Args)]
pub struct Report {
    /// The folder of a duel, or of a run or a sweep, which may still be going
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Report {
    pub fn run(&self) -> Result<()> {
        let folder = &self.folder;
        checking_input(|| {
            if sweep::is_sweep(folder) {
                return sweep::write_report(folder).map(drop);
            }
            if duel::is_duel(folder) {
                return duel::Record::read(folder)?.write_page(folder);
            }
            ensure!(
                folder.join(CONFIG).is_file(),
                "{} is neither a run nor a sweep nor a duel: it has no {CONFIG}, sweep.json or duel.json",
                folder.display()
            );
            report::write_for_run(folder)
        })?;
        Ok(writeln!(Stdout, "{}", folder.join(report::FILE).display())?)
    }
}
