//! Negotiation: the Scaffolder sets a buyer's target and a rule of conduct, and the Learner bargains.

#[cfg(test)]
mod cheats;
mod conduct;
mod deal;
mod items;
pub(crate) mod message;
mod novice;
mod prompts;
mod seller;
mod terms;
#[cfg(test)]
mod tests;

pub use terms::sale_to_list;

use crate::{
    Ask, Checked, Context, Demonstration, Domain, Episode, Message, Problems, Prompt, Question, Reader, Rejection,
    Split,
    context::WRITTEN,
    data::Listing,
    parts::{check_for_chatter, labelled_line},
};
use anyhow::{Result, ensure};
use conduct::Rule;
use message::read;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use seller::LOWEST_RESERVE;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use terms::Terms;

const MAX_RULE_BYTES: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Seller {
    /// Replaced by one of the others before the domain is made.
    Auto,
    Scripted,
    Backbone,
    Endpoint,
}

/// The `[negotiation]` table of a run's settings. configs/defaults.toml explains each key.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub seller: Seller,
    pub max_turns: usize,
    pub partial_credit: f64,
    pub short_prompts: bool,
    pub suggest: bool,
    pub epoch_size: usize,
    pub heldout_split: Split,
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        ensure!((1..=64).contains(&self.max_turns), "negotiation.max_turns must be from 1 to 64");
        ensure!((0.0..1.0).contains(&self.partial_credit), "negotiation.partial_credit must be from 0 to below 1");
        ensure!((1..=1_000_000).contains(&self.epoch_size), "negotiation.epoch_size must be from 1 to 1000000");
        Ok(())
    }
}

#[derive(Clone)]
pub struct Negotiation {
    settings: Settings,
    /// Empty where listings are generated.
    given: Arc<[Listing]>,
    has_judge: bool,
}

/// A listing with a draw of its seller. All attempts face that draw, or luck alone could give p = 0.5.
#[derive(Clone)]
pub struct Sale {
    pub listing: Listing,
    pub seller_key: u64,
}

fn randomness(key: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(key)
}

/// Successive indices go through the kinds of rule, and no rule, in turn.
fn draw(index: usize, split: Split, random: &mut ChaCha8Rng) -> (Sale, Option<Rule>) {
    let sale = Sale { listing: items::generate(split, random), seller_key: random.random() };
    let kind = index % (Rule::KINDS + 1);
    (sale, (kind < Rule::KINDS).then(|| Rule::random(kind, random)))
}

impl Negotiation {
    pub fn new(settings: Settings, given: Vec<Listing>, has_judge: bool) -> Self {
        Self { settings, given: given.into(), has_judge }
    }

    fn question(&self, sale: &Sale, target: f64, rule: Option<Rule>, written_rule: Option<String>) -> Question {
        self.question_with(sale, target, Vec::from_iter(rule), written_rule)
    }

    /// Its kind is that of its last rule.
    fn question_with(&self, sale: &Sale, target: f64, rules: Vec<Rule>, written_rule: Option<String>) -> Question {
        let words: Vec<String> = rules.iter().map(|rule| rule.words()).chain(written_rule.clone()).collect();
        let kind = if written_rule.is_some() { WRITTEN } else { rules.last().map_or("bare", |rule| rule.name()) };
        let prompt = prompts::buyer(&self.settings, &sale.listing, target, &words.join(" "));
        let listing = Listing { buyer_target: target, ..sale.listing.clone() };
        Question::new(
            kind,
            prompt,
            Terms { domain: self.clone(), listing, seller_key: sale.seller_key, rules, written_rule },
        )
    }

    /// The listing's own target, and no rule.
    pub fn as_listed(&self, sale: &Sale) -> Question {
        self.question(sale, sale.listing.buyer_target, None, None)
    }

    fn scaffolder_prompt(&self, sale: &Sale, reader: Reader, asked: Option<Rule>) -> Prompt {
        let settings = Settings {
            short_prompts: self.settings.short_prompts && reader.knows_short_prompts(),
            suggest: self.settings.suggest && reader.gets_ideas(),
            ..self.settings.clone()
        };
        prompts::scaffolder(&settings, sale, self.has_judge, asked)
    }

    /// A warm-up example in which the Scaffolder sets the listing's own target, and `rule`.
    fn posing(&self, sale: &Sale, rule: Rule, asked: Option<Rule>) -> Demonstration {
        let reply = prompts::posing(sale.listing.buyer_target, &rule.words());
        Demonstration::of_scaffolder(self.scaffolder_prompt(sale, Reader::Policy, asked), reply)
    }

    fn with_random_rule(&self, sale: &Sale, kind: usize, random: &mut ChaCha8Rng) -> Option<Question> {
        let rule = Rule::random(kind, random);
        let text = prompts::posing(items::target(sale.listing.list_price, random), &rule.words());
        self.pose(sale, &text).ok()
    }

    fn pose(&self, sale: &Sale, text: &str) -> Result<Question, &'static str> {
        self.pose_after(sale, &[], text)
    }

    /// The `earlier` rules still hold.
    fn pose_after(&self, sale: &Sale, earlier: &[Rule], text: &str) -> Result<Question, &'static str> {
        let list_price = sale.listing.list_price;
        let target = labelled_line(text, prompts::TARGET).unwrap_or_default();
        let rule = labelled_line(text, prompts::RULE).unwrap_or_default();
        let target = read(target, list_price).price.ok_or("it sets no target")?;
        let known = Rule::parse(rule);
        let faults = [
            (target >= list_price, "the list price already meets its target"),
            (target < LOWEST_RESERVE * list_price, "no seller would meet its target"),
            (!rule.contains(char::is_alphabetic), "it sets no rule"),
            (rule.len() > MAX_RULE_BYTES, "its rule is too long"),
            (check_for_chatter(rule, &sale.listing.title).is_err(), "its rule speaks of the exercise"),
            (known.is_none() && !self.has_judge, "its rule is not on the list, and there is no judge"),
            (
                matches!(known, Some(Rule::Offers(count) | Rule::Within(count)) if !(2..=self.settings.max_turns).contains(&count)),
                "its rule is empty, or cannot be kept",
            ),
            (known.is_some_and(|rule| !rule.adds_to(earlier)), "its rule repeats or contradicts an earlier one"),
        ];
        match faults.into_iter().find(|(found, _)| *found) {
            Some((_, why)) => Err(why),
            None => {
                let rules = earlier.iter().copied().chain(known).collect();
                Ok(self.question_with(sale, target, rules, known.is_none().then(|| rule.into())))
            }
        }
    }
}

impl Problems for Negotiation {
    fn epoch_size(&self) -> usize {
        if self.given.is_empty() { self.settings.epoch_size } else { self.given.len() }
    }

    fn max_turns(&self) -> usize {
        self.settings.max_turns
    }

    fn heldout(&self, count: usize) -> Result<Vec<Question>> {
        let drawn = (0..count).map(|index| draw(index, self.settings.heldout_split, &mut randomness(index as u64)));
        Ok(drawn.map(|(sale, rule)| self.question(&sale, sale.listing.buyer_target, rule, None)).collect())
    }
}

impl Domain for Negotiation {
    fn context(&self, place: usize, _level: Option<usize>, key: u64) -> Result<Box<dyn Context>> {
        let mut random = randomness(key);
        let listing = self.given.get(place).cloned().unwrap_or_else(|| items::generate(Split::Training, &mut random));
        let sale = Sale { listing, seller_key: random.random() };
        Ok(Box::new(OnSale { domain: self.clone(), sale, earlier: Vec::new() }))
    }

    fn has_given_contexts(&self) -> bool {
        !self.given.is_empty()
    }

    fn has_hints(&self) -> bool {
        self.settings.suggest && !self.settings.short_prompts
    }

    fn can_grow(&self) -> bool {
        true
    }

    fn opening(&self) -> String {
        format!("{}:", prompts::TARGET)
    }

    fn kinds(&self) -> Vec<String> {
        Rule::all(0).map(|rule| rule.name().into()).into()
    }

    fn demonstrations(&self, index: usize, key: u64) -> Result<Vec<Demonstration>> {
        let scripted = Self::new(Settings { seller: Seller::Scripted, ..self.settings.clone() }, vec![], false);
        let mut random = randomness(key);
        let (sale, rule) = draw(index, Split::Training, &mut random);
        let question = scripted.question(&sale, sale.listing.buyer_target, rule, None);
        let mut episode = Episode::default();
        let mut exchanges = Vec::new();
        while episode.awaits_learner() {
            let text = novice::message(&episode.dialogue, sale.listing.list_price, rule, &mut random);
            exchanges.push((episode.news().to_vec(), text.clone()));
            episode.add(&question, Message::assistant(text))?;
        }
        let (_, opening) = exchanges.remove(0);
        let posed = rule.map(|rule| self.posing(&sale, rule, None));
        Ok([Demonstration::of_learner(question.prompt, opening, exchanges)].into_iter().chain(posed).collect())
    }

    fn asking_demonstration(&self, index: usize, key: u64) -> Result<Option<Demonstration>> {
        let (sale, rule) = draw(index % Rule::KINDS, Split::Training, &mut randomness(key));
        Ok(rule.map(|rule| self.posing(&sale, rule, Some(rule))))
    }
}

struct OnSale {
    domain: Negotiation,
    sale: Sale,
    /// Those of the question that it grew from.
    earlier: Vec<Rule>,
}

impl OnSale {
    fn scaffolder_prompt(&self, reader: Reader, asked: Option<Rule>) -> Prompt {
        let prompt = self.domain.scaffolder_prompt(&self.sale, reader, asked);
        if self.earlier.is_empty() { prompt } else { prompt.with_line(&prompts::already_kept(&self.earlier)) }
    }
}

impl Context for OnSale {
    fn prompt(&self, reader: Reader) -> Prompt {
        // The sale's own idea is the rule that it has grown by.
        let has_used_its_idea = reader == Reader::Policy && !self.earlier.is_empty();
        self.scaffolder_prompt(if has_used_its_idea { Reader::Unaided } else { reader }, None)
    }

    fn asking_prompt(&self, ask: &Ask, reader: Reader, _key: u64) -> Result<Option<Prompt>> {
        // Here the request for a kind is the idea itself.
        let asked = Rule::place_of(ask.kind()).filter(|_| reader.gets_ideas());
        let is_new = |rule: &Rule| self.earlier.iter().all(|earlier| earlier.name() != rule.name());
        let asked = asked.map(|place| Rule::all(0)[place]).filter(is_new);
        let possible = asked.filter(|rule| prompts::idea(*rule, self.domain.settings.max_turns).is_some());
        Ok(possible.map(|rule| self.scaffolder_prompt(reader, Some(rule))))
    }

    fn validate(&self, text: &str) -> Result<Checked<Question>> {
        Ok(self.domain.pose_after(&self.sale, &self.earlier, text).map_err(|why| Rejection::Invalid(why.into())))
    }

    fn grown(&self, text: &str, _: &str) -> Result<Option<Box<dyn Context>>> {
        let Some(rule) = labelled_line(text, prompts::RULE).and_then(Rule::parse) else { return Ok(None) };
        let earlier = [&self.earlier[..], &[rule]].concat();
        let has_room = earlier.len() < Rule::KINDS;
        Ok(has_room.then(|| Box::new(Self { domain: self.domain.clone(), sale: self.sale.clone(), earlier }) as _))
    }

    fn bare(&self) -> Result<Option<Question>> {
        let Listing { list_price, buyer_target, .. } = self.sale.listing;
        Ok((buyer_target < list_price).then(|| self.domain.as_listed(&self.sale)))
    }

    fn random_question(&self, key: u64) -> Result<Option<Question>> {
        let mut random = randomness(key);
        let drawn = self.domain.with_random_rule(&self.sale, random.random_range(0..Rule::KINDS), &mut random);
        drawn.map_or_else(|| self.bare(), |question| Ok(Some(question)))
    }

    fn random_question_of(&self, kind: &str, key: u64) -> Result<Option<Question>> {
        Ok(Rule::place_of(kind).and_then(|place| self.domain.with_random_rule(&self.sale, place, &mut randomness(key))))
    }
}
