//! The chance that at least one of k samples is correct, by the unbiased estimate of Chen et al. (arXiv 2107.03374).

use crate::support::statistics::mean;
use serde_json::{Map, Value};

/// One less the chance that k of the `samples`, drawn without replacement, are all wrong.
fn of_record(samples: &[Option<bool>], k: usize) -> Option<f64> {
    let scored = samples.iter().flatten().count();
    let wrong = samples.iter().flatten().filter(|correct| !**correct).count();
    let next_is_wrong = |drawn: usize| wrong.saturating_sub(drawn) as f64 / (scored - drawn) as f64;
    (k <= scored).then(|| 1.0 - (0..k).map(next_is_wrong).product::<f64>())
}

/// By k, the mean over the records that have k scored samples.
pub fn by_k(records: &[Vec<Option<bool>>], samples: usize) -> Map<String, Value> {
    let at = |k: usize| mean(records.iter().filter_map(|samples| of_record(samples, k)));
    (1..=samples).map(|k| (k.to_string(), at(k).into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_the_share_of_subsets_with_a_correct_sample_and_leaves_out_the_unscored() {
        let samples = [Some(true), Some(false), None, Some(false), Some(true), Some(false)];
        for (k, expected) in [(1, 0.4), (2, 0.7), (3, 0.9), (4, 1.0), (5, 1.0)] {
            assert!((of_record(&samples, k).unwrap() - expected).abs() < 1e-12);
        }
        assert_eq!((of_record(&samples, 6), of_record(&[Some(false); 3], 3)), (None, Some(0.0)));
    }
}
