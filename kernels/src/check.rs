//! What the tests of every operation share.

use crate::{Engine, Precision, cpu::Isa, mix};
use candle_core::{DType, Shape, Tensor};

/// Every instruction set of this processor, the emulator, and the GPU if there is one; each in both precisions.
pub fn engines() -> Vec<Engine> {
    let mut engines = Vec::new();
    for precision in [Precision::F32, Precision::Bf16] {
        engines.extend(Isa::available().into_iter().map(|isa| Engine::cpu_with(isa, precision)));
        engines.extend(Engine::all_for_cuda_kernels(precision).unwrap());
    }
    engines
}

/// Values in [-1, 1) that bf16 holds exactly, so that every engine gets the same input.
pub fn random(seed: u64, count: usize) -> Vec<f64> {
    (0..count as u64).map(|i| (mix(mix(seed) ^ i) % 256) as f64 / 128.0 - 1.0).collect()
}

pub fn typed(engine: &Engine, values: &[f64], shape: impl Into<Shape>, dtype: DType) -> Tensor {
    engine.upload(values, shape).unwrap().to_dtype(dtype).unwrap()
}

pub fn activation(engine: &Engine, values: &[f64], shape: impl Into<Shape>) -> Tensor {
    typed(engine, values, shape, engine.dtype())
}

/// Where an operation writes a product's input: on a GPU, some columns of a wider matrix.
pub fn product_input(engine: &Engine, tokens: usize, width: usize) -> Tensor {
    engine.input(tokens, width, 1).unwrap().x
}

pub fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.flatten_all().unwrap().to_dtype(DType::F64).unwrap().to_vec1().unwrap()
}

/// The error may be a share of the largest expected value: 1e-5 for an f32 result, and 1e-2 (a few roundings)
/// for bf16. NaN fails.
#[track_caller]
pub fn assert_close(engine: &Engine, actual: &Tensor, expected: &[f64]) {
    assert_within(engine, actual, expected, actual.dtype() == DType::BF16);
}

#[track_caller]
pub fn assert_within(engine: &Engine, actual: &Tensor, expected: &[f64], bf16: bool) {
    let share = if bf16 { 1e-2 } else { 1e-5 };
    let tolerance = share * expected.iter().fold(0.0, |top: f64, x| top.max(x.abs()));
    let actual = values(actual);
    assert_eq!(actual.len(), expected.len());
    for (index, (a, e)) in actual.iter().zip(expected).enumerate() {
        assert!((a - e).abs() <= tolerance, "{} {:?}: [{index}] is {a}, not {e}", engine.describe(), engine.precision);
    }
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub fn log_softmax(logits: &[f64]) -> Vec<f64> {
    let top = logits.iter().copied().fold(f64::MIN, f64::max);
    let log_sum = logits.iter().map(|x| (x - top).exp()).sum::<f64>().ln();
    logits.iter().map(|x| x - top - log_sum).collect()
}

/// Confirms a reference gradient of `dy . forward(x)` by central differences along a random direction.
#[track_caller]
pub fn assert_is_gradient(forward: impl Fn(&[f64]) -> Vec<f64>, x: &[f64], dy: &[f64], gradient: &[f64]) {
    let direction = random(99, x.len());
    let at = |step: f64| dot(&forward(&x.iter().zip(&direction).map(|(x, d)| x + step * d).collect::<Vec<_>>()), dy);
    let (numeric, analytic) = ((at(1e-5) - at(-1e-5)) / 2e-5, dot(gradient, &direction));
    assert!((numeric - analytic).abs() <= 1e-6 * (1.0 + numeric.abs()), "{numeric} against {analytic}");
}
