//! Answers each message of the Learner as it ends, on other threads, so that nothing else waits for that.
//!
//! A response depends on its own episode alone, and so never on which episode ends first.

use anyhow::{Result, anyhow};
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::{
    collections::HashMap,
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, LazyLock, Mutex, PoisonError,
        mpsc::{self, Receiver, Sender},
    },
    thread::{self, Scope},
};
use stretch_domains::{Episode, Message};

/// These are apart from the model's threads, which must never wait for a program that hangs.
pub(super) static GRADERS: LazyLock<ThreadPool> = LazyLock::new(|| {
    ThreadPoolBuilder::new().num_threads(rayon::current_num_threads()).build().expect("threads can be started")
});

/// Messages that are equal in all of this get one response.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Said {
    /// It stands for the question. Where tools may have state, each episode has its own.
    pub setting: usize,
    pub before: Vec<String>,
    pub text: String,
    pub is_cut_off: bool,
}

enum Response {
    /// These places wait for it.
    Pending(Vec<usize>),
    Known(Episode),
}

pub struct Responder {
    jobs: Sender<(usize, Episode, Said)>,
    results: Receiver<(Said, Result<Episode>)>,
    responses: HashMap<Said, Response>,
    pending: usize,
    ready: Vec<(usize, Episode)>,
}

impl Responder {
    /// `respond` takes an attempt's place, its episode so far, and the new message. The threads end when this is dropped.
    pub(super) fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        threads: usize,
        respond: &'scope (impl Fn(usize, Episode, Message) -> Result<Episode> + Sync),
    ) -> Result<Self> {
        let (jobs, inbox) = mpsc::channel::<(usize, Episode, Said)>();
        let (outbox, results) = mpsc::channel();
        let inbox = Arc::new(Mutex::new(inbox));
        for _ in 0..threads {
            let inbox = inbox.clone();
            let outbox = outbox.clone();
            let next_job = move || inbox.lock().unwrap_or_else(PoisonError::into_inner).recv();
            thread::Builder::new().spawn_scoped(scope, move || {
                while let Ok((place, episode, said)) = next_job() {
                    let message = Message { is_cut_off: said.is_cut_off, ..Message::assistant(&said.text) };
                    let response = catch_unwind(AssertUnwindSafe(|| respond(place, episode, message)));
                    if outbox.send((said, response.unwrap_or_else(|_| Err(anyhow!("grading panicked"))))).is_err() {
                        break;
                    }
                }
            })?;
        }
        Ok(Self { jobs, results, responses: HashMap::new(), pending: 0, ready: Vec::new() })
    }

    pub(super) fn hand_over(&mut self, place: usize, episode: &Episode, said: Said) -> Result<()> {
        match self.responses.get_mut(&said) {
            Some(Response::Known(episode)) => self.ready.push((place, episode.clone())),
            Some(Response::Pending(places)) => places.push(place),
            None => {
                self.responses.insert(said.clone(), Response::Pending(vec![place]));
                self.pending += 1;
                self.jobs.send((place, episode.clone(), said))?;
            }
        }
        Ok(())
    }

    /// The episodes that have had their response since the last call, by place.
    /// If it `must_wait`, there are none only once nothing is pending.
    pub(super) fn take_ready(&mut self, must_wait: bool) -> Result<Vec<(usize, Episode)>> {
        while self.pending > 0 {
            let blocks = must_wait && self.ready.is_empty();
            let result = if blocks { Some(self.results.recv()?) } else { self.results.try_recv().ok() };
            let Some((said, episode)) = result else { break };
            let episode = episode?;
            self.pending -= 1;
            if let Some(Response::Pending(places)) = self.responses.insert(said, Response::Known(episode.clone())) {
                self.ready.extend(places.into_iter().map(|place| (place, episode.clone())));
            }
        }
        Ok(mem::take(&mut self.ready))
    }
}
