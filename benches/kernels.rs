//! Times a layer's largest product, with its adapter, from one row to many: `cargo bench`. It takes the 7B width on
//! a GPU and the 135M width on a CPU. `stretch bench --profile` times every kernel within a whole step.

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use std::time::{Duration, Instant};
use stretch_kernels::{Engine, LoraWeights, Precision};

const RANK: usize = 16;
/// Weights are taken in turn from this much memory, so that none is in a cache.
const WEIGHT_BYTES: usize = 256 << 20;

fn main() -> Result<()> {
    let engine = Engine::cuda(0, Precision::Bf16).unwrap_or_else(|_| Engine::cpu(Precision::Bf16));
    let (h, f): (usize, usize) = if engine.is_gpu() { (3584, 18_944) } else { (576, 1536) };
    let random = |rows, columns| Tensor::rand(-1f32, 1.0, (rows, columns), engine.device())?.to_dtype(engine.dtype());
    let weight = random(2 * f, h)?.to_dtype(DType::BF16)?.to_device(&Device::Cpu)?;
    let bytes = 2 * weight.elem_count();
    let weights = (0..WEIGHT_BYTES.div_ceil(bytes)).map(|_| engine.freeze(&weight)).collect::<Result<Vec<_>>>()?;
    let lora = engine.lora(LoraWeights { a: random(h, 2 * RANK)?, b: vec![random(RANK, f)?; 2] }, 2.0, false)?;

    println!("{}, gate and up: {h} to {}\n rows   GFLOP/s   weights GB/s", engine.describe(), 2 * f);
    for rows in [1, 8, 64, 512, 4096] {
        let (input, y) = (engine.input(rows, h, 2 * RANK)?, engine.activations(rows, 2 * f)?);
        engine.copy(&input.x, &random(rows, h)?)?;
        let mut turns = weights.iter().cycle();
        let mut per_second = || {
            let (start, mut count) = (Instant::now(), 0.0);
            while start.elapsed() < Duration::from_millis(500) {
                turns.by_ref().take(8).try_for_each(|weight| engine.project(&y, &input, weight, Some(&lora), None))?;
                engine.device().synchronize()?;
                count += 8.0;
            }
            anyhow::Ok(count / start.elapsed().as_secs_f64())
        };
        // The first round warms up. A weight has two bytes, and takes two operations for each row.
        let gigabytes = engine.run(|| per_second().and_then(|_| per_second()))? * bytes as f64 / 1e9;
        println!("{rows:>5} {:>9.0} {gigabytes:>14.1}", gigabytes * rows as f64);
    }
    Ok(())
}
