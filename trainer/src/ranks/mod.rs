//! The processes of one run. Each holds the whole model, and all make the same exchanges in the same order.
//! docs/gpu.md#several-gpus-and-nodes has the commands, and what happens on each kind of failure.

mod arrival;
#[cfg(feature = "cuda")]
mod children;
mod collective;
mod exchange;
mod gpus;
mod join;
mod launch;
mod lines;
#[cfg(feature = "mpi")]
mod mpi;
#[cfg(feature = "cuda")]
mod nccl;
#[cfg(feature = "mpi")]
mod over_mpi;
#[cfg(feature = "cuda")]
mod over_tcp;
#[cfg_attr(not(any(feature = "cuda", feature = "mpi")), allow(dead_code))]
mod take_part;
#[cfg(any(feature = "cuda", test))]
mod tcp;
#[cfg_attr(not(any(feature = "cuda", feature = "mpi")), allow(dead_code))]
mod watch;
mod watcher;
mod way;

pub use exchange::Ranks;
pub use gpus::Gpus;
pub use join::together;
