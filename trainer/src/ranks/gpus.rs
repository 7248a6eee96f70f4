//! The GPUs of this machine that a command is asked to use.

use crate::config::Device;
use anyhow::{Result, bail};

/// The value of `--gpus`, if it is given.
#[derive(Clone, Copy)]
pub struct Gpus(pub Option<usize>);

impl Gpus {
    /// The ranks that this machine gets where there is no launcher.
    pub fn count(self, device: Device, default: usize) -> usize {
        if device.resolved() != Device::Gpus {
            return 1;
        }
        let Self(asked) = self;
        asked.unwrap_or(default.max(1))
    }

    /// The device that `--gpus` implies, if it is given.
    pub fn device(self, chosen: Option<Device>) -> Result<Option<Device>> {
        let Self(Some(count)) = self else { return Ok(chosen) };
        match chosen {
            Some(Device::Cpu) => bail!("--gpus contradicts --device cpu; mpirun starts several ranks on CPUs"),
            Some(Device::Cuda(_)) if count == 1 => Ok(chosen),
            Some(one @ Device::Cuda(_)) => {
                bail!("--gpus contradicts --device {one}; choose several cards with CUDA_VISIBLE_DEVICES")
            }
            _ => Ok(Some(Device::Gpus)),
        }
    }
}
