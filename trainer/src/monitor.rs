//! What follows a run as it goes: alarms in the log, and TensorBoard's events. Both are rebuilt from metrics.jsonl.

use crate::{
    alarms::{Alarm, Watch},
    config::Config,
    heldout::Point,
    progress::Bar,
    run_folder::{METRICS, read_log},
    tensorboard::Events,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::path::Path;

pub struct Monitor {
    watch: Watch,
    /// Where this rank has the run's folder.
    events: Option<Events>,
}

fn as_metrics(point: &Point) -> Value {
    json!({"step": point.step, "heldout": {"accuracy": point.accuracy}})
}

fn log(alarms: impl IntoIterator<Item = Alarm>, bar: &Bar) {
    for Alarm { step, name, message } in alarms {
        bar.println(&format!("alarm at step {step}, {name}: {message}"));
    }
}

impl Monitor {
    pub fn resume(run: Option<&Path>, config: &Config, curve: &[Point]) -> Result<Self> {
        let Some(run) = run else { return Ok(Self { watch: Watch::new(config), events: None }) };
        let (mut watch, mut events) = (Watch::new(config), Events::create(run)?);
        for line in read_log(&run.join(METRICS))? {
            let line = line?;
            watch.step(&line);
            events.add(&line)?;
        }
        for point in curve {
            watch.evaluation(point);
            events.add(&as_metrics(point))?;
        }
        Ok(Self { watch, events: Some(events) })
    }

    pub fn step(&mut self, metrics: &Value, bar: &Bar) -> Result<()> {
        log(self.watch.step(metrics), bar);
        self.events.iter_mut().try_for_each(|events| events.add(metrics))
    }

    pub fn evaluation(&mut self, point: Option<Point>, bar: &Bar) -> Result<()> {
        let Some(point) = point else { return Ok(()) };
        log(self.watch.evaluation(&point), bar);
        self.events.iter_mut().try_for_each(|events| events.add(&as_metrics(&point)))
    }
}
