//! The residual sum.

use crate::{
    Engine,
    cpu::each_row,
    engine::Backend,
    gpu::{Arg::*, Launch},
    host,
};
use anyhow::Result;
use candle_core::Tensor;

impl Engine {
    /// `sum` must not share storage with `a` or `b`.
    pub fn add(&self, sum: &Tensor, a: &Tensor, b: &Tensor) -> Result<()> {
        let (_timer, (t, h)) = (self.timer("add"), sum.dims2()?);
        match &self.backend {
            Backend::Cpu(isa) => {
                let (a, b): (&[f32], &[f32]) = (&host::read(a)?, &host::read(b)?);
                each_row!(isa, sum, h, 2 * h, |row, sum| crate::cpu::math::add_into(sum, &a[row * h..], &b[row * h..]));
                Ok(())
            }
            Backend::Gpu(gpu) => Launch::rows("add", t, h, &[Out(sum), In(a), In(b), Int(h)]).run(&**gpu),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::check::*;

    #[test]
    fn sums_match_the_reference() {
        for engine in engines() {
            for (t, h) in [(2, 3584), (2, 4096), (3, 37)] {
                let (a, b, sum) = (random(1, t * h), random(2, t * h), engine.activations(t, h).unwrap());
                engine.add(&sum, &activation(&engine, &a, (t, h)), &activation(&engine, &b, (t, h))).unwrap();
                assert_close(&engine, &sum, &a.iter().zip(b).map(|(a, b)| a + b).collect::<Vec<_>>());
            }
        }
    }
}
