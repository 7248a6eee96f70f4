//! NCCL: the back end on GPUs, and the processes that `--gpus` starts.

use super::{
    Collective, Ranks,
    join::abort,
    launch::Launch,
    tcp::Tcp,
    watch::{Patience, Watch},
};
use anyhow::{Context, Result, bail};
use std::{
    net::TcpListener,
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};
use stretch_model::{Gradient, Nccl};

const LOOPBACK: &str = "127.0.0.1";

impl Collective for Nccl {
    fn sum(&self, gradient: &mut Gradient) -> Result<()> {
        gradient.sum_over(self)
    }

    fn gather(&self, own: &[u8]) -> Result<Vec<u8>> {
        Nccl::gather(self, own)
    }

    fn broadcast(&self, bytes: &mut [u8]) -> Result<()> {
        Nccl::broadcast(self, bytes)
    }
}

/// Ranks 1 and up, where this process started them.
#[derive(Clone, Default)]
pub struct Children(Arc<Mutex<Vec<Child>>>);

impl Children {
    fn each(&self, mut act: impl FnMut(usize, &mut Child) -> Result<()>) -> Result<()> {
        (1..).zip(self.0.lock().unwrap_or_else(PoisonError::into_inner).iter_mut()).try_for_each(|(n, c)| act(n, c))
    }

    /// The same command again, as torchrun would start it. Signals reach this process alone, which passes them on.
    fn start(&self, size: usize, port: u16) -> Result<()> {
        for rank in 1..size {
            let mut command = Command::new(std::env::current_exe()?);
            command.args(std::env::args_os().skip(1)).stdin(Stdio::null()).process_group(0);
            let numbers = [("RANK", rank), ("LOCAL_RANK", rank), ("WORLD_SIZE", size), ("STRETCH_PORT", port.into())];
            command.envs(numbers.map(|(name, number)| (name, number.to_string()))).env("MASTER_ADDR", LOOPBACK);
            let child = command.spawn().with_context(|| format!("cannot start rank {rank}"))?;
            self.0.lock().unwrap_or_else(PoisonError::into_inner).push(child);
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        self.each(|rank, child| child.try_wait()?.map_or(Ok(()), |status| bail!("rank {rank} ended with {status}")))
    }

    pub fn kill(&self) {
        // This fails only for one that has already been waited for.
        let _ = self.each(|_, child| Ok(child.kill()?));
    }

    pub fn end(&self) {
        self.kill();
        let _ = self.each(|_, child| Ok(child.wait().map(drop)?));
    }
}

pub fn join((rank, size): (usize, usize), gpu: usize, id: &[u8], watch: Watch) -> Result<Ranks> {
    let nccl = watch.during(Patience::Limited, || Nccl::join(gpu, rank, size, id))?;
    Ok(Ranks { gpu: Some(gpu), ..Ranks::new(rank, size, Box::new(nccl), watch) })
}

/// Becomes the first of `size` ranks on this machine.
pub fn start(size: usize, timeout: Duration, children: &Children) -> Result<Ranks> {
    let (listener, id, doomed) = (TcpListener::bind((LOOPBACK, 0))?, Nccl::new_id()?, children.clone());
    children.start(size, listener.local_addr()?.port())?;
    let lines = Tcp::accept(&listener, size, &id, timeout, || children.check())?;
    let abort = move |why| {
        doomed.kill();
        abort(why)
    };
    join((0, size), 0, &id, Watch::start(lines, (0, size), timeout, abort))
}

/// Under torchrun or srun.
pub fn join_launched(launch: &Launch, gpu: usize, timeout: Duration) -> Result<Ranks> {
    let (Launch { rank, size, .. }, (host, port)) = (*launch, Launch::first_rank_address()?);
    let (lines, id) = if rank > 0 {
        Tcp::connect((&host, port), rank, size, timeout)?
    } else {
        // A machine's own name often stands for its loopback address there.
        let listener = TcpListener::bind((if host == LOOPBACK { LOOPBACK } else { "0.0.0.0" }, port));
        let listener = listener.with_context(|| format!("cannot listen on port {port}; set STRETCH_PORT"))?;
        let id = Nccl::new_id()?;
        (Tcp::accept(&listener, size, &id, timeout, || Ok(()))?, id)
    };
    join((rank, size), gpu, &id, Watch::start(lines, (rank, size), timeout, abort))
}
