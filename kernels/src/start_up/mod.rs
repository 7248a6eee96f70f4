//! Tries each fast path beside its plain twin before anything relies on it. A delta net's twin is the CPU.

mod trials;

use crate::{Activation, DeltaHeads, Engine, FastPath, FastPaths, Heads, Precision};
use anyhow::{Context, Result, ensure};
use candle_core::{DType, Tensor};
use std::fmt;

/// Of the twin's result, by length. Rounding in bf16 gives about 0.4%, and in FP8 about 4%.
const TOLERANCE: f64 = 0.015;
const FP8_TOLERANCE: f64 = 0.08;

/// The widths of the model that is to run.
#[derive(Clone, Copy)]
pub struct Widths {
    /// With a window if any layer has one.
    pub heads: Heads,
    /// A head's columns that RoPE turns.
    pub turned: usize,
    pub hidden: usize,
    pub feed_forward: usize,
    pub activation: Activation,
    pub delta_heads: Option<DeltaHeads>,
}

impl Widths {
    /// Whether a GPU's kernels can sample with heads of these widths.
    pub fn check_for_gpu(self) -> Result<()> {
        self.heads.check_for_gpu()?;
        self.delta_heads.map_or(Ok(()), DeltaHeads::check_for_gpu)
    }
}

#[derive(Debug, PartialEq)]
pub enum Finding {
    Agrees,
    SwitchedOff,
    Unsuited(&'static str),
    Failed(String),
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Agrees => write!(f, "agrees with its twin"),
            Self::SwitchedOff => write!(f, "is switched off"),
            Self::Unsuited(why) => write!(f, "is not used, since {why}"),
            Self::Failed(why) => write!(f, "failed, so its twin is used: {why}"),
        }
    }
}

/// NaN if either holds one.
fn distance(fast: &Tensor, twin: &Tensor) -> Result<f64> {
    let on_host = |tensor: &Tensor| tensor.flatten_all()?.to_dtype(DType::F32)?.to_vec1::<f32>();
    let (fast, twin) = (on_host(fast)?, on_host(twin)?);
    let squared_gap: f64 = fast.iter().zip(&twin).map(|(a, b)| f64::from(a - b).powi(2)).sum();
    Ok((squared_gap / twin.iter().map(|b| f64::from(*b).powi(2)).sum::<f64>()).sqrt())
}

fn compare(results: &trials::Results, twins: &trials::Results, tolerance: f64) -> Result<()> {
    for ((name, result), (_, twin)) in results.iter().zip(twins) {
        let distance = distance(result, twin)?;
        ensure!(distance <= tolerance, "its {name} is off by {distance:.3} of the twin's");
    }
    Ok(())
}

impl Engine {
    fn compare_with_twin(&self, path: FastPath, widths: Widths) -> Result<()> {
        let with = |paths| self.clone().with_fast_paths(paths);
        // A product is tried as it will run: with the paths before it that have passed.
        let is_product = matches!(path, FastPath::FusedLora | FastPath::Fp8);
        let goes_along =
            |other| is_product && matches!(other, FastPath::Graphs | FastPath::FusedLora) && self.fast.has(other);
        let fast = FastPaths::those(goes_along).with(path);
        let twins = trials::run(&with(FastPaths::NONE), path, widths).context("its twin cannot run")?;
        let tolerance = if path == FastPath::Fp8 { FP8_TOLERANCE } else { TOLERANCE };
        compare(&trials::run(&with(fast), path, widths)?, &twins, tolerance)
    }

    fn compare_delta_net_with_cpu(&self, widths: Widths) -> Result<()> {
        let twins = trials::run_delta_net(&Self::cpu(Precision::F32), widths)?;
        compare(&trials::run_delta_net(self, widths)?, &twins, TOLERANCE)
    }

    /// The engine with only those of its fast paths that work here, and what was found of each. A CPU has none to try.
    pub fn checked(mut self, widths: Widths) -> Result<(Self, Vec<(FastPath, Finding)>)> {
        if self.is_gpu() {
            widths.check_for_gpu()?;
        }
        let mut findings = Vec::new();
        for path in FastPath::ALL.into_iter().filter(|_| self.is_gpu()).collect::<Vec<_>>() {
            let finding = match path.obstacle(self.precision, widths.heads) {
                _ if !self.fast.has(path) => Finding::SwitchedOff,
                _ if path == FastPath::Fp8 && !self.has_fp8() => Finding::Unsuited("it needs an H100 or H200"),
                Some(why) => Finding::Unsuited(why),
                None => self
                    .compare_with_twin(path, widths)
                    .map_or_else(|error| Finding::Failed(format!("{error:#}")), |()| Finding::Agrees),
            };
            // After some faults, such as a bad address, CUDA lets a process do nothing more.
            let name = path.name();
            self.device()
                .synchronize()
                .with_context(|| format!("the GPU failed on a fast path; set gpu.{name} = false"))?;
            if finding != Finding::Agrees {
                self.fast = self.fast.without(path);
            }
            findings.push((path, finding));
        }
        if self.is_gpu() {
            self.compare_delta_net_with_cpu(widths).context(
                "this GPU does not compute the model's delta nets as a CPU does, so only device = \"cpu\" is safe",
            )?;
        }
        Ok((self, findings))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::planted::FAULTS;

    const SMALL: Widths = Widths {
        heads: Heads::new(1, 2, 64).with_window(Some(1024)),
        turned: 48,
        hidden: 80,
        feed_forward: 48,
        activation: Activation::GELU_TANH,
        delta_heads: None,
    };
    const WITH_DELTA_NET: Widths = Widths {
        delta_heads: Some(DeltaHeads { keys: 1, values: 2, key_width: 16, value_width: 24, taps: 4 }),
        ..SMALL
    };

    #[test]
    fn every_sound_path_agrees_with_its_twin() {
        let all = FastPaths::default().with(FastPath::Fp8);
        for engine in Engine::all_for_cuda_kernels(Precision::Bf16).unwrap() {
            let (engine, findings) = engine.with_fast_paths(all).checked(WITH_DELTA_NET).unwrap();
            let expected = if engine.has_fp8() { all } else { FastPaths::default() };
            assert_eq!(engine.fast_paths(), expected, "{findings:?}");
        }
    }

    #[test]
    fn sound_delta_nets_pass_at_the_widths_of_qwen() {
        let heads = DeltaHeads { keys: 1, values: 2, key_width: 128, value_width: 128, taps: 4 };
        for engine in Engine::all_for_cuda_kernels(Precision::Bf16).unwrap() {
            engine.compare_delta_net_with_cpu(Widths { delta_heads: Some(heads), ..SMALL }).unwrap();
        }
    }

    #[test]
    fn heads_that_are_too_wide_for_a_gpu_are_refused_at_the_start() {
        let widths = Widths { heads: Heads::new(1, 2, 512), ..SMALL };
        for engine in Engine::all_for_cuda_kernels(Precision::Bf16).unwrap() {
            let refusal = engine.checked(widths).err().unwrap();
            assert!(refusal.to_string().contains("up to 256, not 512"), "{refusal}");
        }
        assert!(Engine::cpu(Precision::F32).checked(widths).is_ok());
    }

    #[test]
    fn every_planted_fault_switches_its_path_off_or_stops_the_start() {
        if std::env::var_os("STRETCH_TEST_DEVICE").is_some() {
            return;
        }
        for fault in FAULTS {
            let own = FastPaths::those(|path| fault.name.starts_with(path.name()));
            let broken = Engine::emulated_with_fault(fault.name).unwrap().with_fast_paths(own);
            if own == FastPaths::NONE {
                let refusal = broken.checked(WITH_DELTA_NET).err().expect(fault.name);
                assert!(format!("{refusal:#}").contains("is off by"), "{}: {refusal:#}", fault.name);
                continue;
            }
            let (engine, findings) = broken.checked(SMALL).unwrap();
            let differs = |(_, finding): &(_, Finding)| finding.to_string().contains("is off by");
            assert!(
                engine.fast_paths() == FastPaths::NONE && findings.iter().any(differs),
                "{}: {findings:?}",
                fault.name
            );
        }
    }
}
