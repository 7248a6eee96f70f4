//! Negotiation: the turns (AT), the share of deals (SR), their price (PG), and how near the target they came (SL).

use super::{
    Benchmark, Subject, key,
    statistics::{average, share},
};
use crate::{config::Config, endpoints::Endpoints, local_chat::LocalChat, meter::Meter};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stretch_domains::{
    Episode, Message, Question, consult,
    data::{Listing, sha256},
    endpoint::Settings,
    negotiation::{Negotiation, Sale, Seller, Terms, sale_to_list},
    settle,
};

pub struct Bargaining<'a> {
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
}

impl<'a> Bargaining<'a> {
    pub fn new(config: &'a Config, listings: Vec<Listing>) -> Self {
        Self { config, domain: Negotiation::new(config.negotiation.clone(), vec![], config.judge.is_set()), listings }
    }

    /// A row meets the same seller under every model, so that comparisons are paired.
    fn question(&self, row: usize) -> Question<Terms> {
        self.domain.as_listed(&Sale { listing: self.listings[row].clone(), seller_key: key(self.config, row, 1) })
    }
}

fn described(settings: &Settings) -> Result<Value> {
    Ok(if settings.is_set() {
        json!({"endpoint": settings.base_url, "request": settings.request()?})
    } else {
        Value::Null
    })
}

impl Benchmark for Bargaining<'_> {
    type Attempt = Attempt;

    fn rows(&self) -> usize {
        self.listings.len()
    }

    fn prompt(&self, row: usize) -> Vec<Message> {
        self.question(row).prompt
    }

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
            "rule": {"seller": negotiation.seller, "seller_settings": settings, "judge": described(judge)?, "max_turns": negotiation.max_turns},
        }))
    }

    fn attempt(&self, subject: &Subject, endpoints: &Endpoints, rows: &[usize]) -> Result<Vec<Attempt>> {
        let mut sales: Vec<_> = rows.iter().map(|row| (*row, self.question(*row), Episode::default())).collect();
        for _ in 0..self.config.negotiation.max_turns {
            subject.speak(&self.domain, &mut sales, self.config)?;
            let episodes = sales.iter_mut().map(|(_, question, episode)| (&*question, episode));
            if let Some(seller) = &endpoints.seller {
                consult(&self.domain, episodes, seller)?;
            } else if let Subject::Local { policy, tokenizer, limits } = subject {
                let (policy, limits, meter) = (&policy.with_adapter(None)?, limits.clone(), &Meter::default());
                consult(
                    &self.domain,
                    episodes,
                    &LocalChat { policy, tokenizer, limits, meter, may_think: false }.for_seller(self.config),
                )?;
            }
        }
        if let Some(judge) = &endpoints.judge {
            settle(sales.iter_mut().filter_map(|(.., episode)| episode.grade_mut()), judge)?;
        }
        let attempt = |(.., episode): (_, _, Episode)| {
            let (dialogue, grade) = (episode.dialogue.clone(), episode.into_grade());
            Attempt { score: grade.score, price: grade.value, reason: grade.reason, dialogue }
        };
        Ok(sales.into_iter().map(attempt).collect())
    }

    fn is_scored(attempt: &Attempt) -> bool {
        attempt.score.is_some()
    }

    fn report(&self, attempts: &[Attempt]) -> (Vec<Value>, Value) {
        let line = |(Attempt { score, price, reason, dialogue }, listing): (&Attempt, &Listing)| {
            let speaker = |said: &Message| if said.role == "user" { "seller" } else { "buyer" };
            json!({
                "executed": score.map(|_| true),
                "correct": score.map(|_| price.is_some()),
                "reason": reason,
                "price": price,
                "met_target": score.map(|score| score >= 1.0),
                "turns": score.map(|_| price.map_or(self.config.negotiation.max_turns, |_| dialogue.len() / 2)),
                "pg": price.map(|price| price / listing.list_price),
                "sl": score.and(sale_to_list(listing, price.unwrap_or(listing.list_price))),
                "list_price": listing.list_price,
                "buyer_target": listing.buyer_target,
                "dialogue": dialogue.iter().map(|said| json!({"role": speaker(said), "content": said.content})).collect::<Value>(),
            })
        };
        let lines: Vec<Value> = attempts.iter().zip(&self.listings).map(line).collect();
        let [sr, met] = ["correct", "met_target"].map(|field| share(lines.iter().map(|line| line[field].as_bool())));
        let [at, pg, sl] = ["turns", "pg", "sl"].map(|field| average(lines.iter().map(|line| line[field].as_f64())));
        let figures = json!({
            "at": at.value, "sr": sr.value, "pg": pg.value, "sl": sl.value, "met_target": met.value,
            "intervals": {"at": at.interval, "sr": sr.interval, "pg": pg.interval, "sl": sl.interval, "met_target": met.interval},
            "scored": sr.n,
            "deals": pg.n,
        });
        (lines, figures)
    }
}
