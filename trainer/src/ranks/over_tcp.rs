//! Runs a command on GPU ranks that find each other through TCP.

use super::{
    children::Children,
    exchange::Ranks,
    launch::Launch,
    nccl,
    take_part::take_part,
    tcp::Tcp,
    watch::{Watch, end_process},
};
use anyhow::{Context, Result};
use std::{net::TcpListener, sync::Arc, time::Duration};
use stretch_model::Nccl;

const LOOPBACK: &str = "127.0.0.1";

/// As the first of `size` ranks on this machine, which starts the others.
pub fn run_with_children(size: usize, timeout: Duration, work: impl FnOnce(&Arc<Ranks>) -> Result<()>) -> Result<()> {
    let children = Children::default();
    let outcome = start_and_join(size, timeout, &children).and_then(|ranks| take_part(ranks, work));
    children.end();
    outcome
}

/// Under torchrun or srun.
pub fn run_launched(
    launch: Launch,
    gpu: usize,
    timeout: Duration,
    work: impl FnOnce(&Arc<Ranks>) -> Result<()>,
) -> Result<()> {
    let (lines, id) = meet_launched(launch, timeout)?;
    let watch = Watch::start(lines, launch.rank, launch.size, timeout, end_process);
    let ranks = nccl::join(launch.rank, launch.size, gpu, &id, watch)?;
    take_part(ranks, work)
}

fn start_and_join(size: usize, timeout: Duration, children: &Children) -> Result<Ranks> {
    let listener = TcpListener::bind((LOOPBACK, 0))?;
    let id = Nccl::new_id()?;
    children.start(size, LOOPBACK, listener.local_addr()?.port())?;
    let lines = Tcp::accept(&listener, size, &id, timeout, || children.check_running())?;

    let doomed = children.clone();
    let end_all = move |why: String| {
        doomed.kill();
        end_process(why);
    };
    let rank = 0;
    let gpu = 0;
    let watch = Watch::start(lines, rank, size, timeout, end_all);
    nccl::join(rank, size, gpu, &id, watch)
}

/// This rank's lines, and NCCL's id.
fn meet_launched(launch: Launch, timeout: Duration) -> Result<(Tcp, Vec<u8>)> {
    let (host, port) = Launch::first_rank_address()?;
    if launch.rank > 0 {
        return Tcp::connect(&host, port, launch.rank, launch.size, timeout);
    }
    // A machine's own name often stands for its loopback address there.
    let interface = if host == LOOPBACK { LOOPBACK } else { "0.0.0.0" };
    let listener = TcpListener::bind((interface, port))
        .with_context(|| format!("cannot listen on port {port}; set STRETCH_PORT"))?;
    let id = Nccl::new_id()?;
    let lines = Tcp::accept(&listener, launch.size, &id, timeout, || Ok(()))?;
    Ok((lines, id))
}
