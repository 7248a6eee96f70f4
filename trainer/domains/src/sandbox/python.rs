//! The pinned Python environment, made on first need in the user's cache folder.

use anyhow::{Context, Result, ensure};
use std::{
    fs::{self, File},
    path::PathBuf,
    process::Command,
};

/// Packages with their versions, and Python that the server runs once. Programs see what that defines.
#[derive(Clone, Copy)]
pub struct Environment {
    /// The first names the environment's folder.
    pub(crate) packages: &'static [(&'static str, &'static str)],
    pub(crate) prelude: &'static str,
}

/// The server needs it in every environment. PuLP 4 drops the API that models write.
pub(crate) const PULP: (&str, &str) = ("pulp", "3.3.2");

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
    pub fn prepare(Environment { packages, .. }: Environment) -> Result<Self> {
        let cache = dirs::cache_dir().context("there is no cache folder; set XDG_CACHE_HOME")?.join("stretch");
        fs::create_dir_all(&cache).with_context(|| format!("cannot create {}; set XDG_CACHE_HOME", cache.display()))?;
        let turn = File::create(cache.join("python.lock"))?;
        turn.lock()?;
        let (name, version) = packages[0];
        let home = cache.join(format!("python-{name}-{version}"));
        let program = home.join("bin/python");
        let search_path = || {
            let script = format!(
                "import importlib.metadata as m, json, sys; assert all(m.version(n) == v for n, v in {packages:?}); \
                 print(json.dumps([*sys.path, sys.base_prefix + '/lib']))"
            );
            output(Command::new(&program).args(["-I", "-c", &script]).env_clear())
        };
        let listed = search_path().or_else(|_| {
            log::info!("Setting up Python with {name} {version} in {}", home.display());
            output(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&home))
                .context("this needs Python 3.10 or later with venv (on Debian: apt install python3-venv); or.format=lp needs none")?;
            let pins = packages.iter().map(|(name, version)| format!("{name}=={version}"));
            output(Command::new(&program).args(["-m", "pip", "install", "--quiet", "--ignore-installed"]).args(pins))
                .with_context(|| format!("cannot install {name}; the first use needs access to PyPI"))?;
            search_path()
        })?;
        let mut readable: Vec<PathBuf> = serde_json::from_slice(&listed)?;
        // Shared libraries of the standard library's modules.
        readable.extend(["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache"].map(PathBuf::from));
        Ok(Self { program, readable })
    }
}
