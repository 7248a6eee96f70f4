//! Dropout whose mask is a function of a key, so that the backward pass needs no stored mask.

use crate::{
    Engine,
    cpu::each_row,
    engine::Backend,
    gpu::{Arg::*, Launch},
    host,
};
use anyhow::Result;
use candle_core::Tensor;

/// SplitMix64's output function: nearby inputs give unrelated outputs.
#[inline(always)]
pub fn mix(x: u64) -> u64 {
    let z = x.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

#[derive(Clone, Copy)]
pub struct Dropout {
    pub rate: f32,
    pub key: u64,
}

impl Engine {
    /// Zeroes a share `rate` of `x` and scales the rest up. With the same key it is its own gradient.
    pub(crate) fn dropout(&self, x: &Tensor, Dropout { rate, key }: Dropout) -> Result<Tensor> {
        let ((t, h), x) = (x.dims2()?, &x.contiguous()?);
        let (key, threshold, scale) = (mix(key), (f64::from(rate) * u64::MAX as f64) as u64, 1.0 / (1.0 - rate));
        let y = self.output((t, h), self.dtype())?;
        match &self.backend {
            Backend::Cpu(isa) => {
                let x: &[f32] = &host::read(x)?;
                each_row!(isa, &y, h, h, |row, y| {
                    for (i, (y, x)) in y.iter_mut().zip(&x[row * h..]).enumerate() {
                        *y = if mix(key ^ (row * h + i) as u64) < threshold { 0.0 } else { x * scale };
                    }
                });
            }
            Backend::Gpu(gpu) => {
                let args = [Out(&y), In(x), Long(key), Long(threshold), Float(scale), Long((t * h) as u64)];
                Launch::flat("dropout", t * h, &args).run(&**gpu)?;
            }
        }
        Ok(y)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::*;

    #[test]
    fn every_engine_drops_the_same_share_of_the_same_elements() {
        let x = random(1, 3 * 3585);
        let kept: Vec<bool> = (0..x.len() as u64).map(|i| mix(mix(7) ^ i) >> 62 != 0).collect();
        assert!((kept.iter().filter(|kept| **kept).count() as f64 / x.len() as f64 - 0.75).abs() < 0.02);
        let expected: Vec<f64> = x.iter().zip(kept).map(|(x, kept)| if kept { x / 0.75 } else { 0.0 }).collect();
        for engine in engines() {
            assert_close(
                &engine,
                &engine.dropout(&activation(&engine, &x, (3, 3585)), Dropout { rate: 0.25, key: 7 }).unwrap(),
                &expected,
            );
        }
    }
}
