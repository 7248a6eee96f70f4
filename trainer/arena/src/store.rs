//! calls.jsonl: every reply and comparison, written as it ends. Entries go by what they are for and not by their
//! prompt, so they outlast a change of address or of wording.

use anyhow::Result;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use std::{
    collections::HashMap,
    path::Path,
    sync::{Mutex, MutexGuard, PoisonError},
};
use stretch_domains::Journal;

pub const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Entry {
    format_version: u32,
    task: Value,
    result: Value,
}

/// The default keeps nothing on disk.
#[derive(Default)]
pub struct Store(Mutex<(Option<Journal>, HashMap<String, Value>)>);

impl Store {
    pub fn open(path: &Path) -> Result<Self> {
        let mut results = HashMap::new();
        let journal =
            Journal::open(path, |entry: Entry, _| drop(results.insert(entry.task.to_string(), entry.result)))?;
        Ok(Self(Mutex::new((Some(journal), results))))
    }

    fn lock(&self) -> MutexGuard<'_, (Option<Journal>, HashMap<String, Value>)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, task: &Value) -> Option<T> {
        T::deserialize(self.lock().1.get(&task.to_string())?).ok()
    }

    pub(crate) fn put(&self, task: Value, result: &impl Serialize) -> Result<()> {
        let entry = Entry { format_version: FORMAT_VERSION, task, result: serde_json::to_value(result)? };
        let (journal, results) = &mut *self.lock();
        journal.as_mut().map(|journal| journal.append(&entry)).transpose()?;
        results.insert(entry.task.to_string(), entry.result);
        Ok(())
    }

    pub(crate) fn once<T: Serialize + DeserializeOwned>(
        &self,
        task: Value,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.get(&task).map_or_else(|| work().and_then(|result| self.put(task, &result).map(|()| result)), Ok)
    }

    /// Whether anything is stored for a task that `player` did.
    pub fn has_calls_of(&self, player: &str) -> bool {
        let start = format!("{{\"player\":{}", Value::from(player));
        self.lock().1.keys().any(|task| task.starts_with(&start))
    }
}
