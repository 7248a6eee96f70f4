//! Finds evaluation texts that were trained on, also where a copy was reformatted or lightly corrected.

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
};

const RUN_WORDS: usize = 8;
/// The share of a text's runs of words that training must hold.
const SHARE: f64 = 0.8;

fn runs(text: &str) -> Vec<u64> {
    // Mamo writes line ends as a backslash and an n.
    let text = text.to_lowercase().replace("\\n", " ");
    let words: Vec<&str> = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let hash = |run: &[&str]| {
        let mut hasher = DefaultHasher::new();
        run.hash(&mut hasher);
        hasher.finish()
    };
    words.windows(words.len().clamp(1, RUN_WORDS)).map(hash).collect()
}

/// For each of the `evaluated` texts, whether it is for the most part in the `trained` ones.
pub fn were_trained_on<'a>(
    trained: impl Iterator<Item = impl AsRef<str>>,
    evaluated: impl Iterator<Item = &'a str>,
) -> Vec<bool> {
    let evaluated: Vec<Vec<u64>> = evaluated.map(runs).collect();
    // Training may have millions of texts, so only the runs that matter are kept.
    let sought: HashSet<&u64> = evaluated.iter().flatten().collect();
    let seen: HashSet<u64> = trained.flat_map(|text| runs(text.as_ref())).filter(|run| sought.contains(run)).collect();
    let was_seen = |runs: Vec<u64>| {
        !runs.is_empty() && runs.iter().filter(|run| seen.contains(run)).count() as f64 >= SHARE * runs.len() as f64
    };
    evaluated.into_iter().map(was_seen).collect()
}
