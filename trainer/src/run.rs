//! A whole run: evaluate, warm up, evaluate, self-play, evaluate. Each part is skipped if the state is past it.

use crate::{
    exit::Interrupted,
    heldout::{Accuracy, evaluate},
    monitor::Monitor,
    output::Stdout,
    progress::{Bar, figure, note},
    report,
    rollout::Rollout,
    run_folder::{ADAPTER, RunFolder, WARMUP},
    state::State,
    stretch,
    transcript::Line,
    warmup,
};
use anyhow::{Context, Result, bail};
use std::{collections::BTreeMap, io::Write, path::Path};
use stretch_domains::{Domain, printable};
use stretch_model::Optimiser;

pub struct Run<'a, D> {
    pub rollout: Rollout<'a, D>,
    /// On the first rank.
    pub folder: Option<RunFolder>,
    pub state: State,
}

impl<D: Domain> Run<'_, D> {
    pub fn execute(&mut self, stop_after: Option<usize>) -> Result<()> {
        self.write(|folder| folder.rewind_logs(&self.state))?;
        let outcome = self.warm_up().and_then(|()| self.self_play(stop_after));
        // An interrupt comes between steps. Any other failure may come within one, and must not be saved.
        if outcome.as_ref().is_err_and(|error| error.is::<Interrupted>()) {
            self.save()?;
        }
        let Some(RunFolder { path, .. }) = &self.folder else { return outcome };
        if let Err(error) = report::write_for_run(path) {
            log::warn!("warning: no report was made: {error:#}");
        }
        outcome.with_context(|| {
            format!("the run stopped; continue it with `stretch-train --resume {}`", path.display())
        })?;
        self.print_outcome(path)
    }

    fn write(&self, write: impl FnOnce(&RunFolder) -> Result<()>) -> Result<()> {
        self.folder.as_ref().map_or(Ok(()), write)
    }

    fn save(&mut self) -> Result<()> {
        let Rollout { config, ranks, endpoints, .. } = &self.rollout;
        if ranks.size > 1 {
            ranks.check_same(self.state.checksums()?)?;
        }
        self.folder.iter().try_for_each(|folder| folder.save(&mut self.state, config, endpoints))
    }

    fn evaluate(&self, when: &str) -> Result<Option<Accuracy>> {
        let size = self.rollout.config.eval.size;
        note(&format!("Evaluating {when} on {size} held-out problems"));
        let accuracy = evaluate(&self.rollout, &self.state.policy, size)?;
        note(&format!("Held-out accuracy {when}: {accuracy}"));
        Ok(Some(accuracy))
    }

    fn warm_up(&mut self) -> Result<()> {
        let config = self.rollout.config;
        if self.state.progress.heldout.after_warmup.is_some() {
            return Ok(());
        }
        if self.state.progress.heldout.base.is_none() {
            self.state.progress.heldout.base = self.evaluate("before training")?;
            self.save()?;
        }
        self.state.progress.heldout.after_warmup = if config.warmup.steps == 0 {
            self.state.progress.heldout.base.clone()
        } else {
            let bar = Bar::new("warm-up", self.state.progress.warmup_step, config.warmup.steps);
            while self.state.progress.warmup_step < config.warmup.steps {
                self.rollout.ranks.check_interrupt()?;
                bar.step(&format!("loss {}", figure(warmup::step(&self.rollout, &mut self.state)?.loss)));
                if self.state.progress.warmup_step.is_multiple_of(config.checkpoint.every) {
                    self.save()?;
                }
            }
            drop(bar);
            self.evaluate("after the warm-up")?
        };
        self.state.optimisers.supervised = Optimiser::new(&self.state.policy)?;
        self.write(|folder| folder.save_adapter(WARMUP, &self.state.policy, config))?;
        self.save()
    }

    fn is_over(&self) -> bool {
        self.rollout.config.is_over(self.state.progress.step, self.state.progress.generated_tokens)
    }

    fn evaluation_is_due(&self) -> bool {
        let (config, progress) = (self.rollout.config, &self.state.progress);
        let parts_done = |step, tokens| config.parts_done(config.eval.during + 1, step, tokens);
        let at_last = progress.heldout.during.last().map_or(0, |point| parts_done(point.step, point.generated_tokens));
        config.eval.size > 0 && parts_done(progress.step, progress.generated_tokens) > at_last
    }

    fn self_play(&mut self, stop_after: Option<usize>) -> Result<()> {
        let (config, progress) = (self.rollout.config, &self.state.progress);
        let curve = progress.heldout.curve(progress.step, progress.generated_tokens);
        let mut monitor = Monitor::resume(self.folder.as_ref().map(|folder| &*folder.path), config, &curve)?;
        let goes_on = |run: &Self| !run.is_over() && stop_after.is_none_or(|last| run.state.progress.step < last);
        if goes_on(self) {
            warmup::split_roles(&self.rollout, &mut self.state)?;
        }
        let bar = match config.budget_tokens {
            0 => Bar::new("step", self.state.progress.step, config.steps),
            budget => Bar::new("tokens", self.state.progress.generated_tokens, budget),
        };
        while goes_on(self) {
            self.rollout.ranks.check_interrupt()?;
            if self.evaluation_is_due() {
                let (step, tokens) = (self.state.progress.step, self.state.progress.generated_tokens);
                let point =
                    self.evaluate(&format!("after step {step}"))?.and_then(|accuracy| accuracy.at(step, tokens));
                self.state.progress.heldout.during.extend(point);
                monitor.evaluation(point, &bar)?;
                self.save()?;
            }
            let step = self.step(&mut monitor, &bar)?;
            if step.is_multiple_of(config.checkpoint.every) || !goes_on(self) {
                self.save()?;
            }
        }
        if self.is_over() && self.state.progress.heldout.r#final.is_none() {
            let (last, progress) = (self.evaluate("after self-play")?, &mut self.state.progress);
            monitor
                .evaluation(last.as_ref().and_then(|last| last.at(progress.step, progress.generated_tokens)), &bar)?;
            progress.heldout.r#final = last;
            self.save()?;
        }
        Ok(())
    }

    /// Takes and logs a step, and returns its number.
    fn step(&mut self, monitor: &mut Monitor, bar: &Bar) -> Result<usize> {
        let config = self.rollout.config;
        let (metrics, transcript) = stretch::step(&self.rollout, &mut self.state)?;
        self.state.progress.heldout.r#final = None;
        self.write(|folder| folder.append(&metrics, &transcript))?;
        let [p, valid, reward] =
            [metrics.scaffolder.p, metrics.scaffolder.valid, metrics.scaffolder.reward].map(figure);
        let tokens: usize = metrics.tokens_by_rank.iter().sum();
        let figures =
            format!("p {p}, valid {valid}, reward {reward}, {:.0} tok/s", tokens as f64 / metrics.seconds.total);
        match config.budget_tokens {
            0 => bar.step(&figures),
            _ => bar.advance(tokens, &format!("step {}, {figures}", metrics.step)),
        }
        monitor.step(&serde_json::to_value(&metrics)?, bar)?;
        if self.state.progress.flat_steps >= config.stretch.patience && !self.is_over() {
            self.state.progress.flat_steps = 0;
            self.save()?;
            bail!(
                "{} steps in a row had no mixed group, so nothing is being learned. {}",
                config.stretch.patience,
                diagnose(&transcript)
            );
        }
        Ok(metrics.step)
    }

    fn print_outcome(&self, path: &Path) -> Result<()> {
        let (progress, mut out) = (&self.state.progress, Stdout);
        let heldout = &progress.heldout;
        writeln!(out, "Held-out accuracy")?;
        for (when, accuracy) in heldout.described() {
            writeln!(out, "  {when:<14} {accuracy}")?;
        }
        if let Some(example) = heldout.r#final.as_ref().and_then(|accuracy| accuracy.example.as_ref()) {
            let [question, answer, reason] =
                [&example.question, &example.answer, &example.reason].map(|text| printable(text));
            writeln!(out, "\nQuestion: {question}\nAnswer: {answer}\nGrade: {reason}")?;
        }
        if progress.skipped_contexts > 0 {
            writeln!(
                out,
                "\nSkipped, as longer than sampling.max_prompt_tokens or for want of a prompt: {}",
                progress.skipped_contexts
            )?;
        }
        if heldout.r#final.is_none() {
            writeln!(
                out,
                "\nStopped after step {}. Continue with: stretch-train --resume {}",
                progress.step,
                path.display()
            )?;
        }
        Ok(writeln!(out, "\nAdapter: {}\nReport: {}", path.join(ADAPTER).display(), path.join(report::FILE).display())?)
    }
}

/// Why a step had no mixed group, and what to try.
fn diagnose(transcript: &[Line]) -> String {
    let (attempts, questions): (Vec<&Line>, Vec<&Line>) = transcript.iter().partition(|line| line.role == "learner");
    let (cause, lines) = match attempts.iter().filter(|line| line.reward.is_some_and(|reward| reward >= 1.0)).count() {
        _ if questions.is_empty() => return "Every context was too long: raise sampling.max_prompt_tokens".into(),
        _ if attempts.is_empty() => {
            ("The Scaffolder wrote no valid question: try a larger backbone or more warmup.steps", questions)
        }
        _ if attempts.iter().all(|line| line.reward.is_none()) => ("No attempt was scored", attempts),
        0 => (
            "The Learner solved nothing: try a larger backbone, more warmup.steps or more sampling.max_new_tokens",
            attempts,
        ),
        _ => return "The Learner's attempts all agree: try harder contexts or a higher sampling.temperature".into(),
    };
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    lines.iter().for_each(|line| *counts.entry(&line.reason).or_default() += 1);
    let commonest = counts.into_iter().max_by_key(|(_, count)| *count).unwrap_or_default().0;
    format!("{cause}. The commonest reason in the last step was \"{}\"", printable(commonest))
}
