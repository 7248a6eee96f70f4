//! What a launcher says about this process, in its environment.

use anyhow::{Context, Result, ensure};
use std::env;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Launcher {
    Torchrun,
    Mpirun,
    Srun,
}

/// The variables for the size, the rank, and the rank within the machine. The first three launchers may run inside
/// a Slurm step. A batch script has SLURM_PROCID too, but no SLURM_STEP_NUM_TASKS.
const VARIABLES: [(Launcher, [&str; 3]); 4] = [
    (Launcher::Mpirun, ["OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"]),
    (Launcher::Torchrun, ["WORLD_SIZE", "RANK", "LOCAL_RANK"]),
    (Launcher::Mpirun, ["PMI_SIZE", "PMI_RANK", "MPI_LOCALRANKID"]),
    (Launcher::Srun, ["SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID"]),
];
const MAX_RANKS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Launch {
    pub launcher: Launcher,
    pub rank: usize,
    pub size: usize,
    pub local_rank: usize,
}

impl Launch {
    /// `None` unless this process is one of several.
    pub fn detect() -> Result<Option<Self>> {
        Self::read(|name| env::var(name).ok())
    }

    fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let number = |name: &str| {
            let parse = |text: String| text.parse().with_context(|| format!("{name} must be a number, not `{text}`"));
            variable(name).map(parse).transpose()
        };
        for (launcher, [size_name, rank_name, local_name]) in VARIABLES {
            // srun sets PMI's size and rank too, but not its local rank.
            let is_sruns =
                size_name == "PMI_SIZE" && variable(local_name).is_none() && variable("SLURM_LOCALID").is_some();
            let Some(size) = number(size_name)?.filter(|size| *size > 1 && !is_sruns) else { continue };
            let rank =
                number(rank_name)?.with_context(|| format!("{size_name} is {size}, but {rank_name} is not set"))?;
            ensure!(size <= MAX_RANKS, "a run may have {MAX_RANKS} ranks, and {size_name} is {size}");
            ensure!(rank < size, "{rank_name} is {rank}, but {size_name} is only {size}");
            return Ok(Some(Self { launcher, rank, size, local_rank: number(local_name)?.unwrap_or(0) }));
        }
        Ok(None)
    }

    #[cfg(feature = "cuda")]
    pub fn first_rank_address() -> Result<(String, u16)> {
        let port = |name: &str| {
            env::var(name)
                .ok()
                .map(|port| port.parse::<u16>().with_context(|| format!("{name} is no port")))
                .transpose()
        };
        // torchrun listens on MASTER_PORT itself.
        let beside_torchruns = port("MASTER_PORT")?.unwrap_or(29500).saturating_add(1);
        let host = env::var("MASTER_ADDR").context("set MASTER_ADDR to the name of rank 0's machine")?;
        Ok((host, port("STRETCH_PORT")?.unwrap_or(beside_torchruns)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &str) -> Result<Option<(Launcher, usize, usize, usize)>> {
        let find = |name: &str| variables.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        let launch = Launch::read(|name| find(name).map(String::from))?;
        Ok(launch.map(|launch| (launch.launcher, launch.rank, launch.size, launch.local_rank)))
    }

    #[test]
    fn the_innermost_launcher_gives_the_rank() {
        let step = "SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1 SLURM_LOCALID=1 PMI_SIZE=2 PMI_RANK=1";
        assert_eq!(read(step).unwrap(), Some((Launcher::Srun, 1, 2, 1)));
        let torchrun = format!("{step} WORLD_SIZE=8 RANK=6 LOCAL_RANK=2");
        assert_eq!(read(&torchrun).unwrap(), Some((Launcher::Torchrun, 6, 8, 2)));
        assert_eq!(read("PMI_SIZE=4 PMI_RANK=3 MPI_LOCALRANKID=1").unwrap(), Some((Launcher::Mpirun, 3, 4, 1)));
        assert_eq!(read("SLURM_NTASKS=4 SLURM_PROCID=0 WORLD_SIZE=1 RANK=0").unwrap(), None);
        for bad in ["WORLD_SIZE=2", "WORLD_SIZE=2 RANK=2", "WORLD_SIZE=two RANK=0"] {
            assert!(read(bad).is_err(), "{bad}");
        }
    }
}
