//! MPI: the back end on CPUs, and the lines between any ranks that mpirun has started.

use super::{
    Collective,
    watch::{Lines, Signal},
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

/// Finalising waits for all ranks, so it is left out unless `finish` asks for it.
pub struct Session(ManuallyDrop<Universe>);

impl Session {
    /// MPI must see the ranks that the launcher announced. If not, each would take itself for the first.
    pub fn start(rank: usize, size: usize) -> Result<Self> {
        let (universe, threading) = mpi::initialize_with_threading(Threading::Multiple).context("MPI did not start")?;
        let session = Self(ManuallyDrop::new(universe));
        ensure!(threading == Threading::Multiple, "this MPI library lacks MPI_THREAD_MULTIPLE");
        ensure!(
            (world().rank() as usize, world().size() as usize) == (rank, size),
            "the launcher started {size} ranks, but MPI sees {}; use the mpirun of the library that stretch was \
             built with, or srun --mpi=pmix",
            world().size()
        );
        Ok(session)
    }

    pub fn finish(self) {
        drop(ManuallyDrop::into_inner(self.0));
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
        // A blocking call spins while it waits, on a core that another rank's graders could use.
        let mut barrier = world().immediate_barrier();
        while let Err(pending) = barrier.test() {
            barrier = pending;
            sleep(Duration::from_micros(100));
        }
        let mut all = vec![0; length];
        world().all_gather_into(own, &mut all[..]);
        Ok(all)
    }

    fn broadcast(&self, bytes: &mut [u8]) -> Result<()> {
        bytes.chunks_mut(MAX_COUNT).for_each(|bytes| world().process_at_rank(0).broadcast_into(bytes));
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
        postcard::from_bytes(&message.matched_receive_vec().0).ok()
    }
}
