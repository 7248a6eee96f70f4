//! `stretch run-python`: the sandbox, for the Python module's `run_python` outside a run.

use crate::{config::defaults, support::output::Stdout};
use anyhow::Result;
use std::io::{self, Write};
use stretch_domains::{custom::run_python, sandbox::Sandbox};

pub fn run() -> Result<()> {
    let program = io::read_to_string(io::stdin())?;
    Ok(writeln!(Stdout, "{}", run_python(&Sandbox::new(defaults()?.sandbox), &program)?)?)
}
