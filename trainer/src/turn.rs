//! One turn of a step: the questions proposed for each context, and the Learner's attempts at them.

use crate::{
    attempts::Attempts,
    config::{Scaffolder, Stretch},
    group::{Group, mean},
    keys::Key,
    proposals::{Author, Proposal, Seat},
    reward::{KindCounts, repetition},
    rollout::{Draws, Rollout},
};
use anyhow::Result;
use stretch_domains::{Domain, Rejection};
use stretch_model::Policy;

/// What came of one context.
pub struct Round<'a, D: Domain> {
    pub seat: &'a Seat<D>,
    pub proposals: Vec<Proposal<D>>,
    /// By proposal. One that repeats an earlier one has none of its own.
    pub attempts: Vec<Option<Attempts>>,
    /// By proposal, once the turn is rewarded.
    pub rewards: Vec<Option<f64>>,
}

pub struct Turn<'a, D: Domain> {
    pub rounds: Vec<Round<'a, D>>,
    /// Contexts that got no valid question and were posed as they are.
    pub bare: usize,
    /// Over the valid questions that were written, the mean share of the others that are worded alike.
    pub repetition: Option<f64>,
}

impl<D: Domain> Round<'_, D> {
    /// The first proposal that is the same text and the same question. Equal questions are tried once.
    fn original(&self, index: usize) -> usize {
        let identity = |index: usize| {
            (&self.proposals[index].text, self.proposals[index].posed.as_ref().map(|posed| &posed.prompt))
        };
        (0..index).find(|earlier| identity(*earlier) == identity(index)).unwrap_or(index)
    }

    pub fn attempts_at(&self, index: usize) -> Option<&Attempts> {
        self.attempts.get(self.original(index))?.as_ref()
    }

    /// The attempts at a proposal if it is valid, by the domain's rules and by what the attempts showed.
    pub fn outcome(&self, index: usize) -> Result<&Group, Rejection> {
        self.proposals[index].posed.as_ref().map_err(Clone::clone)?;
        let attempts = self.attempts_at(index).ok_or_else(|| Rejection::Unscored("it was not tried".into()))?;
        attempts.ambiguity.clone().map_or(Ok(&attempts.group), |why| Err(Rejection::Invalid(why)))
    }

    fn has_question(&self) -> bool {
        self.proposals.iter().any(|proposal| proposal.posed.is_ok())
    }
}

impl<'a, D: Domain> Turn<'a, D> {
    fn empty(seats: &'a [Seat<D>]) -> Self {
        Self {
            rounds: seats
                .iter()
                .map(|seat| Round { seat, proposals: vec![], attempts: vec![], rewards: vec![] })
                .collect(),
            bare: 0,
            repetition: None,
        }
    }

    /// Adds proposals to each `chosen` context that has no valid one.
    fn draw(
        &mut self,
        rollout: &Rollout<D>,
        author: Author,
        chosen: impl Fn(&Seat<D>) -> bool,
        draws: Draws,
        key: Key,
    ) -> Result<()> {
        let lacking: Vec<_> =
            self.rounds.iter_mut().filter(|round| chosen(round.seat) && !round.has_question()).collect();
        let seats: Vec<_> = lacking.iter().map(|round| round.seat).collect();
        for (round, proposals) in lacking.into_iter().zip(rollout.propose(author, &seats, draws, key)?) {
            round.proposals.extend(proposals);
        }
        Ok(())
    }

    /// n questions for each context.
    pub fn propose(rollout: &Rollout<D>, author: Author, seats: &'a [Seat<D>], key: Key) -> Result<Self> {
        let (mut turn, settings) = (Self::empty(seats), &rollout.config.stretch);
        turn.draw(
            rollout,
            author,
            |_| true,
            rollout.draws(settings.n, settings.scaffolder == Scaffolder::Trained),
            key,
        )?;
        Ok(turn)
    }

    /// One valid question for each context: redrawn a few times, then the bare context if that can be graded.
    /// The contexts that are left to chance get a random one.
    pub fn pose(rollout: &Rollout<D>, author: Author, seats: &'a [Seat<D>], chance: Key, key: Key) -> Result<Self> {
        let (mut turn, settings) = (Self::empty(seats), &rollout.config.stretch);
        if !matches!(author, Author::Chance) {
            let left_to_chance = |seat: &Seat<D>| chance.at(seat.index).happens(settings.random_share);
            turn.draw(rollout, Author::Chance, left_to_chance, rollout.draws(1, false), chance)?;
        }
        for draw in 0..=settings.redraws {
            turn.draw(rollout, author, |_| true, rollout.draws(1, false), key.at(draw))?;
        }
        for round in turn.rounds.iter_mut().filter(|round| !round.has_question()) {
            if let Some(posed) =
                rollout.domain.bare(&round.seat.context).map(|bare| rollout.fit(bare)).transpose()?.flatten()
            {
                round.proposals.push(Proposal::unwritten(Ok(posed)));
                turn.bare += 1;
            }
        }
        Ok(turn)
    }

    /// m attempts at each distinct valid question.
    pub fn attempt(&mut self, rollout: &Rollout<D>, learner: &Policy, trained_next: bool, key: Key) -> Result<()> {
        let (mut places, mut questions) = (Vec::new(), Vec::new());
        for (place, round) in self.rounds.iter().enumerate() {
            for (index, proposal) in
                round.proposals.iter().enumerate().filter(|(index, _)| round.original(*index) == *index)
            {
                if let Ok(posed) = &proposal.posed {
                    places.push((place, index));
                    questions.push((posed, key.at(round.seat.index).at(index)));
                }
            }
        }
        let all = rollout.attempt(learner, &questions, rollout.draws(rollout.config.stretch.m, trained_next))?;
        self.rounds.iter_mut().for_each(|round| round.attempts.resize_with(round.proposals.len(), || None));
        for ((place, index), attempts) in places.into_iter().zip(all) {
            self.rounds[place].attempts[index] = Some(attempts);
        }
        Ok(())
    }

    /// Every proposal, as its round and its index there.
    pub fn proposals(&self) -> impl Iterator<Item = (&Round<'a, D>, usize)> {
        self.rounds.iter().flat_map(|round| (0..round.proposals.len()).map(move |index| (round, index)))
    }

    /// The kind of each proposal that the domain accepts.
    pub fn kinds(&self) -> impl Iterator<Item = &str> {
        self.proposals()
            .flat_map(|(round, index)| &round.proposals[index].posed)
            .map(|posed| posed.question.kind.as_str())
    }

    pub fn reward_questions(&mut self, settings: &Stretch, counts: &KindCounts) {
        let is_written =
            |round: &Round<D>, index: usize| round.outcome(index).is_ok() && !round.proposals[index].text.is_empty();
        let written = self.proposals().filter(|(round, index)| is_written(round, *index));
        let shares =
            repetition(&written.map(|(round, index)| round.proposals[index].text.as_str()).collect::<Vec<_>>());
        self.repetition = mean(shares.iter().copied());
        let mut shares = shares.into_iter();
        for round in &mut self.rounds {
            let reward = |(index, proposal): (usize, &Proposal<D>)| match round.outcome(index) {
                Ok(attempts) => {
                    let share = if is_written(round, index) { shares.next()? } else { 0.0 };
                    let count = counts.of(&proposal.posed.as_ref().ok()?.question.kind);
                    settings.question_reward(attempts.solved_and_tried(), count, share)
                }
                Err(Rejection::Invalid(_)) => Some(settings.invalid_reward),
                Err(Rejection::Unscored(_)) => None,
            };
            round.rewards = round.proposals.iter().enumerate().map(reward).collect();
        }
    }

    pub fn question_groups(&self) -> Vec<Group> {
        let group = |round: &Round<D>| Group {
            prompt: round.seat.prompt.clone(),
            traces: round.proposals.iter().map(|proposal| proposal.trace.clone()).collect(),
            rewards: round.rewards.clone(),
        };
        self.rounds.iter().map(group).collect()
    }

    pub fn answer_groups(&self) -> impl Iterator<Item = &Group> {
        let attempts = self.rounds.iter().flat_map(|round| round.attempts.iter().flatten());
        attempts.filter(|attempts| attempts.ambiguity.is_none()).map(|attempts| &attempts.group)
    }
}
