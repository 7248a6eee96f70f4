//! Intervals that allow both for which seeds were run and for which held-out problems were drawn.

use crate::{
    rollout::heldout::Accuracy,
    support::statistics::{Estimate, Z, average, mean},
};

/// The two reaches add as independent errors do.
fn widened(over_seeds: Estimate, variance_over_problems: Option<f64>) -> Estimate {
    let widen = |([low, high], centre): ([f64; 2], f64)| {
        let reach = ((high - low) / 2.0).hypot(Z * variance_over_problems.unwrap_or(0.0).sqrt());
        [centre - reach, centre + reach]
    };
    Estimate { interval: over_seeds.interval.zip(over_seeds.value).map(widen), ..over_seeds }
}

/// All seeds meet the same problems, so more seeds do not shrink it. Agresti and Coull's padding keeps it above 0.
fn binomial_variance(seeds: &[&Accuracy]) -> Option<f64> {
    let n = seeds.iter().map(|seed| seed.n).min()? as f64;
    let padded = (n * mean(seeds.iter().filter_map(|seed| seed.accuracy))? + 2.0) / (n + 4.0);
    Some(padded * (1.0 - padded) / (n + 4.0))
}

/// Problem by problem, with Agresti and Min's padding. `None` where a run did not store its outcomes.
fn paired_variance(pairs: &[(&Accuracy, &Accuracy)]) -> Option<f64> {
    let problems = pairs.iter().map(|(own, control)| own.outcomes.len().min(control.outcomes.len())).min()?;
    let gain = |problem| {
        mean(pairs.iter().filter_map(|(own, control)| Some(own.outcome(problem)? - control.outcome(problem)?)))
    };
    let gains: Vec<f64> = (0..problems).filter_map(gain).collect();
    let padded_n = gains.len() as f64 + 2.0;
    let squares = 1.0 + gains.iter().map(|gain| gain * gain).sum::<f64>();
    (problems > 0).then(|| (squares - gains.iter().sum::<f64>().powi(2) / padded_n) / padded_n.powi(2))
}

/// What a sweep's arms are compared by.
#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    Accuracy,
    /// Its intervals allow for the seeds alone, since a run does not store each problem's reward.
    MeanReward,
}

impl Measure {
    pub fn of(self, evaluation: &Accuracy) -> Option<f64> {
        if self == Self::Accuracy { evaluation.accuracy } else { evaluation.score }
    }

    pub fn estimate(self, seeds: &[&Accuracy]) -> Estimate {
        if self == Self::Accuracy { accuracy(seeds) } else { average(seeds.iter().map(|seed| seed.score)) }
    }

    pub fn difference(self, pairs: &[(&Accuracy, &Accuracy)]) -> Estimate {
        let gain = |(own, other): &(&Accuracy, &Accuracy)| Some(own.score? - other.score?);
        if self == Self::Accuracy { difference(pairs) } else { average(pairs.iter().map(gain)) }
    }
}

fn accuracy(seeds: &[&Accuracy]) -> Estimate {
    widened(average(seeds.iter().map(|seed| seed.accuracy)), binomial_variance(seeds))
}

/// For each seed, an arm's accuracy and its control's.
fn difference(pairs: &[(&Accuracy, &Accuracy)]) -> Estimate {
    let over_seeds = average(pairs.iter().map(|(own, control)| Some(own.accuracy? - control.accuracy?)));
    let (own, control): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
    let unpaired = || Some(binomial_variance(&own)? + binomial_variance(&control)?);
    widened(over_seeds, paired_variance(pairs).or_else(unpaired))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn solved(outcomes: &str) -> Accuracy {
        let accuracy = Some(outcomes.matches('1').count() as f64 / 12.0);
        Accuracy { accuracy, n: 12, outcomes: outcomes.into(), ..Accuracy::default() }
    }

    /// Padded, the variance is (2 - 1/14) / 14^2.
    #[test]
    fn one_problem_in_twelve_on_two_equal_seeds_is_within_chance() {
        let (own, control) = (solved("111000000000"), solved("110000000000"));
        let [low, high] = difference(&[(&own, &control); 2]).interval.unwrap();
        assert!((low + 0.1111).abs() < 1e-4 && (high - 0.2778).abs() < 1e-4, "{low} to {high}");

        let older = Accuracy { outcomes: String::new(), ..control.clone() };
        assert!(difference(&[(&own, &older); 2]).interval.unwrap()[0] < low);
        assert!(accuracy(&[&solved("000000000000"); 2]).interval.unwrap()[1] > 0.1);
    }
}
