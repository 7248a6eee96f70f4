//! One process that runs a user's file. python/ has its other half.

use super::{DomainFile, Settings};
use crate::{
    or::solving_for_pulp,
    sandbox::{Ending, Sandbox},
};
use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use std::{
    io::{BufRead, BufReader, ErrorKind, Read, Write},
    net::Shutdown,
    os::{
        fd::OwnedFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Child, Command},
    time::{Duration, Instant},
};

const MAX_REPLY_BYTES: u64 = 256 << 20;
const MAX_PROGRAMS: usize = 1000;
/// The working folder is not searched for the worker's own imports.
/// The arguments are the name and the source of each module, in the order of their imports.
const START: &str = "import sys, types
sys.path[:] = filter(None, sys.path)
for name, source in zip(sys.argv[1::2], sys.argv[2::2]):
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(source, '<stretch>', 'exec'), vars(module))
module.main()";
const MODULES: [[&str; 2]; 6] = [
    ["stretch_host", include_str!("python/stretch_host.py")],
    ["stretch_rewards", include_str!("python/stretch_rewards.py")],
    ["stretch_tools", include_str!("python/stretch_tools.py")],
    ["stretch_domain_file", include_str!("python/stretch_domain_file.py")],
    ["stretch_plain", include_str!("python/stretch_plain.py")],
    ["stretch_worker", include_str!("python/stretch_worker.py")],
];

/// Why a call gave no value.
#[derive(Debug)]
pub(super) enum Fault {
    Raised(String),
    /// After this one and the next, the worker is of no more use.
    Died(String),
    TimedOut,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Said {
    Value(Value),
    Failed(String),
    Died(i32),
    Run(String),
}

/// What `stretch.run_python` is told of a program.
pub fn run_python(sandbox: &Sandbox, program: &str) -> Result<Value> {
    Ok(match sandbox.run_for_output(program, solving_for_pulp(sandbox, drop))? {
        (Ending::Finished, output) => json!({"output": output, "error": null}),
        (Ending::Failed(why), output) => json!({"output": output, "error": why}),
        (Ending::Unscored(why), _) => json!({"unscored": why}),
    })
}

pub(super) struct Worker {
    process: Child,
    socket: BufReader<UnixStream>,
}

impl Worker {
    /// Its first exchange must be `setup`.
    pub fn start(settings: &Settings) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new(&settings.python);
        command.args(["-u", "-B", "-X", "utf8", "-c", START]).args(MODULES.as_flattened());
        command.env("PYTHONHASHSEED", "0");
        // Whatever it prints joins our log. In a group of its own, Ctrl-C does not reach it.
        command.stdin(OwnedFd::from(theirs)).stdout(std::io::stderr()).process_group(0);
        let process = command.spawn().with_context(|| {
            format!(
                "a domain file needs Python, and `{}` cannot be started; install it, or set custom.python",
                settings.python
            )
        })?;
        Ok(Self { process, socket: BufReader::new(ours) })
    }

    pub fn setup(file: &DomainFile) -> Value {
        json!({
            "source": file.source,
            "path": file.path.to_string_lossy(),
            "original": file.original.to_string_lossy(),
        })
    }

    fn hear(&mut self, message: &Value, patience: Duration) -> Result<Said, Fault> {
        let (mut line, patience) = (String::new(), Some(patience.max(Duration::from_millis(1))));
        let mut exchange = || {
            let socket = self.socket.get_mut();
            socket.set_write_timeout(patience).and(socket.set_read_timeout(patience))?;
            socket.write_all(format!("{message}\n").as_bytes())?;
            (&mut self.socket).take(MAX_REPLY_BYTES).read_line(&mut line)
        };
        match exchange() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Err(Fault::TimedOut),
            Ok(length) if length as u64 == MAX_REPLY_BYTES => {
                Err(Fault::Died(format!("its value is past the limit of {} MiB", MAX_REPLY_BYTES >> 20)))
            }
            _ => serde_json::from_str(&line).map_err(|_| Fault::Died("its process died".into())),
        }
    }

    /// Time in the sandbox, which has limits of its own, does not count against `patience`.
    pub fn ask(&mut self, request: &Value, mut patience: Duration, sandbox: &Sandbox) -> Result<Result<Value, Fault>> {
        let mut message = request.clone();
        for _ in 0..=MAX_PROGRAMS {
            let asked = Instant::now();
            let program = match self.hear(&message, patience) {
                Ok(Said::Run(program)) => program,
                Ok(Said::Value(value)) => return Ok(Ok(value)),
                Ok(Said::Failed(traceback)) => return Ok(Err(Fault::Raised(traceback))),
                Ok(Said::Died(status)) => {
                    return Ok(Err(Fault::Died(format!("its process died with status {status}"))));
                }
                Err(fault) => return Ok(Err(fault)),
            };
            patience = patience.saturating_sub(asked.elapsed());
            message = run_python(sandbox, &program)?;
        }
        Ok(Err(Fault::Died(format!("it ran more than {MAX_PROGRAMS} programs"))))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = (self.socket.get_ref().shutdown(Shutdown::Both), self.process.wait());
    }
}
