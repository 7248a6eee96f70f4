//! What an arm's finished runs came to. Accuracies are held-out, from 0 to 1.

use super::{layout::run_name, manifest::ListedArm};
use crate::{
    store::summary::Summary,
    support::statistics::{Estimate, average, mean},
};
use anyhow::Result;
use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

pub struct ArmResults {
    pub arm: ListedArm,
    /// By seed.
    pub finished: BTreeMap<u64, Summary>,
}

impl ArmResults {
    pub fn read(folder: &Path, arm: ListedArm) -> Result<Self> {
        let mut finished = BTreeMap::new();
        for &seed in arm.errors.keys() {
            let run = folder.join(run_name(&arm.name, seed));
            if let Some(summary) = Summary::read(&run)?
                && summary.heldout.r#final.is_some()
            {
                finished.insert(seed, summary);
            }
        }
        Ok(Self { arm, finished })
    }

    pub fn seeds(&self) -> Vec<u64> {
        self.arm.errors.keys().copied().collect()
    }

    pub fn is_control(&self) -> bool {
        self.arm.control == self.arm.name
    }

    pub fn has_failed(&self, seed: u64) -> bool {
        let has_error = matches!(self.arm.errors.get(&seed), Some(Some(_)));
        has_error && !self.finished.contains_key(&seed)
    }

    pub fn failures(&self) -> usize {
        self.arm.errors.keys().filter(|&&seed| self.has_failed(seed)).count()
    }

    pub fn after_warmup(&self) -> Option<f64> {
        mean(self.finished.values().filter_map(|run| run.heldout.after_warmup.as_ref()?.accuracy))
    }

    pub fn final_accuracy_of(&self, seed: u64) -> Option<f64> {
        let run = self.finished.get(&seed)?;
        run.heldout.r#final.as_ref()?.accuracy
    }

    pub fn final_accuracy(&self) -> Estimate {
        average(self.finished.keys().map(|&seed| self.final_accuracy_of(seed)))
    }

    /// From its control among `arms`, seed by seed. A control has none from itself.
    pub fn difference(&self, arms: &[Self]) -> Estimate {
        let control =
            if self.is_control() { None } else { arms.iter().find(|other| other.arm.name == self.arm.control) };
        let of_seed = |seed: u64| {
            let own = self.final_accuracy_of(seed)?;
            let of_control = control?.final_accuracy_of(seed)?;
            Some(own - of_control)
        };
        average(self.finished.keys().copied().map(of_seed))
    }

    /// `None` until some run has a final accuracy.
    pub fn kinds_at_zero(&self) -> Option<usize> {
        let mut kinds = BTreeSet::new();
        for run in self.finished.values() {
            let Some(last) = &run.heldout.r#final else { continue };
            for (kind, accuracy) in &last.by_kind {
                if *accuracy == 0.0 {
                    kinds.insert(kind);
                }
            }
        }
        if self.final_accuracy().value.is_some() { Some(kinds.len()) } else { None }
    }

    pub fn generated_tokens(&self) -> Option<f64> {
        mean(self.finished.values().map(|run| run.generated_tokens as f64))
    }
}
