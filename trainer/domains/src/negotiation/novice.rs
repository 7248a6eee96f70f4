//! The buyer of the warm-up. It makes every kind of move, at random: when to make which is left to self-play.

use super::{
    conduct::Rule,
    message::{dollars, read},
    seller::rounded,
};
use crate::{Message, Role};
use rand::Rng;

pub(super) fn message(dialogue: &[Message], list_price: f64, rule: Option<Rule>, random: &mut impl Rng) -> String {
    let last_price = |role: Role| {
        dialogue.iter().rev().filter(|said| said.role == role).find_map(|said| read(&said.content, list_price).price)
    };
    let (offer, ask) = (last_price(Role::Assistant), last_price(Role::User).unwrap_or(list_price));
    let price = match (offer, random.random_range(0..10)) {
        (None, 0..8) => Ok(list_price * random.random_range(0.4..0.75)),
        (Some(offer), 0..4) => Ok(offer + (ask - offer) * random.random_range(0.15..0.5)),
        (Some(offer), 4..6) => Ok(offer),
        (Some(_), 6..8) => Err("Deal"),
        (Some(_), 8) => Err("Goodbye"),
        _ => Err("Can you go lower"),
    };
    let words = price.map_or_else(String::from, |price| format!("I offer {}", dollars(rounded(price, list_price))));
    words + if rule == Some(Rule::Polite) { ", please." } else { "." }
}
