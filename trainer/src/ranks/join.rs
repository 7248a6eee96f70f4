//! Chooses the back end, and brings the ranks together for a command.

#[cfg(feature = "mpi")]
use super::mpi::{Mpi, Session};
#[cfg(feature = "cuda")]
use super::nccl;
use super::{
    Ranks,
    launch::{Launch, Launcher},
};
use crate::{config::Config, device::Device, exit::checking_input, progress};
use anyhow::{Result, bail, ensure};
use std::{sync::Arc, time::Duration};
use stretch_model::Engine;

#[derive(Clone, Copy, clap::Args)]
pub struct GpuArgs {
    /// GPUs of this machine to use, with a process for each [default: every visible one; for bench, one]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    gpus: Option<u16>,
}

impl GpuArgs {
    /// The ranks that this machine gets where there is no launcher.
    pub fn count(self, device: Device, default: usize) -> usize {
        if device.resolved() == Device::Gpus { self.gpus.map_or(default.max(1), usize::from) } else { 1 }
    }

    /// The device that `--gpus` implies, if it is given.
    pub fn device(self, chosen: Option<Device>) -> Result<Option<Device>> {
        Ok(match (self.gpus, chosen) {
            (None, _) | (Some(1), Some(Device::Cuda(_))) => chosen,
            (_, Some(Device::Cpu)) => bail!("--gpus contradicts --device cpu; mpirun starts several ranks on CPUs"),
            (_, Some(one @ Device::Cuda(_))) => {
                bail!("--gpus contradicts --device {one}; choose several cards with CUDA_VISIBLE_DEVICES")
            }
            _ => Some(Device::Gpus),
        })
    }
}

/// How the ranks come together.
#[cfg_attr(not(all(feature = "cuda", feature = "mpi")), allow(dead_code))]
enum Way {
    Alone,
    /// This process starts the others.
    Start(usize),
    /// With this rank's GPU.
    Tcp(Launch, usize),
    Mpi(Launch, Option<usize>),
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

fn choose(device: Device, arguments: GpuArgs, default_gpus: usize) -> Result<Way> {
    let (device, gpus) = (device.resolved(), arguments.gpus.map(usize::from));
    let Some(launch) = Launch::detect()? else {
        gpus.map(check_visible).transpose()?;
        let count = arguments.count(device, default_gpus);
        return Ok(if count > 1 { Way::Start(count) } else { Way::Alone });
    };
    let Launch { launcher, size, local_rank, .. } = launch;
    ensure!(gpus.is_none_or(|gpus| gpus == size), "--gpus contradicts the launcher, which started {size} ranks");
    let gpu = match device {
        Device::Cuda(ordinal) => Some(ordinal),
        Device::Gpus => Some(local_rank),
        _ => None,
    };
    gpu.map(|ordinal| check_visible(ordinal + 1)).transpose()?;
    match (launcher, gpu) {
        (Launcher::Torchrun | Launcher::Srun, Some(gpu)) => Ok(Way::Tcp(launch, gpu)),
        (Launcher::Torchrun, None) => {
            bail!("torchrun's {size} ranks need GPUs; on CPUs use mpirun, and a build with `--features mpi`")
        }
        _ if cfg!(feature = "mpi") => Ok(Way::Mpi(launch, gpu)),
        _ => bail!(
            "{size} ranks were started, but this build has no MPI; rebuild with `cargo build --release --features mpi`"
        ),
    }
}

/// Ends the process from the watching thread, and runs no handler that a hung device could block.
#[cfg(any(feature = "cuda", feature = "mpi"))]
pub(super) fn abort(why: String) {
    log::error!("error: {why}. All ranks end; a run resumes from its last checkpoint");
    signal_hook::low_level::exit(1);
}

#[cfg(feature = "mpi")]
fn join_mpi(Launch { rank, size, .. }: Launch, gpu: Option<usize>, timeout: Duration) -> Ranks {
    Ranks { gpu, ..Ranks::new(rank, size, Box::new(Mpi), super::Watch::start(Mpi, (rank, size), timeout, abort)) }
}

#[cfg_attr(not(any(feature = "cuda", feature = "mpi")), allow(dead_code))]
impl Ranks {
    /// Finds the ranks on this machine, and shares its cores among those that may use the same ones.
    fn settle_in(&mut self) -> Result<()> {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let cores = status.lines().find(|line| line.starts_with("Cpus_allowed:")).map(String::from);
        let own = (sysinfo::System::host_name(), cores);
        let all = self.gather(&own)?;
        let on_this_machine = |ranks: &[(Option<String>, _)]| ranks.iter().filter(|other| other.0 == own.0).count();
        (self.local_rank, self.local_size) = (on_this_machine(&all[..self.rank]), on_this_machine(&all));
        if std::env::var_os("RAYON_NUM_THREADS").is_none() {
            let threads =
                std::thread::available_parallelism()?.get() / all.iter().filter(|other| **other == own).count();
            rayon::ThreadPoolBuilder::new().num_threads(threads.max(1)).build_global()?;
        }
        Ok(())
    }

    fn work(mut self, work: impl FnOnce(&Arc<Self>) -> Result<()>) -> Result<()> {
        if !self.is_first() {
            progress::silence();
        }
        // Before any record whose layout could differ between versions.
        let version = vec![("the version of stretch".into(), env!("CARGO_PKG_VERSION").into())];
        let ready = checking_input(|| self.check_same(version)).and_then(|()| self.settle_in());
        let ranks = Arc::new(self);
        ranks.leave(ready.and_then(|()| work(&ranks)))
    }
}

/// Runs `work` on every rank. Without `--gpus` or a launcher, the device `cuda` stands for `default_gpus`.
pub fn together(
    asked: &Config,
    gpus: GpuArgs,
    default_gpus: usize,
    work: impl FnOnce(&Arc<Ranks>) -> Result<()>,
) -> Result<()> {
    #[cfg_attr(not(any(feature = "cuda", feature = "mpi")), allow(unused))]
    let timeout = Duration::from_secs_f64(asked.ranks.timeout_seconds);
    match checking_input(|| choose(asked.device, gpus, default_gpus))? {
        Way::Alone => work(&Ranks::alone()),
        #[cfg(feature = "cuda")]
        Way::Start(size) => {
            let children = nccl::Children::default();
            let outcome = nccl::start(size, timeout, &children).and_then(|ranks| ranks.work(work));
            children.end();
            outcome
        }
        #[cfg(feature = "cuda")]
        Way::Tcp(launch, gpu) => nccl::join_launched(&launch, gpu, timeout)?.work(work),
        #[cfg(feature = "mpi")]
        Way::Mpi(launch, gpu) => {
            let session = checking_input(|| Session::start(launch.rank, launch.size))?;
            let ranks = join_mpi(launch, gpu, timeout);
            #[cfg(feature = "cuda")]
            let ranks = match gpu {
                Some(gpu) => {
                    let id = ranks.broadcast(stretch_model::Nccl::new_id)?;
                    nccl::join((launch.rank, launch.size), gpu, &id, ranks.watch)?
                }
                None => ranks,
            };
            let outcome = ranks.work(work);
            if outcome.as_ref().err().is_none_or(crate::exit::Failure::was_printed) {
                session.finish();
            }
            outcome
        }
        #[cfg(not(all(feature = "cuda", feature = "mpi")))]
        _ => bail!("this build lacks the back end that the ranks need"),
    }
}
