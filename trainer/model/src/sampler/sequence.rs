//! An answer under way, the prompt that it shares, and their places in a batch.

use super::{
    listener::{NextTurn, Place},
    pages::{Held, IDLE_PAGE, pages_for},
};
use crate::{Trace, activity::ACTIVITY};
use stretch_kernels::{PAGE, Row};

pub(super) struct Prompt<'a> {
    pub ids: &'a [u32],
    /// The first that has it.
    pub request: usize,
    /// Of the angles of position 0. With LongRoPE each prompt is followed by a twin, which has the long ones.
    pub first_place: u32,
    /// Nothing while no running sequence has it.
    pub held: Held,
    pub running: usize,
}

impl Prompt<'_> {
    pub fn slots(&self) -> impl Iterator<Item = u32> {
        let page_slots = |page: &u32| (page * PAGE as u32..).take(PAGE);
        self.held.pages.iter().flat_map(page_slots).take(self.ids.len())
    }
}

/// Its own tokens are the `given` ones, and then those that it has drawn.
pub(super) struct Sequence {
    pub place: Place,
    pub prompt: usize,
    /// The prompt's last token, and the dialogue so far.
    given: Vec<u32>,
    pub row: Row,
    pub trace: Trace,
    pub held: Held,
    /// How many of its own tokens the cache holds.
    pub cached: usize,
    /// Whether its state has read tokens past its end. A GPU draws on until the host sees a stop string.
    pub has_overrun: bool,
}

impl Sequence {
    pub fn new(turn: NextTurn, prompt: usize, prompts_last: u32, new_tokens: usize) -> Self {
        let given = [&[prompts_last], &turn.so_far[..]].concat();
        let mut row = Row::new(turn.key, new_tokens);
        row.own_length = given.len() as u32;
        row.last_id = given[given.len() - 1];
        Self {
            place: turn.place,
            prompt,
            given,
            row,
            trace: Trace::default(),
            held: Held::default(),
            cached: 0,
            has_overrun: false,
        }
    }

    /// The place of the token that the next step reads.
    pub fn last(&self) -> usize {
        self.row.own_length as usize - 1
    }

    pub fn token(&self, place: usize) -> u32 {
        match self.given.get(place) {
            Some(id) => *id,
            None => self.trace.ids[place - self.given.len()],
        }
    }

    /// Those that the cache must hold before its next step.
    pub fn earlier_tokens(&self) -> Vec<u32> {
        (0..self.last()).map(|place| self.token(place)).collect()
    }

    /// The most own tokens that it can have after so many steps.
    pub fn length_after(&self, steps: usize) -> usize {
        self.row.own_length as usize + steps.min(self.row.draws_left())
    }

    pub fn is_over(&self) -> bool {
        self.trace.stopped || self.row.draws_left() == 0
    }

    /// So that a step allocates nothing.
    pub fn reserve(&mut self) {
        let draws = self.row.draws_left();
        self.held.pages.reserve(pages_for(self.length_after(draws)));
        self.trace.ids.reserve(draws);
        self.trace.logprobs.reserve(draws);
    }

    /// Takes the row as some steps have left it. False if a draw was not finite.
    pub fn take_draws(&mut self, row: Row, is_complete: impl Fn(&[u32]) -> bool) -> bool {
        self.trace.stopped = row.stopped();
        for (id, logprob) in row.draws_from(self.trace.ids.len()) {
            if !logprob.is_finite() {
                return false;
            }
            self.trace.ids.push(id);
            self.trace.logprobs.push(logprob);
            ACTIVITY.add(|counts| counts.drawn_tokens += 1);
            if is_complete(&self.trace.ids) {
                self.trace.stopped = true;
                break;
            }
        }
        self.row = row;
        self.row.own_length = (self.given.len() + self.trace.ids.len()) as u32;
        self.has_overrun = self.held.state.is_some() && row.own_length > self.row.own_length;
        self.cached = self.last();
        true
    }
}

/// Rows as the kernels take them, with the list of pages that they point into.
pub(super) struct Batch {
    pub rows: Vec<Row>,
    pub pages: Vec<u32>,
    /// The last prompt in the list, and where it starts.
    listed: Option<(usize, u32)>,
}

impl Batch {
    pub fn with_capacity(rows: usize, pages: usize) -> Self {
        Self { rows: Vec::with_capacity(rows), pages: Vec::with_capacity(pages), listed: None }
    }

    pub fn clear(&mut self) {
        self.rows.clear();
        self.pages.clear();
        self.pages.push(IDLE_PAGE);
        self.listed = None;
    }

    /// Lists the sequence's pages, and returns its row as it points to them.
    pub fn list(&mut self, sequence: &Sequence, prompt: &Prompt) -> Row {
        let mut row = sequence.row;
        row.prompt_length = prompt.ids.len() as u32;
        row.prompt_pages = match self.listed {
            Some((listed, start)) if listed == sequence.prompt => start,
            _ => self.append(&prompt.held.pages),
        };
        self.listed = Some((sequence.prompt, row.prompt_pages));
        row.own_pages = self.append(&sequence.held.pages);
        row.first_place = prompt.first_place;
        row.prompt_state = prompt.held.state.unwrap_or(0);
        row.own_state = sequence.held.state.unwrap_or(0);
        row
    }

    fn append(&mut self, pages: &[u32]) -> u32 {
        let start = self.pages.len();
        self.pages.extend(pages);
        start as u32
    }
}
