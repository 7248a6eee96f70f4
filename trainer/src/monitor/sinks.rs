//! Hands each step and each evaluation to all of a run's sinks.

use super::{alarms::Alarms, sink::Sink, tensorboard::Events, wandb::Wandb};
use crate::{rollout::heldout::Point, store::logs::read_metrics, train::metrics::Metrics};
use anyhow::Result;
use std::path::Path;

/// The default has no sinks, and is for the ranks that have no folder.
#[derive(Default)]
pub struct Monitor {
    sinks: Vec<Box<dyn Sink>>,
}

impl Monitor {
    /// Catches up with the run so far. What the sinks say of that was logged when it happened.
    pub fn resume(run: &Path, alarms: Alarms, wandb: Option<Wandb>, curve: &[Point]) -> Result<Self> {
        let mut monitor = Self { sinks: vec![Box::new(alarms), Box::new(Events::create(run)?)] };
        if let Some(wandb) = wandb {
            monitor.sinks.push(Box::new(wandb));
        }
        for metrics in read_metrics(run)? {
            monitor.step(&metrics?)?;
        }
        for point in curve {
            monitor.evaluation(point)?;
        }
        Ok(monitor)
    }

    /// Returns lines for the log.
    pub fn step(&mut self, metrics: &Metrics) -> Result<Vec<String>> {
        self.tell_each(|sink| sink.step(metrics))
    }

    /// Likewise.
    pub fn evaluation(&mut self, point: &Point) -> Result<Vec<String>> {
        self.tell_each(|sink| sink.evaluation(point))
    }

    fn tell_each(&mut self, tell: impl Fn(&mut dyn Sink) -> Result<Vec<String>>) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        for sink in &mut self.sinks {
            lines.extend(tell(sink.as_mut())?);
        }
        Ok(lines)
    }
}
