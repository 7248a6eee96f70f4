//! The scripted seller. It gives way only to a buyer who does, and never below its hidden reserve.

use super::message::{Move, dollars};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// As shares of the list price, like the constants below.
pub(super) const LOWEST_RESERVE: f64 = 0.5;
const HIGHEST_RESERVE: f64 = 0.85;
/// Where raises are counted from, so that a low opening earns nothing.
const INSULT: f64 = 0.3;
/// The least by which an offer must beat the buyer's best so far.
const RAISE: f64 = 0.02;
/// A gap that is not worth another turn.
const CLOSE_ENOUGH: f64 = 0.03;
/// It comes down by at most this many times what the buyer came up.
const RECIPROCITY: f64 = 3.0;

pub(super) struct Scripted {
    list_price: f64,
    pub reserve: f64,
    /// The share of the gap that it gives up in a turn.
    concession: f64,
    /// It leaves at this many more messages without a better offer.
    patience: u32,
    ask: f64,
    best_offer: f64,
}

/// Up to whole dollars, or to quarters for a cheap item.
pub(super) fn rounded(price: f64, list_price: f64) -> f64 {
    if list_price >= 20.0 { price.ceil() } else { (price * 4.0).ceil() / 4.0 }
}

impl Scripted {
    pub fn new(list_price: f64, key: u64) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(key);
        Self {
            list_price,
            reserve: list_price * random.random_range(LOWEST_RESERVE..HIGHEST_RESERVE),
            concession: random.random_range(0.3..0.6),
            patience: random.random_range(2..=4),
            ask: list_price,
            best_offer: INSULT * list_price,
        }
    }

    pub fn reply(&mut self, buyer: Move) -> String {
        let list = self.list_price;
        // More than the list price is a slip, not an offer.
        let offer =
            buyer.price.or(buyer.accepts.then_some(self.ask)).filter(|offer| *offer <= list + 0.005).unwrap_or(0.0);
        let is_better = offer >= self.best_offer + RAISE * list;
        if is_better && offer < self.ask {
            let step = self.concession * (self.ask - offer.max(self.reserve)).max(0.0);
            self.ask = rounded(self.ask - step.min(RECIPROCITY * (offer - self.best_offer)), list).min(self.ask);
            self.best_offer = offer;
        }
        if offer >= self.reserve && offer >= self.ask - CLOSE_ENOUGH * list {
            return format!("Deal at {}.", dollars(offer));
        }
        self.patience = self.patience.saturating_sub(u32::from(!is_better));
        match (self.patience, is_better) {
            (0, _) => "No deal. Goodbye.".into(),
            (_, true) => format!("I can do {}.", dollars(self.ask)),
            (_, false) => format!("My price is {}.", dollars(self.ask)),
        }
    }
}
