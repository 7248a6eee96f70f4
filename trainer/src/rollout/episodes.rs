//! The one loop that plays episodes, for training, held-out scores, the probe and `stretch eval`.
//!
//! All episodes advance together, a message at a time. Only who writes the Learner's messages differs.

use super::meter::Meter;
use crate::support::keys::Key;
use anyhow::Result;
use stretch_domains::{Chat, Domain, Episode, Playing, Question, StepsDone, consult, settle};
use stretch_model::Trace;

pub struct Attempt<'q, Truth> {
    pub question: &'q Question<Truth>,
    /// No other attempt of its batch has the same.
    pub key: Key,
    /// All that follows the prompt. It stays empty unless a local policy plays.
    pub trace: Trace,
    pub episode: Episode,
}

impl<'q, Truth> Attempt<'q, Truth> {
    pub fn new(question: &'q Question<Truth>, key: Key) -> Self {
        Self { question, key, trace: Trace::default(), episode: Episode::default() }
    }
}

fn playing<'a, Truth>(attempts: &'a mut [Attempt<Truth>]) -> Vec<Playing<'a, Truth>> {
    let mut all = Vec::new();
    for Attempt { question, key, trace, episode } in attempts {
        all.push(Playing { id: key.0, question, episode, token_ids: &trace.ids });
    }
    all
}

/// All that takes part in an episode besides the Learner.
pub struct Environment<'a, D> {
    pub domain: &'a D,
    pub other_side: Option<OtherSide<'a>>,
    pub judge: Option<&'a dyn Chat>,
    pub steps: StepsDone,
    pub meter: &'a Meter,
}

/// The model that answers the Learner in a dialogue.
pub enum OtherSide<'a> {
    /// The wait for it counts as grading.
    Endpoint(&'a dyn Chat),
    /// It meters its own sampling.
    Backbone(&'a dyn Chat),
}

impl<D: Domain> Environment<'_, D> {
    /// Plays each attempt to its grade. `speak` adds the Learner's next message to each that awaits one.
    pub fn play<'q>(
        &self,
        attempts: &mut [Attempt<'q, D::Truth>],
        mut speak: impl FnMut(&mut [Attempt<'q, D::Truth>]) -> Result<()>,
    ) -> Result<()> {
        let grading = &self.meter.grading;
        for _ in 0..self.domain.max_turns() {
            speak(attempts)?;
            self.hear_other_side(attempts)?;
            grading.time(|| self.domain.run_tools(&mut playing(attempts)))?;
        }
        grading.time(|| self.domain.grade_batch(&mut playing(attempts), self.steps))?;
        if let Some(judge) = self.judge {
            let grades = attempts.iter_mut().filter_map(|attempt| attempt.episode.grade_mut());
            grading.time(|| settle(grades, judge))?;
        }
        Ok(())
    }

    fn hear_other_side(&self, attempts: &mut [Attempt<D::Truth>]) -> Result<()> {
        let episodes = attempts.iter_mut().map(|attempt| (attempt.question, &mut attempt.episode));
        match self.other_side {
            Some(OtherSide::Endpoint(chat)) => self.meter.grading.time(|| consult(self.domain, episodes, chat)),
            Some(OtherSide::Backbone(chat)) => consult(self.domain, episodes, chat),
            None => Ok(()),
        }
    }
}
