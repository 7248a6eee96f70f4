//! Author, solve, verify. Each stage makes only the calls that the store lacks, so the same code starts a duel,
//! resumes it and adds a player to it.

use crate::{
    format::{AUTHORING_CALLS, Authoring, Format},
    record::{Attempt, Problem, Status},
    screen::Screen,
    store::Store,
    verification::{self, Candidate, Verdict},
};
use anyhow::Result;
use rayon::prelude::*;
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use stretch_domains::{Prompt, Reply, data::sha256};

/// No player may have this name.
pub const VERIFIER: &str = "verifier";

pub struct Call<'a> {
    pub player: &'a str,
    pub chat: Prompt,
    pub key: u64,
    task: Value,
}

pub trait Host {
    /// Makes the calls, and gives `done` each one's place and reply as that comes. One that fails is left out.
    fn ask(&self, stage: &str, calls: &[Call], done: &(dyn Fn(usize, &Reply) -> Result<()> + Sync)) -> Result<()>;
}

/// That are still to be made, at most.
#[derive(Default, Serialize)]
pub struct Calls {
    pub authoring: usize,
    pub solving: usize,
    pub verifying: usize,
}

pub struct Tournament<'a> {
    /// In the order in which they joined, so that a new one changes nothing that the others have done.
    pub players: &'a [String],
    pub problems_per_author: usize,
    pub seed: u64,
    pub format: &'a dyn Format,
    pub store: &'a Store,
}

/// A problem on its way through the stages. While it is in play, its status is `Valid`.
struct Entry<'a> {
    problem: Problem,
    /// The author's next call, and how many are left with it.
    unwritten: Option<(Call<'a>, usize)>,
    candidates: Vec<Candidate>,
}

impl<'a> Tournament<'a> {
    fn key(&self, task: &Value) -> u64 {
        u64::from_str_radix(&sha256(format!("{}{task}", self.seed))[..16], 16).unwrap_or_default()
    }

    fn call(&self, player: &'a str, task: Value, chat: Prompt) -> Call<'a> {
        Call { player, chat, key: self.key(&task), task }
    }

    /// Without its thinking, which the store keeps.
    fn reply(&self, call: &Call) -> Option<Reply> {
        self.store.get::<Reply>(&call.task).map(|reply| reply.without_thinking())
    }

    fn make(&self, host: &dyn Host, stage: &str, calls: impl Iterator<Item = Call<'a>>) -> Result<()> {
        let calls: Vec<_> = calls.filter(|call| self.store.get::<Reply>(&call.task).is_none()).collect();
        host.ask(stage, &calls, &|place, reply| self.store.put(calls[place].task.clone(), reply))
    }

    /// As far as its author has written it.
    fn entry(&self, author: &'a str, number: usize) -> Entry<'a> {
        let (fields, task) =
            (self.format.fields(), |call: usize| json!({"player": author, "write": number, "call": call}));
        let (field, mut replies) = ((number - 1) % fields.len(), Vec::<Reply>::new());
        let mut entry =
            Entry { problem: Problem::unwritten(author, number, fields[field]), unwritten: None, candidates: vec![] };
        loop {
            match self.format.author(field, self.key(&task(0)), &replies) {
                Authoring::Ask(chat) => {
                    let call = self.call(author, task(replies.len() + 1), chat);
                    if let Some(reply) = self.reply(&call) {
                        replies.push(reply);
                        continue;
                    }
                    entry.unwritten = Some((call, AUTHORING_CALLS - replies.len()));
                }
                Authoring::Malformed(why) => {
                    entry.problem.text = replies.pop().map(|reply| reply.text).unwrap_or_default();
                    entry.problem.decide(Status::Excluded, format!("malformed: {why}"));
                }
                Authoring::Done(draft) => {
                    (entry.problem.text, entry.problem.authors_answer) = (draft.problem, draft.answer.clone());
                    entry.problem.decide(Status::Valid, "");
                    let (answer, reasoning) = (draft.answer, draft.solution);
                    entry.candidates.push(Candidate { answer, reasoning, is_authors: true, attempts: vec![] });
                }
            }
            return entry;
        }
    }

    fn entries(&self) -> Vec<Entry<'a>> {
        let of_author = |author: &'a String| (1..=self.problems_per_author).map(|number| self.entry(author, number));
        let (mut entries, mut screen): (Vec<_>, _) =
            (self.players.iter().flat_map(of_author).collect(), Screen::default());
        for Entry { problem, .. } in entries.iter_mut().filter(|entry| entry.problem.counts()) {
            if let Some(why) = screen.objection(problem) {
                problem.decide(Status::Excluded, why);
            }
        }
        entries
    }

    fn solving(&self, problem: &Problem) -> Vec<Call<'a>> {
        let call = |solver: &'a String| {
            let task = json!({"player": solver, "solve": problem.number, "of": problem.author});
            self.call(solver, task, self.format.solver_chat(&problem.text))
        };
        self.players.iter().filter(|player| **player != problem.author).map(call).collect()
    }

    /// Sorts the attempts among the candidates. An answer that could not be compared is a candidate of its own.
    fn collect(&self, Entry { problem, candidates, .. }: &mut Entry) -> Result<()> {
        for (place, call) in self.solving(problem).into_iter().enumerate() {
            let reply = self.reply(&call);
            let read = |reply| self.store.once(json!({"read": call.task}), || self.format.final_answer(reply));
            let answer = reply.as_ref().map(read).transpose()?.flatten();
            let correct = reply.as_ref().map(|_| false);
            problem.attempts.push(Attempt { solver: call.player.into(), answer: answer.clone(), correct });
            let Some((reply, answer)) = reply.zip(answer) else { continue };
            let same =
                |known: &str| self.store.once(json!({"compare": [known, answer]}), || self.format.same(known, &answer));
            let mut equal = candidates.iter().position(|known| known.answer == answer);
            for (index, known) in candidates.iter().enumerate() {
                if equal.is_none() && same(&known.answer)? == Some(true) {
                    equal = Some(index);
                }
            }
            match equal {
                Some(index) => candidates[index].attempts.push(place),
                None => candidates.push(Candidate {
                    answer,
                    reasoning: reply.text,
                    is_authors: false,
                    attempts: vec![place],
                }),
            }
        }
        candidates.sort_by_cached_key(|candidate| self.key(&json!([problem.author, problem.number, candidate.answer])));
        Ok(())
    }

    /// The verifier's call, if answers disagree or no solver has the author's.
    fn dispute(&self, Entry { problem, candidates, .. }: &Entry) -> Option<Call<'a>> {
        let is_agreed = matches!(&candidates[..], [only] if !only.attempts.is_empty());
        let is_tried = problem.attempts.iter().any(|attempt| attempt.correct.is_some());
        (is_tried && !is_agreed && self.format.calculate(&problem.text).is_none()).then(|| {
            let answers: Vec<_> = candidates.iter().map(|candidate| &candidate.answer).collect();
            let task = json!({"player": VERIFIER, "verify": problem.number, "of": problem.author, "answers": answers});
            self.call(VERIFIER, task, verification::chat(&problem.text, candidates))
        })
    }

    fn settle(&self, entry: &mut Entry) {
        let (dispute, Entry { problem, candidates, .. }) = (self.dispute(entry), entry);
        let calculated = self.format.calculate(&problem.text);
        let (verdict, judge) = match (dispute, &calculated) {
            (Some(call), _) => {
                let reply = self.reply(&call);
                problem.verification = reply.as_ref().map(|reply| reply.text.clone());
                (reply.and_then(|reply| verification::verdict(&reply, candidates.len())), "the verifier")
            }
            (_, Some(truth)) => {
                let right = (0..candidates.len()).filter(|place| candidates[*place].answer == *truth);
                (Some(Verdict::Right(right.collect())), "the calculator")
            }
            _ => (Some(Verdict::Right(vec![0])), "every answer"),
        };
        match verdict {
            _ if problem.attempts.iter().all(|attempt| attempt.correct.is_none()) => {
                problem.decide(Status::Missing, "no solver replied");
            }
            None => problem.decide(Status::Missing, "the verifier gave no verdict"),
            Some(Verdict::IllPosed) => problem.decide(Status::Excluded, "the verifier finds it ill-posed"),
            Some(Verdict::Right(right)) => {
                let right = || right.iter().map(|place| &candidates[*place]);
                right()
                    .flat_map(|candidate| &candidate.attempts)
                    .for_each(|place| problem.attempts[*place].correct = Some(true));
                problem.answer = calculated.or_else(|| right().next().map(|candidate| candidate.answer.clone()));
                match right().any(|candidate| candidate.is_authors) {
                    true => problem.decide(Status::Valid, format!("{judge} agrees with its author")),
                    false => problem.decide(Status::Overruled, format!("{judge} overrules its author")),
                }
            }
        }
        if !problem.counts() {
            problem.attempts.iter_mut().for_each(|attempt| attempt.correct = None);
        }
    }

    pub fn play(&self, host: &dyn Host) -> Result<Vec<Problem>> {
        self.format.prepare()?;
        for left in (1..=AUTHORING_CALLS).rev() {
            let due = self.entries().into_iter().filter_map(|entry| entry.unwritten).filter(|(_, own)| *own == left);
            self.make(host, &format!("authoring {}", AUTHORING_CALLS + 1 - left), due.map(|(call, _)| call))?;
        }
        let mut entries = self.entries();
        let mut in_play: Vec<_> = entries.iter_mut().filter(|entry| entry.problem.counts()).collect();
        self.make(host, "solving", in_play.iter().flat_map(|entry| self.solving(&entry.problem)))?;
        in_play.par_iter_mut().try_for_each(|entry| self.collect(entry))?;
        self.make(host, "verifying", in_play.iter().filter_map(|entry| self.dispute(entry)))?;
        in_play.into_iter().for_each(|entry| self.settle(entry));
        Ok(entries.into_iter().map(|entry| entry.problem).collect())
    }

    /// By player. It takes every problem that has attempts to come as disputed.
    pub fn calls_left(&self) -> Result<BTreeMap<&'a str, Calls>> {
        let mut all: BTreeMap<_, _> = self.players.iter().map(|name| (name.as_str(), Calls::default())).collect();
        let is_due = |call: &Call| self.store.get::<Reply>(&call.task).is_none();
        for mut entry in self.entries().into_iter().filter(|entry| entry.problem.status != Status::Excluded) {
            if let Some((call, left)) = &entry.unwritten {
                all.entry(call.player).or_default().authoring += left;
            }
            let due: Vec<_> = self.solving(&entry.problem).into_iter().filter(is_due).collect();
            due.iter().for_each(|call| all.entry(call.player).or_default().solving += 1);
            let may_be_disputed = !due.is_empty() || {
                self.collect(&mut entry)?;
                self.dispute(&entry).is_some_and(|call| is_due(&call))
            };
            all.entry(VERIFIER).or_default().verifying += usize::from(may_be_disputed);
        }
        Ok(all)
    }
}
