//! 95% intervals. They allow for which rows were drawn (problems, or seeds), and for nothing else.

use crate::group::mean;
use serde::Serialize;

const Z: f64 = 1.959_963_984_540_054;

/// Over the rows that have a value.
#[derive(Serialize)]
pub struct Estimate {
    pub value: Option<f64>,
    pub n: usize,
    pub interval: Option<[f64; 2]>,
}

/// With Wilson's interval.
pub fn share(rows: impl Iterator<Item = Option<bool>>) -> Estimate {
    let (hits, count) = rows.flatten().fold((0, 0), |(hits, count), hit| (hits + usize::from(hit), count + 1));
    let (k, n) = (hits as f64, count as f64);
    let [centre, reach] = [k + Z * Z / 2.0, Z * (k * (n - k) / n + Z * Z / 4.0).sqrt()].map(|part| part / (n + Z * Z));
    let interval = [(centre - reach).clamp(0.0, k / n.max(1.0)), (centre + reach).clamp(k / n.max(1.0), 1.0)];
    Estimate { value: (count > 0).then(|| k / n), n: count, interval: (count > 0).then_some(interval) }
}

/// With Student's interval, from two values up. From five its quantile comes from a series, then within 0.1%.
pub fn average(rows: impl Iterator<Item = Option<f64>>) -> Estimate {
    let values: Vec<f64> = rows.flatten().collect();
    let (value, n) = (mean(values.iter().copied()), values.len());
    let interval = value.filter(|_| n >= 2).map(|centre| {
        let freedom = n as f64 - 1.0;
        let series = [1.5896, 2.5559, 2.8225, 2.3723].into_iter().fold(0.0, |sum, term| (sum + term) / freedom) + Z;
        let quantile = [12.7062, 4.3027, 3.1824].get(n - 2).copied().unwrap_or(series);
        let variance = values.iter().map(|value| (value - centre).powi(2)).sum::<f64>() / freedom;
        [-1.0, 1.0].map(|side| centre + side * quantile * (variance / n as f64).sqrt())
    });
    Estimate { value, n, interval }
}

/// Over the rows that have a value in both.
#[derive(Serialize)]
pub struct Difference {
    n: usize,
    a: Option<f64>,
    b: Option<f64>,
    difference: Option<f64>,
    interval: Option<[f64; 2]>,
    only_a: usize,
    only_b: usize,
}

/// With Agresti and Min's interval, which adds half a pair to each of the four outcomes.
pub fn difference(rows: impl Iterator<Item = (Option<bool>, Option<bool>)>) -> Difference {
    let pairs: Vec<(bool, bool)> = rows.filter_map(|(a, b)| a.zip(b)).collect();
    let count = |outcome| pairs.iter().filter(|pair| **pair == outcome).count();
    let (n, both, only_a, only_b) = (pairs.len(), count((true, true)), count((true, false)), count((false, true)));
    let (gain, total) = (only_b as f64 - only_a as f64, n as f64 + 2.0);
    let reach = Z * ((only_a + only_b + 1) as f64 - gain * gain / total).sqrt();
    let of_all = |count: f64| (n > 0).then(|| count / n as f64);
    Difference {
        n,
        a: of_all((both + only_a) as f64),
        b: of_all((both + only_b) as f64),
        difference: of_all(gain),
        interval: (n > 0).then(|| [gain - reach, gain + reach].map(|end| (end / total).clamp(-1.0, 1.0))),
        only_a,
        only_b,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::iter::repeat_n;

    fn rounded(interval: Option<[f64; 2]>, places: i32) -> [f64; 2] {
        interval.unwrap().map(|end| (end * 10f64.powi(places)).round() / 10f64.powi(places))
    }

    #[test]
    fn shares_have_wilsons_interval() {
        for (hits, count, expected) in [(81, 263, [0.2553, 0.3662]), (0, 20, [0.0, 0.1611]), (1, 29, [0.0061, 0.1718])]
        {
            let share = share((0..count).map(|row| Some(row < hits)).chain([None]));
            assert_eq!((share.n, rounded(share.interval, 4)), (count, expected));
        }
        assert!(share([None].into_iter()).value.is_none());
    }

    /// The tables give 2.776 for four degrees of freedom, and 4.303 for two.
    #[test]
    fn a_mean_has_students_interval() {
        let values = || [1.0, 2.0, 3.0, 4.0, 5.0].into_iter().map(Some);
        assert_eq!(rounded(average(values().chain([None])).interval, 2), [1.04, 4.96]);
        assert_eq!(rounded(average(values().take(3)).interval, 2), [-0.48, 4.48]);
        assert_eq!((average(values().take(1)).value, average(values().take(1)).interval), (Some(1.0), None));
    }

    /// 86.5 and 150.5 of 1,602 give -0.03995, with a standard error of 0.009558.
    #[test]
    fn a_paired_difference_counts_only_rows_scored_in_both() {
        let outcomes = [(true, true, 794), (true, false, 150), (false, true, 86), (false, false, 570)];
        let rows = outcomes.into_iter().flat_map(|(a, b, count)| repeat_n((Some(a), Some(b)), count));
        let found = difference(rows.chain([(Some(true), None)]));
        assert_eq!((found.n, found.difference, rounded(found.interval, 3)), (1600, Some(-0.04), [-0.059, -0.021]));
    }
}
