//! What is evaluated: where the replies come from.

use super::Evaluation;
use crate::keys::{Key, Phase};
use anyhow::Result;
use stretch_domains::{Chat, Reply, endpoint::Endpoint};
use stretch_model::{ChatTokenizer, Policy, Request, Sampling};

pub enum Subject<'a> {
    Responses(Vec<Option<String>>),
    Endpoint(Box<Endpoint>),
    Local {
        policy: Box<Policy>,
        tokenizer: &'a ChatTokenizer,
        /// `None` where one is too long for the model.
        prompts: Vec<Option<Vec<u32>>>,
        new_tokens: usize,
    },
}

impl Subject<'_> {
    pub(super) fn replies(&self, evaluation: &Evaluation, rows: &[usize]) -> Result<Vec<Option<Reply>>> {
        match self {
            Self::Responses(all) => {
                Ok(rows.iter().map(|row| Some(Reply { text: all[*row].clone()?, complete: true })).collect())
            }
            Self::Endpoint(endpoint) => {
                let chats: Vec<_> = rows.iter().map(|row| evaluation.prompt(&evaluation.problems[*row])).collect();
                endpoint.replies(&chats.iter().map(Vec::as_slice).collect::<Vec<_>>())
            }
            Self::Local { policy, tokenizer, prompts, new_tokens } => {
                let key = Key::new(evaluation.config.seed, Phase::Heldout, 1);
                let request =
                    |row: &usize| Some(Request { prompt: prompts[*row].clone()?, keys: vec![key.at(*row).0] });
                let sampling = Sampling {
                    temperature: evaluation.config.eval.temperature as f32,
                    max_new_tokens: *new_tokens,
                    stop_tokens: tokenizer.stop_tokens(),
                    keep: false,
                };
                let requests: Vec<Request> = rows.iter().filter_map(request).collect();
                let mut traces = policy.sample(&requests, &sampling)?.into_iter().flatten();
                let reply = |row: &usize| {
                    let trace = prompts[*row].as_ref().and_then(|_| traces.next());
                    trace
                        .map(|trace| Ok(Reply { text: tokenizer.decode(&trace.ids)?, complete: trace.stopped }))
                        .transpose()
                };
                rows.iter().map(reply).collect()
            }
        }
    }

    pub(super) fn why_no_reply(&self) -> &'static str {
        match self {
            Self::Responses(_) => "its response is null",
            Self::Endpoint(_) => "the endpoint gave no reply",
            Self::Local { .. } => "the prompt is too long for the model, or for sampling.max_prompt_tokens",
        }
    }
}
