use super::{
    chats::{read_chats, workload},
    export::check_empty,
    model::ModelArgs,
};
use crate::{
    config::defaults,
    exit::{check_interrupt, checking_input, defer_interrupts},
    files::save_adapter,
    output::Stdout,
    progress::{Bar, figure},
    ranks::Ranks,
    update::descend,
};
use anyhow::{Context, Result, ensure};
use std::{io::Write, path::PathBuf};
use stretch_model::{Adapter, Example, Loss, Optimiser, StepSize, Workload};

#[derive(clap::Args)]
pub struct Sft {
    #[command(flatten)]
    model: ModelArgs,
    /// JSON lines of {"messages": [...]}, taken in order and then again from the start
    #[arg(long, value_name = "CHAT_FILE")]
    data: PathBuf,
    #[arg(long, value_name = "N")]
    steps: usize,
    /// Chats in a step
    #[arg(long, value_name = "B", value_parser = clap::value_parser!(u16).range(1..))]
    batch: u16,
    /// The constant learning rate
    #[arg(long, value_name = "X")]
    lr: f64,
    /// Seeds a new adapter, where none is given
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// A new or empty folder for the PEFT adapter
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

impl Sft {
    pub fn run(&self) -> Result<()> {
        checking_input(|| {
            ensure!((0.0..=1.0).contains(&self.lr), "--lr must be from 0 to 1, not {}", self.lr);
            check_empty(&self.out)
        })?;
        let (mut model, tokenizer) = self.model.open()?;
        let (chats, base_name) = (read_chats(&self.data, &tokenizer, &model.architecture)?, model.source.name());
        checking_input(|| model.adapter.iter().try_for_each(|adapter| adapter.shape.check_trainable()))?;
        if model.adapter.is_none() {
            model.adapter = Some(Adapter::fresh(&model.architecture, defaults()?.lora_shape(), self.seed)?);
        }
        let mut policy = self.model.load(model, &tokenizer, Workload { optimisers: 1, ..workload(&chats) })?;
        checking_input(|| {
            std::fs::create_dir_all(&self.out).with_context(|| format!("cannot create {}", self.out.display()))
        })?;

        defer_interrupts()?;
        let ranks = Ranks::alone();
        let (mut optimiser, bar) = (Optimiser::new(&policy)?, Bar::new("step", 0, self.steps));
        let size = StepSize { rate: self.lr, weight_decay: 0.0, max_gradient_norm: 1.0 };
        let mut examples =
            chats.iter().cycle().map(|chat| Example::supervised(chat.prompt.clone(), chat.reply.clone()));
        for _ in (0..self.steps).take_while(|_| check_interrupt().is_ok()) {
            let batch: Vec<Example> = examples.by_ref().take(self.batch.into()).collect();
            bar.step(&format!(
                "loss {}",
                figure(
                    descend(&ranks, (&mut policy, &mut optimiser), ranks.deal(batch), &Loss::SUPERVISED, size)?.loss
                )
            ));
        }
        drop(bar);
        save_adapter(&self.out, &policy.adapter()?.to_peft(policy.base().architecture(), &base_name)?)?;
        writeln!(Stdout, "Adapter after {} steps: {}", optimiser.steps(), self.out.display())?;
        check_interrupt()
    }
}
