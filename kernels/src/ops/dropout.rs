//! Dropout whose mask is a function of a key, so that the backward pass needs no stored mask.

use crate::{
    Engine,
    cpu::each_row,
    engine::Backend,
    gpu::{Arg::*, Launch},
    host, mix,
};
use anyhow::Result;
use candle_core::Tensor;

/// Which elements are dropped. It follows a token's place in its own sequence, and not in the batch.
#[derive(Clone)]
pub struct Mask {
    rate: f32,
    /// [T, 3]: the halves of its sequence's key, and its place in that.
    tokens: Tensor,
    site: usize,
}

impl Mask {
    /// An unrelated one for the same tokens.
    pub fn at(&self, site: usize) -> Self {
        Self { site, ..self.clone() }
    }
}

impl Engine {
    /// For a batch of sequences, each a key and a length.
    pub fn mask(&self, rate: f32, sequences: impl Iterator<Item = (u64, usize)>) -> Result<Mask> {
        let of_sequence =
            |(key, length)| (0..length as u32).flat_map(move |place| [mix(key) as u32, (mix(key) >> 32) as u32, place]);
        let words: Vec<u32> = sequences.flat_map(of_sequence).collect();
        Ok(Mask { rate, tokens: self.upload(&words, (words.len() / 3, 3))?, site: 0 })
    }

    /// Zeroes a share of `x` and scales the rest up. With the same mask it is its own gradient.
    pub(crate) fn dropout(&self, x: &Tensor, Mask { rate, tokens, site }: &Mask) -> Result<Tensor> {
        let ((t, h), x) = (x.dims2()?, &x.contiguous()?);
        let (threshold, scale) = ((f64::from(*rate) * u64::MAX as f64) as u64, 1.0 / (1.0 - rate));
        let y = self.output((t, h), self.dtype())?;
        match &self.backend {
            Backend::Cpu(isa) => {
                let x: &[f32] = &host::read(x)?;
                let tokens: &[u32] = &host::read(tokens)?;
                each_row!(isa, &y, h, h, |row, y| {
                    let [low, high, place] = tokens.as_chunks().0[row].map(u64::from);
                    let key = mix((high << 32 | low) ^ *site as u64);
                    for (i, (y, x)) in y.iter_mut().zip(&x[row * h..]).enumerate() {
                        *y = if mix(key ^ (place * h as u64 + i as u64)) < threshold { 0.0 } else { x * scale };
                    }
                });
            }
            Backend::Gpu(gpu) => {
                let args = [Out(&y), In(x), In(tokens), Int(*site), Long(threshold), Float(scale), Int(h)];
                Launch::rows("dropout", t, h, &args).run(&**gpu)?;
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
        let of_sequence =
            |(key, tokens): (u64, u64)| (0..tokens * 3585).map(move |i| mix(mix(mix(key) ^ 5) ^ i) >> 62 != 0);
        let kept: Vec<bool> = [(7, 2), (8, 1)].into_iter().flat_map(of_sequence).collect();
        assert!((kept.iter().filter(|kept| **kept).count() as f64 / x.len() as f64 - 0.75).abs() < 0.02);
        let expected: Vec<f64> = x.iter().zip(kept).map(|(x, kept)| if kept { x / 0.75 } else { 0.0 }).collect();
        for engine in engines() {
            assert_close(
                &engine,
                &engine
                    .dropout(
                        &activation(&engine, &x, (3, 3585)),
                        &engine.mask(0.25, [(7, 2), (8, 1)].into_iter()).unwrap().at(5),
                    )
                    .unwrap(),
                &expected,
            );
        }
    }
}
