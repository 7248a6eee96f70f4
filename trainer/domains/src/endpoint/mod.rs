//! A client for OpenAI-compatible endpoints. docs/models.md#endpoints says what it does on each kind of failure.

mod ledger;
mod response;
mod settings;
#[cfg(test)]
mod tests;

pub use ledger::Usage;
pub use settings::Settings;

use crate::{Chat, Message, Prompt, Reply, data::sha256};
use anyhow::{Context, Result, bail, ensure};
use ledger::{Call, Ledger};
use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};
use reqwest::{Url, blocking::Client, header::RETRY_AFTER, redirect::Policy};
use response::Outcome;
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, BTreeSet},
    io::Read,
    path::Path,
    sync::{Condvar, Mutex, MutexGuard, Once, OnceLock, PoisonError},
    time::Duration,
};

const MAX_RESPONSE_BYTES: usize = 4 << 20;
const HARMLESS_PROMPT: &str = "Reply with the word OK.";
const MAX_WAIT_SECONDS: f64 = 60.0;
/// Requests in a row that fail all their tries, after which the endpoint counts as down.
const MAX_FAILURES_IN_A_ROW: usize = 32;
/// A shorter key is a placeholder for a local server, and may well be a word of a reply.
const MIN_SECRET_BYTES: usize = 8;

pub struct Endpoint {
    /// Its table in the settings.
    name: String,
    settings: Settings,
    url: Url,
    key: Option<String>,
    client: Client,
    callers: ThreadPool,
    state: Mutex<State>,
    /// Told whenever `State::under_way` shrinks.
    answered: Condvar,
    // Each is warned of once.
    first_retry: Once,
    dropped_prefill: Once,
    /// Then a prompt that it refuses is the policy's doing, and gets a reply that is cut off.
    pub reads_the_policy: bool,
}

struct State {
    ledger: Ledger,
    /// With those still under way.
    calls: u64,
    failures_in_a_row: usize,
    /// Since it was opened. Then its address and its settings are known to be right.
    has_replied: bool,
    lasting_fault: Option<String>,
    /// The requests that some thread is asking for.
    under_way: BTreeSet<String>,
}

impl Endpoint {
    /// `ledger` is the file that holds its calls.
    pub fn open(name: &str, settings: &Settings, ledger: &Path) -> Result<Self> {
        let ledger = Ledger::open(ledger)?;
        Ok(Self {
            name: name.into(),
            settings: settings.clone(),
            url: settings.url()?,
            key: settings.key(name)?,
            // A redirect could take the prompts to a host that the user never named.
            client: Client::builder().redirect(Policy::none()).build()?,
            callers: ThreadPoolBuilder::new().num_threads(settings.concurrency).build()?,
            state: Mutex::new(State {
                calls: ledger.usage().calls,
                ledger,
                failures_in_a_row: 0,
                has_replied: false,
                lasting_fault: None,
                under_way: BTreeSet::new(),
            }),
            answered: Condvar::new(),
            first_retry: Once::new(),
            dropped_prefill: Once::new(),
            reads_the_policy: false,
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn usage(&self) -> Usage {
        self.state().ledger.usage()
    }

    fn start_call(&self) -> Result<()> {
        let (mut state, name, Settings { call_limit, token_limit, .. }) = (self.state(), &self.name, &self.settings);
        if let Some(fault) = &state.lasting_fault {
            bail!("{fault}");
        }
        let Usage { prompt_tokens, completion_tokens, .. } = state.ledger.usage();
        ensure!(*call_limit == 0 || state.calls < *call_limit, "{name}.call_limit is reached; raise it to go on");
        ensure!(
            *token_limit == 0 || prompt_tokens.saturating_add(completion_tokens) < *token_limit,
            "{name}.token_limit is reached; raise it to go on"
        );
        state.calls += 1;
        Ok(())
    }

    /// The status, the seconds that the server asks us to wait, and the body.
    fn post(&self, body: &Value) -> Result<(u16, Option<f64>, Vec<u8>)> {
        let timeout = Duration::from_secs_f64(self.settings.timeout_seconds);
        let request = self.client.post(self.url.clone()).timeout(timeout).json(body);
        let response = self.key.iter().fold(request, |request, key| request.bearer_auth(key)).send()?;
        let wait = response.headers().get(RETRY_AFTER).and_then(|wait| wait.to_str().ok()?.parse().ok());
        let (status, mut bytes) = (response.status().as_u16(), Vec::new());
        response.take(MAX_RESPONSE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        Ok((status, wait, bytes))
    }

    /// A server that has replied may be restarting. One that never has is not there.
    fn without_response(&self, error: &anyhow::Error) -> Outcome {
        let cause = error.root_cause().to_string();
        let is_unreachable =
            error.downcast_ref().is_some_and(|error: &reqwest::Error| error.is_connect() && !error.is_timeout());
        if is_unreachable && !self.state().has_replied {
            return Outcome::Lasting(format!("it cannot be reached; check that it is running ({cause})"));
        }
        Outcome::Passing(cause)
    }

    fn call(&self, request: &str, body: &Value) -> Result<(Outcome, Option<f64>)> {
        self.start_call()?;
        let ((outcome, tokens), wait) = match self.post(body) {
            Err(error) => ((self.without_response(&error), [0; 2]), None),
            Ok((_, _, bytes)) if bytes.len() > MAX_RESPONSE_BYTES => {
                let why = format!("the response is past the limit of {} MiB", MAX_RESPONSE_BYTES >> 20);
                ((Outcome::Refused(why), [0; 2]), None)
            }
            Ok((status, wait, bytes)) => {
                // Some servers repeat the key in their errors.
                let secret = self.key.iter().filter(|key| key.len() >= MIN_SECRET_BYTES);
                let text = secret.fold(String::from_utf8_lossy(&bytes).into(), |text: String, key| {
                    text.replace(key, "[key]").replace(&key.replace('/', "\\/"), "[key]")
                });
                (response::interpret(status, &text), wait)
            }
        };
        let reply = if let Outcome::Replied(reply) = &outcome { Some(reply.clone()) } else { None };
        self.state().has_replied |= reply.is_some();
        self.state().ledger.record(Call { request: request.into(), reply, tokens })?;
        Ok((outcome, wait))
    }

    fn stop(&self, fault: String) -> anyhow::Error {
        anyhow::anyhow!(self.state().lasting_fault.get_or_insert(fault).clone())
    }

    /// Tries again after a passing fault, as often as the settings allow.
    fn call_patiently(&self, request: &str, body: &Value) -> Result<Outcome> {
        for tries in 0..self.settings.retries {
            let (outcome, asked_wait) = self.call(request, body)?;
            let Outcome::Passing(why) = &outcome else { return Ok(outcome) };
            self.first_retry.call_once(|| log::warn!("warning: a call to the {} is tried again: {why}", self.name));
            let backoff = self.settings.retry_seconds * 2f64.powi(tries as i32) * rand::random_range(0.5..1.5);
            let wait = backoff.max(asked_wait.unwrap_or(0.0)).min(MAX_WAIT_SECONDS);
            std::thread::sleep(Duration::from_secs_f64(wait));
        }
        Ok(self.call(request, body)?.0)
    }

    /// Whether a rejection is the prompt's doing shows in whether the same settings work with another.
    fn accepts_the_settings(&self) -> Result<bool> {
        if self.state().has_replied {
            return Ok(true);
        }
        let body = self.body(&Prompt::new(vec![Message::user(HARMLESS_PROMPT)]))?;
        let outcome = self.call_patiently(&sha256(body.to_string()), &body)?;
        Ok(!matches!(outcome, Outcome::Rejected(_) | Outcome::Lasting(_)))
    }

    fn body(&self, chat: &Prompt) -> Result<Value> {
        ensure!(chat.tools.is_none(), "tools need a local model");
        if chat.prefill.is_some() {
            let name = &self.name;
            self.dropped_prefill.call_once(|| {
                log::warn!("warning: the {name} is not sent the begun reply (prefill) that a local model continues");
            });
        }
        let mut body = Value::Object(self.settings.request()?);
        body["messages"] = json!(chat.messages);
        Ok(body)
    }

    fn reply(&self, request: &str, body: &Value) -> Result<Option<Reply>> {
        if let Some(reply) = self.state().ledger.reply_to(request)? {
            return Ok(Some(reply));
        }
        let (why, is_refused) = match self.call_patiently(request, body)? {
            Outcome::Replied(reply) => {
                self.state().failures_in_a_row = 0;
                return Ok(Some(reply));
            }
            Outcome::Lasting(fault) => return Err(self.stop(fault)),
            Outcome::Rejected(why) if !self.accepts_the_settings()? => {
                return Err(self.stop(format!("{why}, whatever the prompt; see max_tokens_field and send_temperature")));
            }
            Outcome::Passing(why) => (why, false),
            Outcome::Refused(why) | Outcome::Rejected(why) => (why, true),
        };
        let refusal = (is_refused && self.reads_the_policy).then(|| Reply { text: String::new(), complete: false });
        let outcome = if refusal.is_some() { "counts as a failure" } else { "is unscored" };
        log::warn!("warning: a call to the {} failed, so its item {outcome}: {why}", self.name);
        let mut state = self.state();
        state.failures_in_a_row += 1;
        let is_down = state.failures_in_a_row >= MAX_FAILURES_IN_A_ROW;
        drop(state);
        if is_down {
            Err(self.stop(format!("{MAX_FAILURES_IN_A_ROW} requests in a row failed ({why})")))
        } else {
            Ok(refusal)
        }
    }

    /// Gives `done` each chat's place and its reply, as that comes. Equal chats with equal keys are sent once.
    /// A key only tells replies apart in the cache.
    pub fn reply_to_each(
        &self,
        chats: &[(Prompt, u64)],
        done: &(dyn Fn(usize, Option<Reply>) -> Result<()> + Sync),
    ) -> Result<()> {
        let mut requests: BTreeMap<String, (Value, Vec<usize>)> = BTreeMap::new();
        for (place, (chat, key)) in chats.iter().enumerate() {
            let body = self.body(chat)?;
            let request = sha256(json!([self.url.as_str(), body, key]).to_string());
            requests.entry(request).or_insert((body, Vec::new())).1.push(place);
        }
        if requests.is_empty() {
            return Ok(());
        }
        let ask = |(request, (body, places)): (&String, &(Value, Vec<usize>))| {
            let reply = self.reply(request, body);
            let reply =
                reply.with_context(|| format!("the {} at {} cannot be used", self.name, self.settings.base_url))?;
            places.iter().try_for_each(|place| done(*place, reply.clone()))
        };
        // A request that another thread is making is left to that one, and then found in the ledger.
        let is_taken = |state: &mut State| requests.keys().any(|request| state.under_way.contains(request));
        let mut state = self.answered.wait_while(self.state(), is_taken).unwrap_or_else(PoisonError::into_inner);
        state.under_way.extend(requests.keys().cloned());
        drop(state);
        let outcome =
            self.callers.install(|| Vec::from_iter(&requests).into_par_iter().with_max_len(1).try_for_each(ask));
        self.state().under_way.retain(|request| !requests.contains_key(request));
        self.answered.notify_all();
        outcome
    }
}

impl Chat for Endpoint {
    fn replies(&self, chats: &[(Prompt, u64)]) -> Result<Vec<Option<Reply>>> {
        let replies: Vec<OnceLock<_>> = chats.iter().map(|_| OnceLock::new()).collect();
        self.reply_to_each(chats, &|place, reply| {
            replies[place].get_or_init(|| reply);
            Ok(())
        })?;
        Ok(replies.into_iter().map(|reply| reply.into_inner().flatten()).collect())
    }
}
