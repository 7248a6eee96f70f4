//! The programs that the domains grade with. Each check installs what is missing, and says what it found.

use crate::config::Config;
use anyhow::Result;
use stretch_domains::{math::Checker, sandbox::Sandbox};

pub fn check_sandbox(config: &Config) -> Result<String> {
    Sandbox::new(config.sandbox.clone()).check()?;
    let confinement = if config.sandbox.allow_unconfined { "may run unconfined" } else { "are confined" };
    Ok(format!("PuLP and NumPy are installed, and programs {confinement}"))
}

fn check_math_verify(config: &Config) -> Result<String> {
    Checker::new(config.sandbox.clone()).prepare()?;
    Ok("Math-Verify is installed".into())
}

/// By name.
pub fn check_all(config: &Config) -> [(&'static str, Result<String>); 2] {
    [("Python and sandbox", check_sandbox(config)), ("Mathematics", check_math_verify(config))]
}
