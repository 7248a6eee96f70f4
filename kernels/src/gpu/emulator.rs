//! Runs the .cu sources on the CPU, in a child process under AddressSanitizer (see emulator.cpp).
//!
//! It shows wrong arithmetic, wrong launch sizes and argument types, reads and writes out of bounds, misaligned
//! loads, and missing barriers and waits. It cannot show races between blocks, cuBLAS itself, or speed.

use super::{Arg, BlasCall, BlasMatrix, Fp8Call, Gpu, Launch, Replay, planted};
use crate::{
    Precision, host,
    precision::{FP8_MULTIPLE, Quantised, from_e4m3},
};
use anyhow::{Context, Result, bail, ensure};
use candle_core::{DType, Tensor, WithDType};
use half::bf16;
use std::{
    env, fs,
    hash::{DefaultHasher, Hash, Hasher},
    io::{BufWriter, Read, Write},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex, PoisonError},
};

macro_rules! sources {
    ($($folder:literal $name:literal),*) => { [$(($name, include_str!(concat!("../", $folder, "/", $name)))),*] };
}

const SOURCES: &[(&str, &str)] = &sources![
    "gpu" "emulator.cpp", "gpu" "emulated_instructions.cpp", "gpu" "common.cu", "gpu" "kernels.cu",
    "gpu" "fast_kernels.cu", "gpu" "instruction_probe.cu", "gpu" "tiles.cu", "ops" "adamw.cu", "ops" "add.cu",
    "ops" "attention.cu", "ops" "decode_attention.cu", "ops" "dropout.cu", "ops" "flash_attention.cu", "ops" "fp8.cu",
    "ops" "head_norm.cu", "ops" "logprob.cu", "ops" "mma_decode.cu", "ops" "rms_norm.cu", "ops" "rope.cu",
    "ops" "rope_place.cu", "ops" "row.cu", "ops" "rows.cu", "ops" "sample.cu", "ops" "glu.cu", "ops" "transpose.cu",
    "ops" "wide.cu", "ops" "cut.cu", "ops" "attention_gate.cu", "ops" "delta_net/shape.cu",
    "ops" "delta_net/segments.cu", "ops" "delta_net/signals.cu", "ops" "delta_net/rule.cu",
    "ops" "delta_net/rule_backward.cu", "ops" "delta_net/gated_norm.cu"
];

/// Builds the emulator beside the running program, once for each version of the sources.
fn compile(precision: Precision, with_faults: bool) -> Result<PathBuf> {
    static COMPILING: Mutex<()> = Mutex::new(());
    let _turn = COMPILING.lock();
    let defines = if precision == Precision::F32 { &["-DACT=float"][..] } else { &["-DACT=bf16", "-DFAST"] };
    let prepared =
        |&(name, text): &(_, &str)| Ok((name, if with_faults { planted::plant(name, text)? } else { text.into() }));
    let sources: Vec<(&str, String)> = SOURCES.iter().map(prepared).collect::<Result<_>>()?;
    let mut hasher = DefaultHasher::new();
    (defines, &sources).hash(&mut hasher);
    let program = env::current_exe()?.with_file_name(format!("emulator-{:016x}", hasher.finish()));
    if program.exists() {
        return Ok(program);
    }
    let folder = tempfile::tempdir_in(program.parent().context("the program has no folder")?)?;
    fs::create_dir(folder.path().join("delta_net"))?;
    for (name, text) in sources {
        fs::write(folder.path().join(name), text)?;
    }
    let output = Command::new(env::var("CXX").unwrap_or("c++".into()))
        .args([
            "-std=c++17",
            "-O1",
            "-g",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-Wno-unknown-pragmas",
            "-fno-strict-aliasing",
        ])
        .args(["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "emulator.cpp", "-o", "emulator"])
        .args(defines)
        .current_dir(&folder)
        .output()
        .context("the CUDA emulator needs a C++ compiler, as `c++` or in CXX")?;
    ensure!(output.status.success(), "compiling the emulator:\n{}", String::from_utf8_lossy(&output.stderr));
    fs::rename(folder.path().join("emulator"), &program)?;
    Ok(program)
}

type Call = Box<dyn Fn(&Emulator) -> Result<()> + Send>;

pub(crate) struct Emulator {
    child: Mutex<Child>,
    /// The calls so far, during a capture.
    captured: Mutex<Option<Vec<Call>>>,
}

impl Emulator {
    /// `fault` is a place in `planted::FAULTS`.
    pub(crate) fn start(precision: Precision, fault: Option<usize>) -> Result<Self> {
        let child = Command::new(compile(precision, fault.is_some())?)
            .envs(fault.map(|number| (planted::VARIABLE, number.to_string())))
            .env("ASAN_OPTIONS", "detect_leaks=0:detect_stack_use_after_return=0")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        Ok(Self { child: Mutex::new(child), captured: Mutex::default() })
    }

    fn captured(&self) -> std::sync::MutexGuard<'_, Option<Vec<Call>>> {
        self.captured.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Emulator {
    fn drop(&mut self) {
        // Waiting closes the child's input, which ends it.
        let _ = self.child.get_mut().unwrap_or_else(PoisonError::into_inner).wait();
    }
}

fn send<T: WithDType>(pipe: &mut impl Write, way: &str, tensor: &Tensor) -> Result<()> {
    let values = host::read::<T>(tensor)?;
    writeln!(pipe, "{way}:{} {}", T::DTYPE.as_str(), size_of_val(&*values))?;
    // SAFETY: numbers have no padding.
    Ok(pipe.write_all(unsafe { values.align_to::<u8>() }.1)?)
}

fn receive<T: host::Writable>(pipe: &mut impl Read, tensor: &Tensor) -> Result<()> {
    // SAFETY: every bit pattern is a number.
    Ok(host::write(tensor, |values: &mut [T]| pipe.read_exact(unsafe { values.align_to_mut::<u8>() }.1))??)
}

fn widened(tensor: &Tensor) -> Result<Vec<f32>> {
    Ok(match tensor.dtype() {
        DType::BF16 => host::read::<bf16>(tensor)?.iter().map(|value| value.to_f32()).collect(),
        _ => host::read::<f32>(tensor)?.to_vec(),
    })
}

impl BlasMatrix {
    fn index(&self, matrix: usize, row: usize, column: usize) -> usize {
        let (fast, slow) = if self.transposed { (column, row) } else { (row, column) };
        matrix * self.batch_stride + slow * self.leading + fast
    }
}

impl Gpu for Emulator {
    fn name(&self) -> String {
        "emulated GPU".into()
    }

    fn free_memory(&self) -> Result<Option<u64>> {
        Ok(None)
    }

    fn launch(&self, launch: &Launch) -> Result<()> {
        if let Some(calls) = &mut *self.captured() {
            let Launch { kernel, grid, block, args, .. } = *launch;
            let owned: Vec<Arg<Tensor>> = args.iter().map(|arg| arg.map(|tensor| (*tensor).clone())).collect();
            calls.push(Box::new(move |emulator| {
                let args: Vec<_> = owned.iter().map(|arg| arg.map(|tensor| tensor)).collect();
                emulator.launch(&Launch::new(kernel, grid, block, &args))
            }));
            return Ok(());
        }
        let mut child = self.child.lock().unwrap_or_else(PoisonError::into_inner);
        let mut pipe = BufWriter::new(child.stdin.as_mut().context("no pipe to the emulator")?);
        let [x, y, z] = launch.grid;
        writeln!(pipe, "{} {x} {y} {z} {} {}", launch.kernel, launch.block, launch.args.len())?;
        for arg in launch.args {
            match arg {
                Arg::Int(value) => writeln!(pipe, "int {value}")?,
                Arg::Long(value) => writeln!(pipe, "long {value}")?,
                Arg::Float(value) => writeln!(pipe, "float {}", value.to_bits())?,
                Arg::In(tensor) | Arg::Out(tensor) => {
                    let way = if matches!(arg, Arg::In(_)) { "in" } else { "out" };
                    match tensor.dtype() {
                        DType::BF16 => send::<bf16>(&mut pipe, way, tensor)?,
                        DType::F64 => send::<f64>(&mut pipe, way, tensor)?,
                        DType::U8 => send::<u8>(&mut pipe, way, tensor)?,
                        DType::U32 => send::<u32>(&mut pipe, way, tensor)?,
                        _ => send::<f32>(&mut pipe, way, tensor)?,
                    }
                }
            }
        }
        pipe.flush()?;
        drop(pipe);
        let pipe = child.stdout.as_mut().context("no pipe from the emulator")?;
        for arg in launch.args {
            let Arg::Out(tensor) = arg else { continue };
            match tensor.dtype() {
                DType::BF16 => receive::<bf16>(pipe, tensor),
                DType::F64 => receive::<f64>(pipe, tensor),
                DType::U8 => receive::<u8>(pipe, tensor),
                DType::U32 => receive::<u32>(pipe, tensor),
                _ => receive::<f32>(pipe, tensor),
            }
            .with_context(|| format!("the emulator stopped in {}; its report is on standard error", launch.kernel))?;
        }
        Ok(())
    }

    fn capture(self: Arc<Self>, work: &dyn Fn() -> Result<()>) -> Result<Replay> {
        *self.captured() = Some(Vec::new());
        let (worked, calls) = (work(), self.captured().take().unwrap_or_default());
        worked?;
        Ok(Box::new(move || calls.iter().try_for_each(|call| call(&self))))
    }

    /// cuBLASLt's documented contract.
    fn fp8_gemm(&self, call: &Fp8Call) -> Result<()> {
        if let Some(calls) = &mut *self.captured() {
            let call = call.clone();
            calls.push(Box::new(move |emulator| emulator.fp8_gemm(&call)));
            return Ok(());
        }
        let (outputs, inputs) = call.weight.bytes.dims2()?;
        let sizes = [call.y.dim(0)?, outputs, inputs];
        ensure!(
            call.y.is_contiguous() && sizes.iter().all(|size| size.is_multiple_of(FP8_MULTIPLE)),
            "bad sizes for FP8"
        );
        let unpacked = |Quantised { bytes, scales }: &Quantised| {
            let (bytes, scales) = (host::read::<u8>(bytes)?, host::read::<f32>(scales)?);
            anyhow::Ok(Vec::from_iter(bytes.iter().enumerate().map(|(i, byte)| from_e4m3(*byte) * scales[i / inputs])))
        };
        let (x, weight) = (unpacked(&call.x)?, unpacked(&call.weight)?);
        let dot = |x: &[f32], w: &[f32]| x.iter().zip(w).map(|(x, w)| x * w).sum::<f32>();
        let sums = x.chunks(inputs).flat_map(|x| weight.chunks(inputs).map(|w| dot(x, w)));
        host::write(&call.y, |y: &mut [bf16]| {
            for (y, sum) in y.iter_mut().zip(sums) {
                *y = bf16::from_f32(if call.adds { sum + y.to_f32() } else { sum });
            }
        })
    }

    /// cuBLAS's documented contract: its checks on arguments, then the column-major product.
    fn gemm(&self, call: &BlasCall) -> Result<()> {
        if let Some(calls) = &mut *self.captured() {
            let call = call.clone();
            calls.push(Box::new(move |emulator| emulator.gemm(&call)));
            return Ok(());
        }
        let &BlasCall { ref a, ref b, ref c, m, n, k, batch, alpha, beta } = call;
        for (matrix, rows, columns) in [(a, m, k), (b, k, n), (c, m, n)] {
            ensure!(matrix.leading >= if matrix.transposed { columns } else { rows }, "leading dimension too small");
        }
        match [a, b, c].map(|matrix| matrix.tensor.dtype()) {
            [DType::BF16, DType::BF16, DType::BF16 | DType::F32] | [DType::F32, DType::F32, DType::F32] => {}
            types => bail!("cuBLAS does not multiply {types:?}"),
        }
        let (left, right, mut out) = (widened(&a.tensor)?, widened(&b.tensor)?, widened(&c.tensor)?);
        for (matrix, row, column) in (0..batch * m * n).map(|i| (i / (m * n), i % m, i / m % n)) {
            let sum: f32 = (0..k).map(|i| left[a.index(matrix, row, i)] * right[b.index(matrix, i, column)]).sum();
            let out = &mut out[c.index(matrix, row, column)];
            *out = alpha * sum + if beta == 0.0 { 0.0 } else { beta * *out };
        }
        match c.tensor.dtype() {
            DType::BF16 => host::write(&c.tensor, |c: &mut [bf16]| {
                c.iter_mut().zip(&out).for_each(|(c, out)| *c = bf16::from_f32(*out));
            }),
            _ => host::write(&c.tensor, |c: &mut [f32]| c.copy_from_slice(&out)),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        Engine, Precision,
        check::*,
        gpu::{Arg::*, Launch, WARP},
    };
    use candle_core::DType::{F32, U32};

    #[test]
    fn mma_and_ldmatrix_give_exactly_what_an_h100_gave() {
        let recorded: serde_json::Value = serde_json::from_str(include_str!("recorded_instructions.json")).unwrap();
        let numbers = |name: &str| serde_json::from_value::<Vec<f64>>(recorded[name].clone()).unwrap();
        for engine in Engine::all_for_cuda_kernels(Precision::Bf16).unwrap() {
            let given = |name, dtype| typed(&engine, &numbers(name), numbers(name).len(), dtype);
            let (a, b, c, rows) =
                (given("mma_a", U32), given("mma_b", U32), given("mma_c", F32), given("ldmatrix_row", U32));
            let [plain, transposed] = [(); 2].map(|()| engine.output(4 * WARP, U32).unwrap());
            let args = [Out(&c), Out(&plain), Out(&transposed), In(&a), In(&b), In(&rows)];
            Launch::new("instruction_probe", [1; 3], WARP, &args).run_fast(engine.gpu().unwrap()).unwrap();
            assert_eq!([&c, &plain, &transposed].map(values), ["mma_d", "ldmatrix", "ldmatrix_trans"].map(numbers));
        }
    }
}
