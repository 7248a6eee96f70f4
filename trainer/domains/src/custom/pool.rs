//! Calls a user's functions on workers, and tells an item that fails from a function that always does.

use super::{
    DomainFile, Settings,
    worker::{Allowance, Fault, Worker},
};
use crate::{Grade, Rejection, printable, sandbox::Sandbox, sandbox::lock};
use anyhow::{Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
    time::Duration,
};

/// Failures in a row that stop a run. A function that has worked gets more: a weak model may feed it much rubbish.
const MAX_FAILURES: usize = 40;
const MAX_FAILURES_ONCE_WORKING: usize = 200;
const FAILURES_PER_TIMEOUT: usize = 10;
/// So many causes of a function's failures are each logged at once. Repeats are logged ever more seldom.
const SHOWN_CAUSES: usize = 10;
/// Imports, batches and whole data sets get this many times `custom.timeout_seconds`.
const LOADING_SCALE: u32 = 10;
/// That one call may run in the sandbox, and one for a whole batch.
const MAX_PROGRAMS: usize = 1000;
const MAX_PROGRAMS_OF_A_BATCH: usize = 1_000_000;

/// Why a function gave no value for one item.
#[derive(Clone)]
pub(super) struct Failure {
    pub why: String,
    /// The machine or the network is to blame, and not the text that the function was given.
    pub is_passing: bool,
}

impl From<Failure> for Grade {
    fn from(Failure { why, is_passing }: Failure) -> Self {
        if is_passing { Self::new(None, why) } else { Self::failure(why) }
    }
}

impl From<Failure> for Rejection {
    fn from(Failure { why, is_passing }: Failure) -> Self {
        if is_passing { Self::Unscored(why) } else { Self::Invalid(why) }
    }
}

#[derive(Default)]
struct Record {
    has_worked: bool,
    in_a_row: usize,
    in_all: usize,
    shown_causes: BTreeSet<String>,
    /// Once set, every call fails at once.
    verdict: Option<String>,
}

#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub function: &'static str,
    /// As JSON text.
    pub arguments: &'a [&'a str],
    /// These four are passed by name. The past is JSON text.
    pub kind: Option<&'a str>,
    pub past: Option<&'a str>,
    pub seed: Option<u32>,
    pub level: Option<usize>,
    /// Varies what the function draws at random.
    pub key: u64,
    /// It is for a whole batch or data set.
    pub is_long: bool,
}

impl<'a> Call<'a> {
    pub fn new(function: &'static str, arguments: &'a [&'a str]) -> Self {
        Self { function, arguments, kind: None, past: None, seed: None, level: None, key: 0, is_long: false }
    }

    /// The worker seeds itself from this, so it names only what is passed.
    fn request(self) -> Value {
        let mut request = json!({"function": self.function, "arguments": self.arguments, "key": self.key});
        let named = [
            ("kind", json!(self.kind)),
            ("past", json!(self.past)),
            ("seed", json!(self.seed)),
            ("level", json!(self.level)),
        ];
        for (name, value) in named.into_iter().filter(|(_, value)| !value.is_null()) {
            request["named"][name] = value;
        }
        request
    }
}

/// What the worker makes of the file.
pub(super) enum Program {
    Domain,
    /// With the names of its rewards and tools.
    Plain(Value),
}

/// Each thread that makes a call has a worker to itself.
pub(super) struct Pool {
    pub file: DomainFile,
    program: Program,
    pub settings: Settings,
    sandbox: Sandbox,
    idle: Mutex<Vec<Worker>>,
    records: Mutex<BTreeMap<&'static str, Record>>,
}

impl Pool {
    /// With what the worker found in the file.
    pub fn open(file: DomainFile, program: Program, settings: Settings, sandbox: Sandbox) -> Result<(Self, Value)> {
        let pool = Self { file, program, settings, sandbox, idle: Mutex::default(), records: Mutex::default() };
        let (worker, found) = pool.start()?;
        lock(&pool.idle).push(worker);
        Ok((pool, found))
    }

    fn allowance(&self) -> Allowance {
        Allowance { time: Duration::from_secs_f64(self.settings.timeout_seconds), programs: MAX_PROGRAMS }
    }

    fn long_allowance(&self) -> Allowance {
        Allowance { time: self.allowance().time * LOADING_SCALE, programs: MAX_PROGRAMS_OF_A_BATCH }
    }

    fn out_of_time(&self) -> String {
        format!("it ran out of time (custom.timeout_seconds is {})", self.settings.timeout_seconds)
    }

    fn explain(&self, fault: &Fault) -> String {
        match fault {
            Fault::Raised(why) | Fault::Passing(why) | Fault::Died(why) => printable(why),
            Fault::TimedOut => self.out_of_time(),
        }
    }

    fn start(&self) -> Result<(Worker, Value)> {
        let mut worker = Worker::start(&self.settings, &self.sandbox)?;
        let mut setup = worker.setup(&self.file, &self.settings);
        if let Program::Plain(names) = &self.program {
            setup["plain"] = names.clone();
        }
        let loaded = worker.ask(&setup, self.long_allowance());
        let functions =
            loaded.map_err(|fault| anyhow!("cannot load {}: {}", self.file.path.display(), self.explain(&fault)))?;
        Ok((worker, functions))
    }

    /// A worker that dies may have been killed from outside, so a new one gets a second try.
    fn ask(&self, call: Call) -> Result<Result<Value, Fault>> {
        let allowance = if call.is_long { self.long_allowance() } else { self.allowance() };
        let request = call.request();
        let ask = |mut worker: Worker| {
            let outcome = worker.ask(&request, allowance);
            if matches!(outcome, Ok(_) | Err(Fault::Raised(_) | Fault::Passing(_))) {
                lock(&self.idle).push(worker);
            }
            outcome
        };
        let idle = lock(&self.idle).pop();
        match idle.map(ask) {
            None | Some(Err(Fault::Died(_))) => Ok(ask(self.start()?.0)),
            Some(outcome) => Ok(outcome),
        }
    }

    /// For a function that a run cannot do without.
    pub fn list(&self, function: &'static str) -> Result<Vec<String>> {
        match self.ask(Call { is_long: true, ..Call::new(function, &[]) })? {
            Ok(items) => Ok(serde_json::from_value(items)?),
            Err(fault) => bail!("{function}() of {} failed: {}", self.file.path.display(), self.explain(&fault)),
        }
    }

    /// On the first worker, which holds state between calls and so is never replaced. Any failure is lasting.
    pub fn must<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        let file = self.file.path.display();
        let mut idle = lock(&self.idle);
        let mut worker = idle.pop().ok_or_else(|| anyhow!("the process that ran {file} is gone"))?;
        let outcome = worker.ask(&call.request(), self.long_allowance());
        let value = outcome.map_err(|fault| anyhow!("{file}: {}", self.explain(&fault)))?;
        idle.push(worker);
        Ok(serde_json::from_value(value)?)
    }

    /// The same, for a call that needs no state of the worker's, so that one which died can be replaced.
    pub fn must_on_any_worker<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        let outcome = self.ask(Call { is_long: true, ..call })?;
        let value = outcome.map_err(|fault| anyhow!("{}: {}", self.file.path.display(), self.explain(&fault)))?;
        Ok(serde_json::from_value(value)?)
    }

    /// The arguments are JSON text.
    pub fn call<T: DeserializeOwned>(&self, function: &'static str, arguments: &[&str]) -> Result<Result<T, Failure>> {
        self.make(Call::new(function, arguments))
    }

    pub fn make<T: DeserializeOwned>(&self, call: Call) -> Result<Result<T, Failure>> {
        let function = call.function;
        if let Some(verdict) = lock(&self.records).get(function).and_then(|record| record.verdict.clone()) {
            bail!(verdict);
        }
        let outcome = self.ask(call)?;
        let mut records = lock(&self.records);
        let record = records.entry(function).or_default();
        let fault = match outcome {
            Ok(value) => {
                (record.has_worked, record.in_a_row) = (true, 0);
                return Ok(Ok(serde_json::from_value(value)?));
            }
            Err(fault) => fault,
        };
        let why = self.explain(&fault);
        record.in_all += 1;
        record.in_a_row += if matches!(fault, Fault::TimedOut) { FAILURES_PER_TIMEOUT } else { 1 };
        if record.in_a_row >= if record.has_worked { MAX_FAILURES_ONCE_WORKING } else { MAX_FAILURES } {
            record.verdict = Some(self.always_fails(function, &why));
        }
        ensure!(record.verdict.is_none(), self.always_fails(function, &why));
        let is_passing = matches!(fault, Fault::Passing(_));
        let last_line = why.lines().last().unwrap_or_default();
        // An exception's message often quotes the reply, so only its name tells causes apart.
        let cause = last_line.split(':').next().unwrap_or_default();
        let is_new = record.shown_causes.len() < SHOWN_CAUSES && record.shown_causes.insert(cause.into());
        if is_new || record.in_all.is_power_of_two() {
            let outcome = if is_passing { "is unscored" } else { "counts as a failure" };
            log::warn!("warning: {function}() failed, so its item {outcome} ({} so far): {why}", record.in_all);
        }
        let why = format!("{function}() failed: {last_line:.200}");
        Ok(Err(Failure { why, is_passing }))
    }

    pub fn always_fails(&self, function: &str, why: &str) -> String {
        format!("{function}() of {} fails on every call: {why}", self.file.path.display())
    }
}
