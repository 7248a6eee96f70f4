//! A progress bar on a terminal, and a line for each step anywhere else.

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};

pub struct Bar(ProgressBar);

impl Bar {
    pub fn new(name: &'static str, done: usize, steps: usize) -> Self {
        let style = ProgressStyle::with_template("{prefix} {bar:12} {pos}/{len} {wide_msg}").expect("a fixed template");
        let bar = ProgressBar::new(steps as u64).with_style(style).with_prefix(name).with_position(done as u64);
        bar.reset_eta();
        Self(bar.with_finish(ProgressFinish::Abandon))
    }

    pub fn step(&self, figures: &str) {
        self.advance(1, figures);
    }

    pub fn println(&self, line: &str) {
        self.0.suspend(|| eprintln!("{line}"));
    }

    pub fn advance(&self, amount: usize, figures: &str) {
        let bar = &self.0;
        bar.inc(amount as u64);
        let message = format!("{figures}, {:#} left", HumanDuration(bar.eta()));
        if bar.is_hidden() {
            eprintln!("{} {}/{}: {message}", bar.prefix(), bar.position(), bar.length().unwrap_or_default());
        }
        bar.set_message(message);
    }
}

pub fn figure(value: Option<f64>) -> String {
    value.map_or("-".into(), |value| format!("{value:.2}"))
}
