//! What a launcher says about this process, in its environment.

use anyhow::{Context, Result, ensure};
use std::env;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Launcher {
    Torchrun,
    Mpirun,
    Srun,
}

/// The names of the variables that a launcher sets.
struct Variables {
    launcher: Launcher,
    size: &'static str,
    rank: &'static str,
    local_rank: &'static str,
}

/// The first three launchers may run inside a Slurm step.
/// A batch script has SLURM_PROCID too, but no SLURM_STEP_NUM_TASKS.
const VARIABLES: [Variables; 4] = [
    Variables {
        launcher: Launcher::Mpirun,
        size: "OMPI_COMM_WORLD_SIZE",
        rank: "OMPI_COMM_WORLD_RANK",
        local_rank: "OMPI_COMM_WORLD_LOCAL_RANK",
    },
    Variables { launcher: Launcher::Torchrun, size: "WORLD_SIZE", rank: "RANK", local_rank: "LOCAL_RANK" },
    Variables { launcher: Launcher::Mpirun, size: "PMI_SIZE", rank: "PMI_RANK", local_rank: "MPI_LOCALRANKID" },
    Variables {
        launcher: Launcher::Srun,
        size: "SLURM_STEP_NUM_TASKS",
        rank: "SLURM_PROCID",
        local_rank: "SLURM_LOCALID",
    },
];
const MAX_RANKS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Launch {
    pub launcher: Launcher,
    pub rank: usize,
    pub size: usize,
    /// The rank within the machine.
    pub local_rank: usize,
}

impl Launch {
    /// `None` unless this process is one of several.
    pub fn detect() -> Result<Option<Self>> {
        Self::read(|name| env::var(name).ok())
    }

    fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let number = |name: &str| parse_number(name, variable(name));
        let mut is_started_alone = false;
        for names in VARIABLES {
            let Some(size) = number(names.size)? else { continue };
            // A launcher of one hides those around it. Only torchrun is also found within mpirun.
            if is_started_alone && names.launcher != Launcher::Torchrun {
                break;
            }
            is_started_alone |= size == 1 && variable(names.rank).is_some();
            // srun sets PMI's size and rank too, but not its local rank.
            let is_set_by_srun =
                names.size == "PMI_SIZE" && variable(names.local_rank).is_none() && variable("SLURM_LOCALID").is_some();
            if size <= 1 || is_set_by_srun {
                continue;
            }
            let rank = number(names.rank)?;
            let rank = rank.with_context(|| format!("{} is {size}, but {} is not set", names.size, names.rank))?;
            ensure!(size <= MAX_RANKS, "a run may have {MAX_RANKS} ranks, and {} is {size}", names.size);
            ensure!(rank < size, "{} is {rank}, but {} is only {size}", names.rank, names.size);
            let local_rank = number(names.local_rank)?.unwrap_or(0);
            return Ok(Some(Self { launcher: names.launcher, rank, size, local_rank }));
        }
        Ok(None)
    }

    #[cfg(feature = "cuda")]
    pub fn first_rank_address() -> Result<(String, u16)> {
        let master_port = read_port("MASTER_PORT")?.unwrap_or(29500);
        let host = env::var("MASTER_ADDR").context("set MASTER_ADDR to the name of rank 0's machine")?;
        // torchrun listens on MASTER_PORT itself.
        let port = read_port("STRETCH_PORT")?.unwrap_or(master_port.saturating_add(1));
        Ok((host, port))
    }
}

fn parse_number(name: &str, text: Option<String>) -> Result<Option<usize>> {
    let Some(text) = text else { return Ok(None) };
    let number = text.parse::<usize>().with_context(|| format!("{name} must be a number, not `{text}`"))?;
    Ok(Some(number))
}

#[cfg(feature = "cuda")]
fn read_port(name: &str) -> Result<Option<u16>> {
    let Ok(text) = env::var(name) else { return Ok(None) };
    let port = text.parse::<u16>().with_context(|| format!("{name} is no port"))?;
    Ok(Some(port))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &str) -> Result<Option<Launch>> {
        let find = |name: &str| variables.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        Launch::read(|name| find(name).map(String::from))
    }

    #[test]
    fn the_innermost_launcher_gives_the_rank() {
        let step = "SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1 SLURM_LOCALID=1 PMI_SIZE=2 PMI_RANK=1";
        let launch = read(step).unwrap();
        assert_eq!(launch, Some(Launch { launcher: Launcher::Srun, rank: 1, size: 2, local_rank: 1 }));

        let launch = read(&format!("{step} WORLD_SIZE=8 RANK=6 LOCAL_RANK=2")).unwrap();
        assert_eq!(launch, Some(Launch { launcher: Launcher::Torchrun, rank: 6, size: 8, local_rank: 2 }));

        let launch = read("PMI_SIZE=4 PMI_RANK=3 MPI_LOCALRANKID=1").unwrap();
        assert_eq!(launch, Some(Launch { launcher: Launcher::Mpirun, rank: 3, size: 4, local_rank: 1 }));

        assert_eq!(read("SLURM_NTASKS=4 SLURM_PROCID=0 WORLD_SIZE=1 RANK=0").unwrap(), None);
        for alone in ["WORLD_SIZE=1 RANK=0", "OMPI_COMM_WORLD_SIZE=1 OMPI_COMM_WORLD_RANK=0"] {
            assert_eq!(read(&format!("{step} {alone}")).unwrap(), None);
        }
        for bad in ["WORLD_SIZE=2", "WORLD_SIZE=2 RANK=2", "WORLD_SIZE=two RANK=0"] {
            assert!(read(bad).is_err(), "{bad}");
        }
    }
}
