//! What a rank does once it has joined the others: it settles in, works, and leaves with them.

use super::exchange::Ranks;
use crate::support::{exit::checking_input, progress};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::{env, fs, sync::Arc, thread};

/// Where a rank may run.
#[derive(PartialEq, Serialize, Deserialize)]
struct Placement {
    host: Option<String>,
    cores: Option<String>,
}

impl Placement {
    fn of_this_process() -> Self {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let cores = status.lines().find(|line| line.starts_with("Cpus_allowed:"));
        Self { host: sysinfo::System::host_name(), cores: cores.map(String::from) }
    }

    fn count_on_same_host(&self, placements: &[Self]) -> usize {
        placements.iter().filter(|other| other.host == self.host).count()
    }
}

pub fn take_part(mut ranks: Ranks, work: impl FnOnce(&Arc<Ranks>) -> Result<()>) -> Result<()> {
    if !ranks.is_first() {
        progress::silence();
    }
    // The version comes before any record whose layout could differ between versions.
    let ready = check_same_version(&ranks).and_then(|()| settle_in(&mut ranks));
    let ranks = Arc::new(ranks);
    let outcome = ready.and_then(|()| work(&ranks));
    ranks.leave(outcome)
}

fn check_same_version(ranks: &Ranks) -> Result<()> {
    let version = vec![("the version of stretch".into(), env!("CARGO_PKG_VERSION").into())];
    checking_input(|| ranks.check_same(version))
}

/// Finds the ranks on this machine, and shares its cores among those that may use the same ones.
fn settle_in(ranks: &mut Ranks) -> Result<()> {
    let own = Placement::of_this_process();
    let all = ranks.gather(&own)?;
    ranks.local_rank = own.count_on_same_host(&all[..ranks.rank]);
    ranks.local_size = own.count_on_same_host(&all);

    if env::var_os("RAYON_NUM_THREADS").is_none() {
        let cores = thread::available_parallelism()?.get();
        let ranks_on_these_cores = all.iter().filter(|other| **other == own).count();
        let threads = (cores / ranks_on_these_cores).max(1);
        rayon::ThreadPoolBuilder::new().num_threads(threads).build_global()?;
    }
    Ok(())
}
