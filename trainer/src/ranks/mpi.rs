//! MPI: the back end on CPUs, and the lines between any ranks that mpirun has started.

use super::{
    collective::Collective,
    lines::{Lines, Signal},
};
use anyhow::{Context, Result, ensure};
use mpi::{Threading, collective::SystemOperation, environment::Universe, topology::SimpleCommunicator, traits::*};
use std::{mem::ManuallyDrop, thread::sleep, time::Duration};
use stretch_model::Gradient;

/// MPI counts in 32 bits.
const MAX_COUNT: usize = i32::MAX as usize;

fn world() -> SimpleCommunicator {
    SimpleCommunicator::world()
}

/// A blocking call spins while it waits, on a core that another rank's graders could use.
fn sleep_until_all_come() {
    let mut barrier = world().immediate_barrier();
    while let Err(pending) = barrier.test() {
        barrier = pending;
        sleep(Duration::from_micros(100));
    }
}

/// Finalising waits for all ranks, so it is left out unless `finish` asks for it.
pub struct Session {
    universe: ManuallyDrop<Universe>,
}

impl Session {
    /// MPI must see the ranks that the launcher announced. If not, each would take itself for the first.
    pub fn start(rank: usize, size: usize) -> Result<Self> {
        let (universe, threading) = mpi::initialize_with_threading(Threading::Multiple).context("MPI did not start")?;
        let session = Self { universe: ManuallyDrop::new(universe) };
        ensure!(threading == Threading::Multiple, "this MPI library lacks MPI_THREAD_MULTIPLE");
        ensure!(
            world().rank() as usize == rank && world().size() as usize == size,
            "the launcher started {size} ranks, but MPI sees {}; use the mpirun of the library that stretch was \
             built with, or srun --mpi=pmix",
            world().size()
        );
        Ok(session)
    }

    pub fn finish(self) {
        drop(ManuallyDrop::into_inner(self.universe));
    }
}

pub struct Mpi;

impl Collective for Mpi {
    fn sum(&self, gradient: &mut Gradient) -> Result<()> {
        let own = gradient.values()?;
        let mut sum = vec![0.0; own.len()];
        for (own, sum) in own.chunks(MAX_COUNT).zip(sum.chunks_mut(MAX_COUNT)) {
            world().all_reduce_into(own, sum, SystemOperation::sum());
        }
        gradient.set_values(sum)
    }

    fn gather(&self, own: &[u8]) -> Result<Vec<u8>> {
        let length = own.len() * world().size() as usize;
        ensure!(
            length <= MAX_COUNT,
            "the ranks' records are past MPI's limit of 2 GiB; lower stretch.contexts_per_step"
        );
        sleep_until_all_come();
        let mut all = vec![0; length];
        world().all_gather_into(own, &mut all[..]);
        Ok(all)
    }

    fn broadcast(&self, bytes: &mut [u8]) -> Result<()> {
        for chunk in bytes.chunks_mut(MAX_COUNT) {
            world().process_at_rank(0).broadcast_into(chunk);
        }
        Ok(())
    }
}

impl Lines for Mpi {
    fn send(&mut self, rank: usize, signal: &Signal) {
        if let Ok(bytes) = postcard::to_stdvec(signal) {
            world().process_at_rank(rank as i32).send(&bytes[..]);
        }
    }

    fn receive(&mut self, rank: usize) -> Option<Signal> {
        let message = world().process_at_rank(rank as i32).immediate_matched_probe()?;
        let (bytes, _status) = message.matched_receive_vec();
        postcard::from_bytes(&bytes).ok()
    }
}
