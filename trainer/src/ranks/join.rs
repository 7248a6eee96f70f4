//! Brings the ranks together for a command.

#[cfg(feature = "mpi")]
use super::over_mpi;
#[cfg(feature = "cuda")]
use super::over_tcp;
use super::{
    exchange::Ranks,
    gpus::Gpus,
    way::{Way, choose},
};
use crate::{config::Config, support::exit::checking_input};
use anyhow::Result;
use std::{sync::Arc, time::Duration};

/// Runs `work` on every rank. Without `--gpus` or a launcher, the device `cuda` stands for `default_gpus`.
pub fn together(
    asked: &Config,
    gpus: Gpus,
    default_gpus: usize,
    work: impl FnOnce(&Arc<Ranks>) -> Result<()>,
) -> Result<()> {
    #[cfg_attr(not(any(feature = "cuda", feature = "mpi")), allow(unused))]
    let timeout = Duration::from_secs_f64(asked.ranks.timeout_seconds);
    let way = checking_input(|| choose(asked.device, gpus, default_gpus))?;
    match way {
        Way::Alone => work(&Ranks::alone()),
        #[cfg(feature = "cuda")]
        Way::Start { size } => over_tcp::run_with_children(size, timeout, work),
        #[cfg(feature = "cuda")]
        Way::Tcp { launch, gpu } => over_tcp::run_launched(launch, gpu, timeout, work),
        #[cfg(feature = "mpi")]
        Way::Mpi { launch, gpu } => over_mpi::run_launched(launch, gpu, timeout, work),
        #[cfg(not(all(feature = "cuda", feature = "mpi")))]
        _ => anyhow::bail!("this build lacks the back end that the ranks need"),
    }
}
