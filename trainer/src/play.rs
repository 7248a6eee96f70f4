//! One rank's part of a turn: it draws questions for its share of the contexts, and tries them.

use crate::{
    config::Scaffolder,
    keys::Key,
    proposals::{Author, Proposal, Seat},
    rollout::{Draws, Rollout},
    turn::{Asked, Outcome, Round, Turn},
};
use anyhow::Result;
use stretch_domains::Domain;
use stretch_model::Policy;

struct Table<'a, D: Domain> {
    seat: &'a Seat<D>,
    proposals: Vec<Proposal<D>>,
    is_bare: bool,
}

impl<D: Domain> Table<'_, D> {
    /// The first proposal that is the same text and the same question. Equal questions are tried once.
    fn original(&self, index: usize) -> usize {
        let identity = |index: usize| {
            (&self.proposals[index].text, self.proposals[index].posed.as_ref().map(|posed| &posed.prompt))
        };
        (0..index).find(|earlier| identity(*earlier) == identity(index)).unwrap_or(index)
    }

    fn has_question(&self) -> bool {
        self.proposals.iter().any(|proposal| proposal.posed.is_ok())
    }

    fn record(&self, rank: usize) -> Round {
        let outcome = |(index, Proposal { trace, text, posed, audit }): (usize, &Proposal<D>)| Outcome {
            trace: trace.clone(),
            text: text.clone(),
            question: match posed {
                Ok(posed) => Ok(Asked { kind: posed.question.kind.clone(), text: posed.question.text().into() }),
                Err(rejection) => Err(rejection.clone()),
            },
            audit: *audit,
            original: self.original(index),
            attempts: None,
            reward: None,
        };
        let (proposals, Seat { index, prompt, .. }) = (self.proposals.iter().enumerate().map(outcome), self.seat);
        Round { rank, context: *index, prompt: prompt.clone(), proposals: proposals.collect(), is_bare: self.is_bare }
    }
}

pub struct Play<'a, D: Domain> {
    rollout: &'a Rollout<'a, D>,
    tables: Vec<Table<'a, D>>,
}

impl<'a, D: Domain> Play<'a, D> {
    fn new(rollout: &'a Rollout<D>, seats: &'a [Seat<D>]) -> Self {
        let table = |seat| Table { seat, proposals: vec![], is_bare: false };
        Self { rollout, tables: rollout.ranks.share(seats).iter().map(table).collect() }
    }

    /// Adds proposals to each `chosen` context that has no valid one.
    fn draw(&mut self, author: Author, chosen: impl Fn(&Seat<D>) -> bool, draws: Draws, key: Key) -> Result<()> {
        let lacking: Vec<_> =
            self.tables.iter_mut().filter(|table| chosen(table.seat) && !table.has_question()).collect();
        let seats: Vec<_> = lacking.iter().map(|table| table.seat).collect();
        for (table, proposals) in lacking.into_iter().zip(self.rollout.propose(author, &seats, draws, key)?) {
            table.proposals.extend(proposals);
        }
        Ok(())
    }

    /// n questions for each context.
    pub fn propose(rollout: &'a Rollout<D>, author: Author, seats: &'a [Seat<D>], key: Key) -> Result<Self> {
        let (mut play, settings) = (Self::new(rollout, seats), &rollout.config.stretch);
        play.draw(author, |_| true, rollout.draws(settings.n, settings.scaffolder == Scaffolder::Trained), key)?;
        Ok(play)
    }

    /// One valid question for each context: redrawn a few times, then the bare context if that can be graded.
    /// The contexts that are left to chance get a random one.
    pub fn pose(rollout: &'a Rollout<D>, author: Author, seats: &'a [Seat<D>], chance: Key, key: Key) -> Result<Self> {
        let (mut play, settings) = (Self::new(rollout, seats), &rollout.config.stretch);
        if !matches!(author, Author::Chance) {
            let left_to_chance = |seat: &Seat<D>| chance.at(seat.index).happens(settings.random_share);
            play.draw(Author::Chance, left_to_chance, rollout.draws(1, false), chance)?;
        }
        for draw in 0..=settings.redraws {
            play.draw(author, |_| true, rollout.draws(1, false), key.at(draw))?;
        }
        for table in play.tables.iter_mut().filter(|table| !table.has_question()) {
            if let Some(posed) =
                rollout.domain.bare(&table.seat.context).map(|bare| rollout.fit(bare)).transpose()?.flatten()
            {
                table.proposals.push(Proposal::unwritten(Ok(posed)));
                table.is_bare = true;
            }
        }
        Ok(play)
    }

    /// Makes m attempts at each distinct valid question, and returns the turn of all ranks.
    pub fn attempt(self, learner: &Policy, trained_next: bool, key: Key) -> Result<Turn> {
        let (rollout, mut places, mut questions) = (self.rollout, Vec::new(), Vec::new());
        for (place, table) in self.tables.iter().enumerate() {
            for (index, proposal) in
                table.proposals.iter().enumerate().filter(|(index, _)| table.original(*index) == *index)
            {
                if let Ok(posed) = &proposal.posed {
                    places.push((place, index));
                    questions.push((posed, key.at(table.seat.index).at(index)));
                }
            }
        }
        let all = rollout.attempt(learner, &questions, rollout.draws(rollout.config.stretch.m, trained_next))?;
        let mut rounds: Vec<_> = self.tables.iter().map(|table| table.record(rollout.ranks.rank)).collect();
        for ((place, index), attempts) in places.into_iter().zip(all) {
            rounds[place].proposals[index].attempts = Some(attempts);
        }
        Ok(Turn { rounds: rollout.ranks.concatenate(rounds)?, repetition: None })
    }
}
