//! Every call to an endpoint, on disk: both its cache and its account.

use crate::{Journal, Reply, journal::Place};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::{collections::HashMap, path::Path};

#[derive(Serialize, Deserialize)]
pub(super) struct Call {
    /// A hash of the address, the request and the chat's key.
    pub request: String,
    pub reply: Option<Reply>,
    /// Of the prompt and of the completion, as the server counted them.
    pub tokens: [u64; 2],
}

/// Since the run or the evaluation began, across resumes. A retry is a call; a reply from the cache is not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Usage {
    pub calls: u64,
    pub failed_calls: u64,
    pub prompt_tokens: u64,
    pub completion_tokens: u64,
}

#[derive(Default)]
struct Index {
    usage: Usage,
    replies: HashMap<String, Place>,
}

impl Index {
    fn add(&mut self, call: Call, place: Place) {
        let usage = &mut self.usage;
        usage.calls += 1;
        usage.failed_calls += u64::from(call.reply.is_none());
        usage.prompt_tokens = usage.prompt_tokens.saturating_add(call.tokens[0]);
        usage.completion_tokens = usage.completion_tokens.saturating_add(call.tokens[1]);
        self.replies.extend(call.reply.map(|_| (call.request, place)));
    }
}

pub(super) struct Ledger {
    journal: Journal,
    index: Index,
}

impl Ledger {
    pub fn open(path: &Path) -> Result<Self> {
        let mut index = Index::default();
        Ok(Self { journal: Journal::open(path, |call, place| index.add(call, place))?, index })
    }

    pub fn usage(&self) -> Usage {
        self.index.usage
    }

    pub fn reply_to(&self, request: &str) -> Result<Option<Reply>> {
        self.index.replies.get(request).map_or(Ok(None), |place| Ok(self.journal.read::<Call>(*place)?.reply))
    }

    pub fn record(&mut self, call: Call) -> Result<()> {
        let place = self.journal.append(&call)?;
        self.index.add(call, place);
        Ok(())
    }
}
