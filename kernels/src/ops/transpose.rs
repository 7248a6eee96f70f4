//! Between the order by heads that attention has, and the order by tokens that products have.

use crate::{
    Engine,
    cpu::each_row,
    engine::Backend,
    gpu::{Arg::*, Launch, stride},
    host,
};
use anyhow::Result;
use candle_core::Tensor;

impl Engine {
    /// `y` may be some columns of a wider matrix.
    pub fn copy(&self, y: &Tensor, x: &Tensor) -> Result<()> {
        let (rows, columns) = x.dims2()?;
        self.transpose_as(y, x, (1, rows, columns))
    }

    /// [A, B, C] to [B, A C]
    pub(crate) fn transpose(&self, y: &Tensor, x: &Tensor) -> Result<()> {
        self.transpose_as(y, x, x.dims3()?)
    }

    fn transpose_as(&self, y: &Tensor, x: &Tensor, (a, b, c): (usize, usize, usize)) -> Result<()> {
        match &self.backend {
            Backend::Cpu(isa) => {
                let x: &[f32] = &host::read(x)?;
                each_row!(isa, y, a * c, a * c, |row, y| for (outer, y) in y.chunks_mut(c).enumerate() {
                    y.copy_from_slice(&x[(outer * b + row) * c..][..c]);
                });
                Ok(())
            }
            Backend::Gpu(gpu) => {
                Launch::rows("transpose", b, a * c, &[Out(y), In(x), stride(y), Int(a), Int(c)]).run(&**gpu)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::check::*;

    #[test]
    fn the_order_matches_candles() {
        for engine in engines() {
            for (a, b, c) in [(4, 3, 7 * 128), (3, 8, 4 * 128), (1, 5, 37)] {
                let (x, y) = (activation(&engine, &random(1, a * b * c), (a, b, c)), product_input(&engine, b, a * c));
                engine.transpose(&y, &x).unwrap();
                assert_close(&engine, &y, &values(&x.transpose(0, 1).unwrap()));
            }
        }
    }
}
