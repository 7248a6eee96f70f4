//! Which answers are in the batch, and which cache slots they have. No tensors.

use crate::{Request, Trace};
use std::ops::Range;
use stretch_kernels::Row;

/// Unused runs of slots, in order, none touching another.
#[derive(Clone)]
struct Free(Vec<Range<usize>>);

impl Free {
    /// The lowest that fit, so that memory which is never needed is never touched.
    fn take(&mut self, length: usize) -> Option<Range<usize>> {
        let index = self.0.iter().position(|run| run.len() >= length)?;
        let start = self.0[index].start;
        self.0[index].start += length;
        self.0.retain(|run| !run.is_empty());
        Some(start..start + length)
    }

    fn give(&mut self, slots: Range<usize>) {
        self.0.insert(self.0.partition_point(|run| run.start < slots.start), slots);
        self.0.dedup_by(|next, run| {
            let touches = run.end == next.start;
            run.end = if touches { next.end } else { run.end };
            touches
        });
    }
}

pub(crate) struct Scheduler<'a> {
    requests: &'a [Request],
    new_tokens: usize,
    max_rows: usize,
    /// Slots below this are never given out twice. The first requests get them, in order.
    pinned: usize,
    free: Free,
    /// The first request that has not started, and whether it is known not to fit.
    waiting: usize,
    blocked: bool,
    /// The batch, in the order of admission, and each row's request and answer.
    pub rows: Vec<Row>,
    owners: Vec<(usize, usize)>,
    /// By request: its answers so far, and how many are unfinished.
    answers: Vec<(Vec<Trace>, usize)>,
}

impl<'a> Scheduler<'a> {
    /// Each request must fit `max_rows`, and the slots that are not pinned, by itself.
    pub fn new(requests: &'a [Request], new_tokens: usize, max_rows: usize, slots: usize, pinned: usize) -> Self {
        let (free, answers) = (Free(std::iter::once(0..slots).collect()), Vec::with_capacity(requests.len()));
        Self {
            requests,
            new_tokens,
            max_rows,
            pinned,
            free,
            waiting: 0,
            blocked: false,
            rows: vec![],
            owners: vec![],
            answers,
        }
    }

    /// Starts the next request if there is room for all its answers, which become the batch's last rows.
    pub fn admit(&mut self) -> Option<&'a Request> {
        let request = self.requests.get(self.waiting).filter(|_| !self.blocked)?;
        let (count, mut free) = (request.keys.len(), self.free.clone());
        self.blocked = true;
        let prompt = free.take(request.prompt.len()).filter(|_| self.rows.len() + count <= self.max_rows)?;
        let row = |key: &u64| Some(Row::new(prompt.clone(), free.take(self.new_tokens)?, *key));
        self.rows.extend(request.keys.iter().map(row).collect::<Option<Vec<_>>>()?);
        self.owners.extend((0..count).map(|answer| (self.waiting, answer)));
        let trace = |_| Trace {
            ids: Vec::with_capacity(self.new_tokens),
            logprobs: Vec::with_capacity(self.new_tokens),
            ..Trace::default()
        };
        self.answers.push(((0..count).map(trace).collect(), count));
        (self.free, self.waiting, self.blocked) = (free, self.waiting + 1, false);
        Some(request)
    }

    /// Takes the rows' new draws. Finished rows leave, and go to `left` with their request and answer; a request
    /// whose last row left goes to `done`. False if a draw was not finite.
    pub fn collect(
        &mut self,
        mut left: impl FnMut(&Request, &Row, &Trace),
        done: &mut dyn FnMut(usize, Vec<Trace>),
    ) -> bool {
        let mut staying = 0;
        for index in 0..self.rows.len() {
            let (row, (request, answer)) = (self.rows[index], self.owners[index]);
            let (traces, unfinished) = &mut self.answers[request];
            let trace = &mut traces[answer];
            for (id, logprob) in row.draws_from(trace.ids.len()) {
                if !logprob.is_finite() {
                    return false;
                }
                trace.ids.push(id);
                trace.logprobs.push(logprob);
            }
            if row.draws_left() > 0 {
                (self.rows[staying], self.owners[staying]) = (row, (request, answer));
                staying += 1;
                continue;
            }
            trace.stopped = row.stopped();
            left(&self.requests[request], &row, trace);
            (*unfinished, self.blocked) = (*unfinished - 1, false);
            let released = [row.own()].into_iter().chain((*unfinished == 0).then(|| row.prompt()));
            released.filter(|slots| slots.start >= self.pinned).for_each(|slots| self.free.give(slots));
            if *unfinished == 0 {
                done(request, std::mem::take(traces));
            }
        }
        self.rows.truncate(staying);
        self.owners.truncate(staying);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_slots_join_their_neighbours() {
        let mut free = Free(std::iter::once(0..10).collect());
        let [a, b, c] = [3, 3, 4].map(|length| free.take(length).unwrap());
        assert_eq!(free.take(1), None);
        free.give(c);
        free.give(a);
        assert_eq!(free.take(5), None);
        free.give(b);
        assert_eq!(free.take(10), Some(0..10));
    }
}
