//! `stretch score`.

use super::{
    chats::{read_chats, workload},
    model::{MachineArgs, ModelArgs},
};
use crate::support::output::Stdout;
use anyhow::{Result, ensure};
use std::{io::Write, path::PathBuf};

#[derive(clap::Args)]
pub struct Score {
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    machine: MachineArgs,
    /// JSON lines of {"messages": [{"role": ..., "content": ...}, ...]}
    #[arg(long, value_name = "CHAT_FILE")]
    data: PathBuf,
}

impl Score {
    pub fn run(&self) -> Result<()> {
        let config = self.machine.config()?;
        let (model, tokenizer) = self.model.open()?;
        let chats = read_chats(&self.data, &tokenizer, &model.architecture)?;
        let policy = self.model.load(config, model, &tokenizer, workload(&chats))?;
        for chat in chats {
            let logprobs = policy.logprobs(&chat.prompt, &chat.reply)?;
            let is_finite = logprobs.iter().all(|logprob| logprob.is_finite());
            ensure!(is_finite, "the model's output is not finite: its weights are damaged");
            writeln!(Stdout, "{}", serde_json::json!({"ids": chat.reply, "logprobs": logprobs}))?;
        }
        Ok(())
    }
}
