//! Scalar code that the compiler turns into vector instructions: no branches, no library calls, and sums
//! kept in a fixed number of lanes.

use std::hint::black_box;

pub(crate) const LANES: usize = 16;

/// e^x within 2 ulp. Exactly 0 below -87, finite above 88, NaN for NaN.
#[inline(always)]
pub(crate) fn exp(x: f32) -> f32 {
    // Adding 1.5 * 2^23 rounds to an integer, which lands in the low bits.
    const ROUND: f32 = 12_582_912.0;
    const LN2_HIGH: f32 = 355.0 / 512.0;
    const LN2_LOW: f32 = -2.121_944_4e-4;
    let clamped = x.clamp(-87.0, 88.0);
    let shifted = clamped * std::f32::consts::LOG2_E + ROUND;
    let power = shifted - ROUND;
    let r = clamped - power * LN2_HIGH - power * LN2_LOW;
    let tail = 1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0 + r * (1.0 / 5040.0)));
    let series = 1.0 + r * (1.0 + r * (0.5 + r * (1.0 / 6.0 + r * tail)));
    let value = series * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    if x < -87.0 { 0.0 } else { value }
}

#[inline(always)]
pub(crate) fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

/// Without the barriers the compiler narrows the caller's vectors to suit these last steps, or makes them scalar.
#[inline(always)]
fn reduce(lanes: [f32; LANES], join: impl Fn(f32, f32) -> f32) -> f32 {
    let (lanes, mut quarter) = (black_box(&lanes), [0.0; 4]);
    for (lane, joined) in quarter.iter_mut().enumerate() {
        *joined = join(join(lanes[lane], lanes[lane + 8]), join(lanes[lane + 4], lanes[lane + 12]));
    }
    let quarter = black_box(&quarter);
    join(join(quarter[0], quarter[2]), join(quarter[1], quarter[3]))
}

#[inline(always)]
fn fold(values: &[f32], start: f32, join: impl Fn(f32, f32) -> f32 + Copy) -> f32 {
    let (blocks, rest) = values.as_chunks::<LANES>();
    let mut lanes = [start; LANES];
    for block in blocks {
        for lane in 0..LANES {
            lanes[lane] = join(lanes[lane], block[lane]);
        }
    }
    rest.iter().copied().fold(reduce(lanes, join), join)
}

#[inline(always)]
pub(crate) fn sum(values: &[f32]) -> f32 {
    fold(values, 0.0, |a, b| a + b)
}

#[inline(always)]
pub(crate) fn max(values: &[f32]) -> f32 {
    fold(values, f32::NEG_INFINITY, |a, b| if b > a { b } else { a })
}

#[inline(always)]
pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a_blocks, a_rest), (b_blocks, b_rest)) = (a.as_chunks::<LANES>(), b[..a.len()].as_chunks::<LANES>());
    let mut lanes = [0.0; LANES];
    for (a, b) in a_blocks.iter().zip(b_blocks) {
        for lane in 0..LANES {
            lanes[lane] += a[lane] * b[lane];
        }
    }
    let total = reduce(lanes, |a, b| a + b);
    a_rest.iter().zip(b_rest).fold(total, |total, (a, b)| total + a * b)
}

#[inline(always)]
pub(crate) fn inverse_rms(x: &[f32], epsilon: f32) -> f32 {
    1.0 / (dot(x, x) / x.len() as f32 + epsilon).sqrt()
}

/// Turns the gradient of `x * inverse_rms(x)` into that of `x`.
#[inline(always)]
pub(crate) fn rms_backward(gradient: &mut [f32], x: &[f32], epsilon: f32) {
    let scale = inverse_rms(x, epsilon);
    let pull = dot(gradient, x) * scale * scale / x.len() as f32;
    for (gradient, x) in gradient.iter_mut().zip(x) {
        *gradient = scale * (*gradient - pull * x);
    }
}

#[inline(always)]
pub(crate) fn add_into(out: &mut [f32], a: &[f32], b: &[f32]) {
    for ((out, a), b) in out.iter_mut().zip(a).zip(b) {
        *out = a + b;
    }
}

/// Writes `exp((x - top) * scale)` and returns the sum.
#[inline(always)]
pub(crate) fn exp_into(out: &mut [f32], x: &[f32], top: f32, scale: f32) -> f32 {
    for (out, x) in out.iter_mut().zip(x) {
        *out = exp((x - top) * scale);
    }
    sum(&out[..x.len()])
}

/// Turns scores into `exp(score - top)`, and returns their sum.
#[inline(always)]
pub(crate) fn exp_in_place(scores: &mut [f32]) -> f32 {
    let top = max(scores);
    for score in scores.iter_mut() {
        // Far smaller weights would give subnormal numbers, which slow products down many times.
        *score = exp(if *score - top < -50.0 { f32::NEG_INFINITY } else { *score - top });
    }
    sum(scores)
}

/// The nearest bf16, ties to even, in the low half. NaN stays NaN.
#[inline(always)]
pub(crate) fn bf16_bits(x: f32) -> u32 {
    let bits = x.to_bits();
    if x.is_nan() { 0x7fc0 } else { bits.wrapping_add(0x7fff + ((bits >> 16) & 1)) >> 16 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_matches_f64() {
        for step in -8700..8800 {
            let x = step as f32 / 100.0;
            assert!((f64::from(exp(x)) / f64::from(x).exp() - 1.0).abs() < 2.4e-7, "{x}");
        }
        assert_eq!(exp(f32::NEG_INFINITY), 0.0);
        assert!(exp(f32::NAN).is_nan());
    }

    #[test]
    fn bf16_rounding_matches_half() {
        for x in [0.0, 1.001, -1.003_906_3, 1.011_718_8, 3e38, f32::INFINITY, f32::NAN] {
            assert_eq!(bf16_bits(x), u32::from(half::bf16::from_f32(x).to_bits()), "{x}");
        }
    }
}
