//! Chooses how the ranks come together, from the device, `--gpus` and the launcher.

use super::{
    gpus::Gpus,
    launch::{Launch, Launcher},
};
use crate::config::Device;
use anyhow::{Result, bail, ensure};
use stretch_model::Engine;

/// A `gpu` is the ordinal of this rank's.
#[cfg_attr(not(all(feature = "cuda", feature = "mpi")), allow(dead_code))]
pub enum Way {
    Alone,
    /// This process starts the others.
    Start {
        size: usize,
    },
    Tcp {
        launch: Launch,
        gpu: usize,
    },
    Mpi {
        launch: Launch,
        gpu: Option<usize>,
    },
}

pub fn choose(device: Device, gpus: Gpus, default_gpus: usize) -> Result<Way> {
    let device = device.resolved();
    match Launch::detect()? {
        Some(launch) => under_launcher(launch, device, gpus),
        None => without_launcher(device, gpus, default_gpus),
    }
}

fn without_launcher(device: Device, gpus: Gpus, default_gpus: usize) -> Result<Way> {
    if let Gpus(Some(count)) = gpus {
        check_visible(count)?;
    }
    let size = gpus.count(device, default_gpus);
    Ok(if size > 1 { Way::Start { size } } else { Way::Alone })
}

fn under_launcher(launch: Launch, device: Device, gpus: Gpus) -> Result<Way> {
    let size = launch.size;
    if let Gpus(Some(count)) = gpus {
        ensure!(count == size, "--gpus contradicts the launcher, which started {size} ranks");
    }
    let gpu = match device {
        Device::Cuda(ordinal) => Some(ordinal),
        Device::Gpus => Some(launch.local_rank),
        _ => None,
    };
    if let Some(ordinal) = gpu {
        check_visible(ordinal + 1)?;
    }
    match (launch.launcher, gpu) {
        (Launcher::Torchrun | Launcher::Srun, Some(gpu)) => Ok(Way::Tcp { launch, gpu }),
        (Launcher::Torchrun, None) => {
            bail!("torchrun's {size} ranks need GPUs; on CPUs use mpirun, and a build with `--features mpi`")
        }
        _ if cfg!(feature = "mpi") => Ok(Way::Mpi { launch, gpu }),
        _ => bail!(
            "{size} ranks were started, but this build has no MPI; rebuild with `cargo build --release --features mpi`"
        ),
    }
}

fn check_visible(count: usize) -> Result<()> {
    ensure!(
        cfg!(feature = "cuda"),
        "this build has no CUDA support; rebuild with `cargo build --release --features cuda`"
    );
    let visible = Engine::visible_gpus();
    ensure!(count <= visible, "{count} GPUs are asked for, but this machine shows {visible}; see CUDA_VISIBLE_DEVICES");
    Ok(())
}
