//! The pinned Python environment, made on first need in the user's cache folder.

use anyhow::{Context, Result, ensure};
use std::{
    fs::{self, File},
    path::PathBuf,
    process::Command,
};

/// PuLP 4 drops the API that models write.
const PULP_VERSION: &str = "3.3.2";

pub(super) struct Python {
    pub program: PathBuf,
    /// Folders that importing needs.
    pub readable: Vec<PathBuf>,
}

fn output(command: &mut Command) -> Result<Vec<u8>> {
    let name = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot start {name}"))?;
    ensure!(
        output.status.success(),
        "{name} failed: {}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim()
    );
    Ok(output.stdout)
}

impl Python {
    pub fn prepare() -> Result<Self> {
        let cache = dirs::cache_dir().context("there is no cache folder; set XDG_CACHE_HOME")?.join("stretch");
        fs::create_dir_all(&cache).with_context(|| format!("cannot create {}; set XDG_CACHE_HOME", cache.display()))?;
        let turn = File::create(cache.join("python.lock"))?;
        turn.lock()?;
        let home = cache.join(format!("python-pulp-{PULP_VERSION}"));
        let program = home.join("bin/python");
        let search_path = || {
            let script = format!(
                "import json, sys, pulp; assert pulp.__version__ == '{PULP_VERSION}'; print(json.dumps([*sys.path, sys.base_prefix + '/lib']))"
            );
            output(Command::new(&program).args(["-I", "-c", &script]).env_clear())
        };
        let listed = search_path().or_else(|_| {
            eprintln!("Setting up Python with PuLP {PULP_VERSION} in {}", home.display());
            output(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&home))
                .context("or.format=python needs Python 3.10 or later with venv (on Debian: apt install python3-venv); or.format=lp needs none")?;
            output(Command::new(&program).args(["-m", "pip", "install", "--quiet", "--ignore-installed", &format!("pulp=={PULP_VERSION}")]))
                .context("cannot install PuLP; the first use needs access to PyPI")?;
            search_path()
        })?;
        let mut readable: Vec<PathBuf> = serde_json::from_slice(&listed)?;
        // Shared libraries of the standard library's modules.
        readable.extend(["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache"].map(PathBuf::from));
        Ok(Self { program, readable })
    }
}
