//! Which answers are in the batch, and which cache slots they have. No tensors.

use crate::{Request, Trace};
use std::ops::Range;
use stretch_kernels::Row;

/// Unused runs of slots, in order, none touching another.
#[derive(Clone)]
struct FreeSlots {
    runs: Vec<Range<usize>>,
}

impl FreeSlots {
    fn new(slots: usize) -> Self {
        Self { runs: std::iter::once(0..slots).collect() }
    }

    /// The lowest that fit, so that memory which is never needed is never touched.
    fn take(&mut self, length: usize) -> Option<Range<usize>> {
        let index = self.runs.iter().position(|run| run.len() >= length)?;
        let start = self.runs[index].start;
        self.runs[index].start += length;
        self.runs.retain(|run| !run.is_empty());
        Some(start..start + length)
    }

    fn give(&mut self, slots: Range<usize>) {
        let index = self.runs.partition_point(|run| run.start < slots.start);
        self.runs.insert(index, slots);
        self.runs.dedup_by(|next, run| {
            let touches = run.end == next.start;
            if touches {
                run.end = next.end;
            }
            touches
        });
    }
}

/// Which answer to which request a row draws.
#[derive(Clone, Copy)]
struct Owner {
    request: usize,
    answer: usize,
}

/// A request's answers so far.
struct Answers {
    traces: Vec<Trace>,
    unfinished: usize,
}

impl Answers {
    /// With room for every token, so that a step allocates nothing.
    fn new(count: usize, new_tokens: usize) -> Self {
        let mut traces = Vec::with_capacity(count);
        for _ in 0..count {
            traces.push(Trace {
                ids: Vec::with_capacity(new_tokens),
                logprobs: Vec::with_capacity(new_tokens),
                ..Trace::default()
            });
        }
        Self { traces, unfinished: count }
    }
}

/// How much a scheduler may give out.
#[derive(Clone, Copy)]
pub(crate) struct Capacity {
    pub rows: usize,
    pub slots: usize,
    /// Slots below this are never given out twice. The first requests get them, in order.
    pub pinned: usize,
}

pub(crate) struct Scheduler<'a> {
    requests: &'a [Request],
    new_tokens: usize,
    capacity: Capacity,
    free: FreeSlots,
    /// The first request that has not started.
    first_waiting: usize,
    /// It is known not to fit until a row leaves.
    blocked: bool,
    /// The batch, in the order of admission.
    pub running: Vec<Row>,
    /// By running row.
    owners: Vec<Owner>,
    /// By request that has started.
    answers: Vec<Answers>,
}

impl<'a> Scheduler<'a> {
    /// Each request must fit the rows, and the slots that are not pinned, by itself.
    pub fn new(requests: &'a [Request], new_tokens: usize, capacity: Capacity) -> Self {
        Self {
            requests,
            new_tokens,
            capacity,
            free: FreeSlots::new(capacity.slots),
            first_waiting: 0,
            blocked: false,
            running: Vec::new(),
            owners: Vec::new(),
            answers: Vec::with_capacity(requests.len()),
        }
    }

    /// Starts waiting requests while there is room for all their answers, which become the batch's last rows.
    pub fn admit(&mut self) -> &'a [Request] {
        let requests = self.requests;
        let first = self.first_waiting;
        while !self.blocked && self.first_waiting < requests.len() {
            match self.allocate(&requests[self.first_waiting]) {
                Some(rows) => self.start_next(rows),
                None => self.blocked = true,
            }
        }
        &requests[first..self.first_waiting]
    }

    /// A row for each answer. Takes all the slots that they need, or none.
    fn allocate(&mut self, request: &Request) -> Option<Vec<Row>> {
        if self.running.len() + request.keys.len() > self.capacity.rows {
            return None;
        }
        let mut free = self.free.clone();
        let prompt = free.take(request.prompt.len())?;
        let mut rows = Vec::with_capacity(request.keys.len());
        for key in &request.keys {
            let own = free.take(self.new_tokens)?;
            rows.push(Row::new(prompt.clone(), own, *key));
        }
        self.free = free;
        Some(rows)
    }

    fn start_next(&mut self, rows: Vec<Row>) {
        for answer in 0..rows.len() {
            self.owners.push(Owner { request: self.first_waiting, answer });
        }
        self.answers.push(Answers::new(rows.len(), self.new_tokens));
        self.running.extend(rows);
        self.first_waiting += 1;
    }

    /// Takes the rows' new draws. Finished rows leave, and go to `left` with their request and answer; a request
    /// whose last row left goes to `done`. False if a draw was not finite.
    pub fn collect(
        &mut self,
        mut left: impl FnMut(&Request, &Row, &Trace),
        done: &mut dyn FnMut(usize, Vec<Trace>),
    ) -> bool {
        let mut staying = 0;
        for index in 0..self.running.len() {
            let row = self.running[index];
            let owner = self.owners[index];
            let trace = &mut self.answers[owner.request].traces[owner.answer];
            for (id, logprob) in row.draws_from(trace.ids.len()) {
                if !logprob.is_finite() {
                    return false;
                }
                trace.ids.push(id);
                trace.logprobs.push(logprob);
            }
            if row.draws_left() > 0 {
                self.running[staying] = row;
                self.owners[staying] = owner;
                staying += 1;
                continue;
            }
            trace.stopped = row.stopped();
            left(&self.requests[owner.request], &row, trace);
            if let Some(traces) = self.finish(&row, owner.request) {
                done(owner.request, traces);
            }
        }
        self.running.truncate(staying);
        self.owners.truncate(staying);
        true
    }

    /// Frees a finished row's slots. Returns its request's answers if it was their last.
    fn finish(&mut self, row: &Row, request: usize) -> Option<Vec<Trace>> {
        self.blocked = false;
        self.deallocate(row.own());
        self.answers[request].unfinished -= 1;
        if self.answers[request].unfinished > 0 {
            return None;
        }
        self.deallocate(row.prompt());
        Some(std::mem::take(&mut self.answers[request].traces))
    }

    fn deallocate(&mut self, slots: Range<usize>) {
        if slots.start >= self.capacity.pinned {
            self.free.give(slots);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_slots_join_their_neighbours() {
        let mut free = FreeSlots::new(10);
        let first = free.take(3).unwrap();
        let middle = free.take(3).unwrap();
        let last = free.take(4).unwrap();
        assert_eq!(free.take(1), None);
        free.give(last);
        free.give(first);
        assert_eq!(free.take(5), None);
        free.give(middle);
        assert_eq!(free.take(10), Some(0..10));
    }
}
