//! Products of strided views, batched or not. cuBLAS does them on a GPU.

use crate::{
    Engine,
    cpu::{
        gemm::{self, Shape, Target},
        over_rows,
    },
    engine::Backend,
    gpu::{BlasCall, BlasMatrix},
    host,
};
use anyhow::{Result, bail, ensure};
use candle_core::Tensor;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Write {
    Replace,
    Add,
}

fn shape(tensor: &Tensor) -> Result<Shape> {
    match (tensor.dims(), tensor.stride()) {
        (&[rows, columns], &[down, across]) => Ok(Shape { sizes: [1, rows, columns], strides: [0, down, across] }),
        (&[batch, rows, columns], &[next, down, across]) => {
            Ok(Shape { sizes: [batch, rows, columns], strides: [next, down, across] })
        }
        _ => bail!("{tensor:?} is not a matrix or a batch of them"),
    }
}

/// The view's transpose as cuBLAS takes it: row-major storage, read by columns, is the transpose.
fn blas_transpose(tensor: &Tensor) -> Result<BlasMatrix> {
    let Shape { sizes: [_, rows, columns], strides: [batch_stride, down, across] } = shape(tensor)?;
    // The stride of a dimension of size 1 is arbitrary, and may be too small to be a leading dimension.
    let (transposed, leading) = if across == 1 || columns == 1 {
        (false, down.max(columns))
    } else if down == 1 || rows == 1 {
        (true, across.max(rows))
    } else {
        bail!("neither the rows nor the columns of {tensor:?} are contiguous")
    };
    Ok(BlasMatrix { tensor: tensor.clone(), transposed, leading, batch_stride })
}

impl Engine {
    /// Adds `a' b` to `c`. Both have a contiguous row for each token, and one of them has few columns.
    pub(crate) fn add_product_over_tokens(&self, a: &Tensor, b: &Tensor, c: &Tensor) -> Result<()> {
        let isa = match self.backend {
            Backend::Cpu(isa) if self.rounds(isa) => isa,
            _ => return self.matmul(&a.t()?, b, 1.0, Write::Add, c),
        };
        let (narrow, wide, c) = if a.dim(1)? <= b.dim(1)? { (a, b, c.clone()) } else { (b, a, c.t()?) };
        let [narrow_shape, wide_shape, c_shape] = [shape(narrow)?, shape(wide)?, shape(&c)?];
        let narrow = host::read(narrow)?;
        let wide = host::read(wide)?;
        host::write(&c, |c| over_rows::add_product(isa, (&narrow, narrow_shape), (&wide, wide_shape), c, c_shape))
    }

    /// Writes or adds `alpha * a * b` to the view `c`, which must not overlap `a` or `b`, or on a CPU share their storage.
    pub(crate) fn matmul(&self, a: &Tensor, b: &Tensor, alpha: f32, write: Write, c: &Tensor) -> Result<()> {
        let (a_shape, b_shape, c_shape) = (shape(a)?, shape(b)?, shape(c)?);
        let ([batch, m, k], n) = (a_shape.sizes, c_shape.sizes[2]);
        ensure!(b_shape.sizes == [batch, k, n] && c_shape.sizes == [batch, m, n], "{a:?} x {b:?} is not {c:?}");
        let add = write == Write::Add;
        match &self.backend {
            Backend::Cpu(isa) => {
                let (a, b) = (host::read(a)?, host::read(b)?);
                host::write(c, |c| {
                    gemm::multiply(*isa, (&a, a_shape), (&b, b_shape), Target { c, shape: c_shape, alpha, add });
                })
            }
            Backend::Gpu(gpu) => {
                // C' = B' A'
                let (a, b, c) = (blas_transpose(b)?, blas_transpose(a)?, blas_transpose(c)?);
                ensure!(!c.transposed, "a product's rows must be contiguous");
                gpu.gemm(&BlasCall { a, b, c, m: n, n: m, k, batch, alpha, beta: f32::from(add) })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::*;

    #[test]
    fn strided_batches_match_the_reference() {
        for engine in engines() {
            for (m, k, n) in [(1, 1, 1), (1, 9, 16), (5, 1, 3), (7, 300, 48), (31, 17, 1), (200, 16, 83)] {
                for (flip_a, flip_b) in [(false, false), (true, false), (false, true), (true, true)] {
                    let view = |seed, rows: usize, columns: usize, flip: bool| {
                        let (down, across) = if flip { (columns, rows) } else { (rows, columns) };
                        let wide = activation(&engine, &random(seed, 2 * down * (across + 3)), (2, down, across + 3));
                        let part = wide.narrow(2, 2, across).unwrap();
                        (if flip { part.t().unwrap() } else { part }, wide)
                    };
                    let (a, b, (c, wide)) = (view(1, m, k, flip_a).0, view(2, k, n, flip_b).0, view(3, m, n, false));
                    let (left, right, mut expected) = (values(&a), values(&b.t().unwrap()), values(&wide));
                    for (row, column) in (0..2 * m * n).map(|i| (i / n, i % n)) {
                        let product = dot(&left[row * k..][..k], &right[(row / m * n + column) * k..][..k]);
                        expected[row * (n + 3) + 2 + column] += 0.5 * product;
                    }
                    engine.matmul(&a, &b, 0.5, Write::Add, &c).unwrap();
                    assert_close(&engine, &wide, &expected);
                }
            }
        }
    }
}
