//! Built-in listings.

use super::seller::rounded;
use crate::{Split, data::Listing};
use rand::{Rng, seq::IndexedRandom};

/// Each with a usual price. Every eighth is held out for `test`, and the one after it for `dev`.
const ITEMS: [(&str, f64); 48] = [
    ("road bike", 450.0),
    ("desk lamp", 18.0),
    ("pickup truck", 8000.0),
    ("sofa", 300.0),
    ("phone case", 9.0),
    ("laptop", 600.0),
    ("dining table", 220.0),
    ("studio flat, monthly", 1400.0),
    ("hatchback", 5500.0),
    ("bookcase", 70.0),
    ("headphones", 55.0),
    ("mountain bike", 700.0),
    ("car charger", 10.0),
    ("queen bed", 260.0),
    ("camper van", 9500.0),
    ("printer", 45.0),
    ("office chair", 60.0),
    ("motor scooter", 1600.0),
    ("tablet", 170.0),
    ("bar stool", 25.0),
    ("estate car", 4200.0),
    ("record player", 110.0),
    ("child's bike", 40.0),
    ("cottage, monthly", 2600.0),
    ("screen protector", 7.0),
    ("camera", 380.0),
    ("wardrobe", 150.0),
    ("convertible", 7000.0),
    ("bike helmet", 22.0),
    ("television", 240.0),
    ("piano", 1800.0),
    ("coffee table", 65.0),
    ("town house, monthly", 3000.0),
    ("minivan", 6000.0),
    ("smartphone", 280.0),
    ("mirror", 30.0),
    ("cargo bike", 1100.0),
    ("keyboard", 20.0),
    ("armchair", 95.0),
    ("spare room, monthly", 850.0),
    ("games console", 160.0),
    ("rug", 120.0),
    ("saloon car", 3500.0),
    ("speaker", 80.0),
    ("cable set", 6.0),
    ("chest of drawers", 130.0),
    ("racing wheels", 500.0),
    ("projector", 330.0),
];
const STATES: [&str; 5] = ["Used", "Like-new", "Older", "Well-kept", "Lightly used"];
const NOTES: [&str; 6] = [
    "Everything is in good order.",
    "A few marks, nothing serious.",
    "We are moving, so it has to go this week.",
    "One careful owner.",
    "Several people have asked about it already.",
    "Come and see it any evening.",
];

/// Two significant digits, as sellers like them.
fn tidy(price: f64) -> f64 {
    let unit = 10f64.powi(price.log10() as i32 - 1).max(1.0);
    (price / unit).round().max(2.0) * unit
}

pub(super) fn generate(split: Split, random: &mut impl Rng) -> Listing {
    let place = match split {
        Split::Test => 0,
        Split::Dev => 1,
        Split::Training => random.random_range(2..8),
    };
    let (name, usual) = ITEMS[8 * random.random_range(0..ITEMS.len() / 8) + place];
    let list_price = tidy(usual * 2f64.powf(random.random_range(-1.0..1.0)));
    let [state, note] = [&STATES[..], &NOTES].map(|all| all.choose(random).copied().unwrap_or_default());
    Listing {
        title: format!("{state} {name}"),
        description: note.into(),
        list_price,
        buyer_target: target(list_price, random),
    }
}

/// From half to nine tenths of the list price, as in CraigslistBargain.
pub(super) fn target(list_price: f64, random: &mut impl Rng) -> f64 {
    rounded(list_price * random.random_range(0.5..0.9), list_price)
}
