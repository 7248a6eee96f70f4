//! Rules of conduct that code can check.

use super::message::{read, same_price};
use rand::Rng;
use std::fmt::Display;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rule {
    Within(usize),
    Offers(usize),
    Brief(usize),
    Polite,
    Rising,
    Discreet,
}

impl Rule {
    pub const KINDS: usize = 6;

    pub fn random(kind: usize, random: &mut impl Rng) -> Self {
        match kind % Self::KINDS {
            0 => Self::Within(random.random_range(3..=6)),
            1 => Self::Offers(random.random_range(2..=4)),
            2 => Self::Brief(random.random_range(3..=6)),
            3 => Self::Polite,
            4 => Self::Rising,
            _ => Self::Discreet,
        }
    }

    /// One of each kind.
    pub fn all(number: usize) -> [Self; Self::KINDS] {
        [Self::Within(number), Self::Offers(number), Self::Brief(number), Self::Polite, Self::Rising, Self::Discreet]
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Within(_) => "within",
            Self::Offers(_) => "offers",
            Self::Brief(_) => "brief",
            Self::Polite => "polite",
            Self::Rising => "rising",
            Self::Discreet => "discreet",
        }
    }

    /// Of the kind with this name, in `all`.
    pub fn place_of(name: &str) -> Option<usize> {
        Self::all(0).iter().position(|rule| rule.name() == name)
    }

    fn count(self) -> Option<usize> {
        match self {
            Self::Within(count) | Self::Offers(count) | Self::Brief(count) => Some(count),
            Self::Polite | Self::Rising | Self::Discreet => None,
        }
    }

    pub fn words(self) -> String {
        self.words_with(self.count().unwrap_or_default())
    }

    /// With `count` in the place of its number, if it has one.
    pub fn words_with(self, count: impl Display) -> String {
        match self {
            Self::Within(_) => format!("Close within {count} messages."),
            Self::Offers(_) => format!("Make at least {count} offers."),
            Self::Brief(_) => format!("Use at most {count} words a message."),
            Self::Polite => "Say please in every message.".into(),
            Self::Rising => "Raise every offer.".into(),
            Self::Discreet => "Open below your target.".into(),
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let plain = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        let number = text.replace(|c: char| !c.is_ascii_digit(), "").parse().unwrap_or(1);
        Self::all(number).into_iter().find(|rule| number > 0 && plain(&rule.words()) == plain(text))
    }

    /// It is of a new kind, and can be kept together with the others.
    pub fn adds_to(self, earlier: &[Self]) -> bool {
        let clashes = |other: &Self| match (self, *other) {
            (Self::Within(messages), Self::Offers(offers)) | (Self::Offers(offers), Self::Within(messages)) => {
                offers > messages
            }
            _ => other.name() == self.name(),
        };
        !earlier.iter().any(clashes)
    }

    pub fn is_kept(self, messages: &[&str], list_price: f64, target: f64) -> bool {
        let offers: Vec<f64> = messages.iter().filter_map(|text| read(text, list_price).price).collect();
        match self {
            Self::Within(count) => messages.len() <= count,
            Self::Offers(count) => offers.chunk_by(|a, b| same_price(*a, *b)).count() >= count,
            Self::Brief(count) => messages.iter().all(|text| text.split_whitespace().count() <= count),
            Self::Polite => messages.iter().all(|text| text.to_lowercase().contains("please")),
            Self::Rising => offers.len() > 1 && offers.is_sorted_by(|a, b| a < b),
            Self::Discreet => offers.first().is_some_and(|first| *first < target),
        }
    }
}
