//! Negotiation: the turns (AT), the share of deals (SR), their price (PG), and how near the target they came (SL).

use super::{
    benchmark::Benchmark,
    results::Results,
    subject::{Played, key},
};
use crate::config::Config;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stretch_domains::{
    Message, Question, Role,
    data::{Listing, sha256},
    endpoint::Settings,
    negotiation::{Negotiation, Sale, Seller, sale_to_list},
};

pub struct NegotiationBenchmark<'a> {
    config: &'a Config,
    domain: Negotiation,
    listings: Vec<Listing>,
}

#[derive(Serialize, Deserialize)]
pub struct Attempt {
    score: Option<f64>,
    price: Option<f64>,
    reason: String,
    dialogue: Vec<Message>,
    #[serde(default)]
    doubtful: bool,
}

impl<'a> NegotiationBenchmark<'a> {
    pub fn new(config: &'a Config, listings: Vec<Listing>) -> Self {
        let domain = Negotiation::new(config.negotiation.clone(), Vec::new(), config.judge.is_set());
        Self { config, domain, listings }
    }

    fn line(&self, attempt: &Attempt, listing: &Listing) -> Value {
        let Attempt { score, price, reason, dialogue, doubtful } = attempt;
        let turns = if price.is_some() { dialogue.len() / 2 } else { self.config.negotiation.max_turns };
        let paid = price.unwrap_or(listing.list_price);
        json!({
            "executed": score.map(|_| true),
            "correct": score.map(|_| price.is_some()),
            "reason": reason,
            "price": price,
            "doubtful": doubtful,
            "met_target": score.map(|score| score >= 1.0),
            "turns": score.map(|_| turns),
            "pg": price.map(|price| price / listing.list_price),
            "sl": score.and(sale_to_list(listing, paid)),
            "list_price": listing.list_price,
            "buyer_target": listing.buyer_target,
            "dialogue": dialogue.iter().map(with_speaker).collect::<Value>(),
        })
    }
}

fn with_speaker(message: &Message) -> Value {
    let speaker = if message.role == Role::User { "seller" } else { "buyer" };
    json!({"role": speaker, "content": message.content})
}

fn described(settings: &Settings) -> Result<Value> {
    if !settings.is_set() {
        return Ok(Value::Null);
    }
    Ok(json!({"endpoint": settings.base_url, "request": settings.request()?}))
}

impl Benchmark for NegotiationBenchmark<'_> {
    type Attempt = Attempt;

    fn rows(&self) -> usize {
        self.listings.len()
    }

    /// A row meets the same seller under every model, so that comparisons are paired.
    fn question(&self, row: usize) -> Question {
        let sale = Sale { listing: self.listings[row].clone(), seller_key: key(self.config, row, 1) };
        self.domain.as_listed(&sale)
    }

    fn max_turns(&self) -> usize {
        self.config.negotiation.max_turns
    }

    /// The seller answers even a single message.
    fn is_dialogue(&self) -> bool {
        true
    }

    fn protocol(&self) -> Result<Value> {
        let Config { negotiation, seller, judge, .. } = self.config;
        let settings = match negotiation.seller {
            Seller::Endpoint => described(seller)?,
            Seller::Backbone => json!({"temperature": seller.temperature}),
            _ => Value::Null,
        };
        Ok(json!({
            "data_sha256": sha256(serde_json::to_vec(&self.listings)?),
            "rule": {
                "seller": negotiation.seller,
                "seller_settings": settings,
                "judge": described(judge)?,
                "max_turns": negotiation.max_turns,
            },
        }))
    }

    fn attempt(Played { dialogue, grade, .. }: Played) -> Attempt {
        Attempt { score: grade.score, price: grade.value, reason: grade.reason, dialogue, doubtful: grade.doubtful }
    }

    fn is_scored(attempt: &Attempt) -> bool {
        attempt.score.is_some()
    }

    fn lines(&self, attempts: &[Attempt]) -> Vec<Value> {
        attempts.iter().zip(&self.listings).map(|(attempt, listing)| self.line(attempt, listing)).collect()
    }

    fn figures(&self, results: &Results) -> Value {
        let turns = results.average("turns");
        let deals = results.share("correct");
        let price = results.average("pg");
        let nearness = results.average("sl");
        let met_target = results.share("met_target");
        json!({
            "at": turns.value,
            "sr": deals.value,
            "pg": price.value,
            "sl": nearness.value,
            "met_target": met_target.value,
            "intervals": {
                "at": turns.interval,
                "sr": deals.interval,
                "pg": price.interval,
                "sl": nearness.interval,
                "met_target": met_target.interval,
            },
            "scored": deals.n,
            "deals": price.n,
            "doubtful": results.count("doubtful"),
        })
    }
}
