//! Warns when a score would come from problems that were trained on.

use crate::run_folder::stored_contexts;
use anyhow::Result;
use std::path::Path;
use stretch_domains::data::{CATALOGUE, GivenProblem, overlap, read_problems, read_text, sha256};

fn shared(trained: &[GivenProblem], evaluated: &[GivenProblem]) -> usize {
    let [trained, evaluated] = [trained, evaluated].map(|all| all.iter().map(|problem| problem.question.as_str()));
    overlap(trained, evaluated)
}

/// Looks at the evaluation sets that are cached, and at whether `source` is a copy of any other.
pub fn warn_about_contexts(source: &str, contexts: &[GivenProblem]) {
    let source = Path::new(source);
    let digest = source.is_file().then(|| read_text(source).ok().map(sha256)).flatten();
    for set in CATALOGUE.iter().filter(|set| set.for_evaluation && set.domain == "or") {
        let count = match set.cached().and_then(|path| read_problems(&path, &[]).ok()) {
            Some(problems) => shared(contexts, &problems),
            None if digest.as_deref() == set.sha256 => contexts.len(),
            None => 0,
        };
        if count > 0 {
            eprintln!("warning: the contexts overlap the evaluation set {} in {count} problems", set.name);
        }
    }
}

/// How many of the problems are among a run's contexts; `None` if it was given none.
pub fn with_run(run: &Path, problems: &[GivenProblem]) -> Result<Option<usize>> {
    let contexts = stored_contexts(run);
    if !contexts.exists() {
        return Ok(None);
    }
    let count = shared(&read_problems(&contexts, &[])?, problems);
    if count > 0 {
        eprintln!("warning: the run's training contexts overlap this data in {count} of {} problems", problems.len());
    }
    Ok(Some(count))
}
