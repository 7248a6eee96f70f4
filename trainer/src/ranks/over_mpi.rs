//! Runs a command on ranks that find each other through MPI.

#[cfg(feature = "cuda")]
use super::nccl;
use super::{
    exchange::Ranks,
    launch::Launch,
    mpi::{Mpi, Session},
    take_part::take_part,
    watch::{Watch, end_process},
};
use crate::support::exit::{Failure, checking_input};
use anyhow::Result;
use std::{sync::Arc, time::Duration};

pub fn run_launched(
    launch: Launch,
    gpu: Option<usize>,
    timeout: Duration,
    work: impl FnOnce(&Arc<Ranks>) -> Result<()>,
) -> Result<()> {
    let session = checking_input(|| Session::start(launch.rank, launch.size))?;
    let watch = Watch::start(Mpi, launch.rank, launch.size, timeout, end_process);
    let ranks = Ranks::new(launch.rank, launch.size, gpu, Box::new(Mpi), watch);
    #[cfg(feature = "cuda")]
    let ranks = switch_to_nccl(ranks)?;

    let outcome = take_part(ranks, work);
    let have_all_left = match &outcome {
        Ok(()) => true,
        Err(error) => Failure::was_printed(error),
    };
    if have_all_left {
        session.finish();
    }
    outcome
}

/// On GPUs, MPI carries only NCCL's id and the heartbeats.
#[cfg(feature = "cuda")]
fn switch_to_nccl(ranks: Ranks) -> Result<Ranks> {
    let Some(gpu) = ranks.gpu else { return Ok(ranks) };
    let id = ranks.broadcast(stretch_model::Nccl::new_id)?;
    nccl::join(ranks.rank, ranks.size, gpu, &id, ranks.watch)
}
