//! The flag `--gpus`, for `train`, `fetch` and `bench`.

use crate::ranks::Gpus;

#[derive(clap::Args)]
pub struct GpuArgs {
    /// GPUs of this machine to use, with a process for each [default: every visible one; for bench, one]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    gpus: Option<u16>,
}

impl GpuArgs {
    pub fn asked(&self) -> Gpus {
        Gpus(self.gpus.map(usize::from))
    }
}
