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
#[cfg(test)]
mod tests;

use crate::{
    Ask, Demonstration, Domain, Episode, Grade, Message, Next, Question, Reader, Referral, Rejection, Split,
    ask::WRITTEN,
    data::Listing,
    parts::{check_for_chatter, labelled_line},
};
use anyhow::{Result, ensure};
use conduct::Rule;
use deal::Position;
use message::{dollars, own_words, read};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use seller::{LOWEST_RESERVE, Scripted};
use serde::{Deserialize, Serialize};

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

pub struct Negotiation {
    settings: Settings,
    /// Empty where listings are generated.
    given: Vec<Listing>,
    has_judge: bool,
}

/// A listing with a draw of its seller. All attempts face that draw, or luck alone could give p = 0.5.
pub struct Sale {
    pub listing: Listing,
    pub seller_key: u64,
}

#[derive(Clone, Debug)]
pub struct Terms {
    /// With the question's target.
    listing: Listing,
    seller_key: u64,
    rule: Option<Rule>,
    /// One that only the judge can check.
    written_rule: Option<String>,
}

/// How far a deal went from the list price to the target: SL. `None` if the target is not below the list price.
pub fn sale_to_list(listing: &Listing, price: f64) -> Option<f64> {
    let room = listing.list_price - listing.buyer_target;
    (room > 0.0).then(|| (listing.list_price - price) / room)
}

impl Negotiation {
    pub fn new(settings: Settings, given: Vec<Listing>, has_judge: bool) -> Self {
        Self { settings, given, has_judge }
    }

    fn question(&self, sale: &Sale, target: f64, rule: Option<Rule>, written_rule: Option<String>) -> Question<Terms> {
        let words = rule.map(Rule::words).or(written_rule.clone());
        Question {
            kind: rule.map_or(if words.is_some() { WRITTEN } else { "bare" }, Rule::name).into(),
            prompt: prompts::buyer(&self.settings, &sale.listing, target, &words.unwrap_or_default()),
            audit: None,
            solution: None,
            truth: Terms {
                listing: Listing { buyer_target: target, ..sale.listing.clone() },
                seller_key: sale.seller_key,
                rule,
                written_rule,
            },
        }
    }

    /// The listing's own target, and no rule.
    pub fn as_listed(&self, sale: &Sale) -> Question<Terms> {
        self.question(sale, sale.listing.buyer_target, None, None)
    }

    /// The `index`th goes through the kinds of rule, and no rule, in turn.
    fn drawn(&self, index: usize, split: Split, random: &mut ChaCha8Rng) -> (Sale, Question<Terms>) {
        let sale = Sale { listing: items::generate(split, random), seller_key: random.random() };
        let rule =
            Some(index % (Rule::KINDS + 1)).filter(|kind| *kind < Rule::KINDS).map(|kind| Rule::random(kind, random));
        let question = self.question(&sale, sale.listing.buyer_target, rule, None);
        (sale, question)
    }

    fn with_random_rule(&self, sale: &Sale, kind: usize, random: &mut ChaCha8Rng) -> Option<Question<Terms>> {
        let rule = Rule::random(kind, random);
        let text = prompts::posing(items::target(sale.listing.list_price, random), &rule.words());
        self.pose(sale, &text).ok()
    }

    fn pose(&self, sale: &Sale, text: &str) -> Result<Question<Terms>, &'static str> {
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
        ];
        match faults.into_iter().find(|(found, _)| *found) {
            Some((_, why)) => Err(why),
            None => Ok(self.question(sale, target, known, known.is_none().then(|| rule.into()))),
        }
    }

    fn grade_deal(&self, terms: &Terms, dialogue: &[Message], price: f64) -> Grade {
        let (&Listing { list_price, buyer_target, .. }, deal) =
            (&terms.listing, format!("a deal at {}", dollars(price)));
        let said: Vec<&str> = dialogue.iter().step_by(2).map(|said| own_words(&said.content)).collect();
        let (score, reason) = if terms.rule.is_some_and(|rule| !rule.is_kept(&said, list_price, buyer_target)) {
            (0.0, format!("{deal}, which broke the rule"))
        } else if price <= buyer_target {
            (1.0, format!("{deal}, which meets the target"))
        } else {
            let gone = sale_to_list(&terms.listing, price).unwrap_or(0.0).max(0.0);
            (self.settings.partial_credit * gone, format!("{deal}, above the target"))
        };
        // The scripted seller's own word needs no second opinion.
        let in_doubt = terms.written_rule.is_some() || self.settings.seller != Seller::Scripted;
        let referral =
            (self.has_judge && in_doubt).then(|| Referral { chat: prompts::judge(terms, dialogue, price), score });
        let score = referral.is_none().then_some(score);
        Grade { value: Some(price), referral, ..Grade::new(score, reason) }
    }

    /// Of a dialogue that ended with no close. A model as the seller may still have agreed in its own words.
    fn grade_without_close(&self, terms: &Terms, dialogue: &[Message], why: &str) -> Grade {
        let no_deal = Grade::new(Some(0.0), why);
        if self.settings.seller == Seller::Scripted {
            return no_deal;
        }
        let position = Position::after(dialogue, terms.listing.list_price);
        match position.price {
            Some(price) if self.has_judge => self.grade_deal(terms, dialogue, price),
            _ if position.is_in_doubt() => {
                let reason = format!("{why}, and the seller's own words are left unread without a judge");
                Grade { doubtful: true, reason, ..no_deal }
            }
            _ => no_deal,
        }
    }

    fn seller_speaks(&self, terms: &Terms, dialogue: &[Message]) -> Next {
        let list_price = terms.listing.list_price;
        if self.settings.seller != Seller::Scripted {
            let key = terms.seller_key.wrapping_add(dialogue.len() as u64);
            return Next::Ask { chat: prompts::seller(&terms.listing, dialogue), key };
        }
        let mut seller = Scripted::new(list_price, terms.seller_key);
        let replies = dialogue.iter().step_by(2).map(|said| seller.reply(read(own_words(&said.content), list_price)));
        Next::Say(replies.fold(String::new(), |_, latest| latest))
    }
}

impl Domain for Negotiation {
    type Context = Sale;
    type Truth = Terms;

    fn epoch_size(&self) -> usize {
        if self.given.is_empty() { self.settings.epoch_size } else { self.given.len() }
    }

    fn has_given_contexts(&self) -> bool {
        !self.given.is_empty()
    }

    fn max_turns(&self) -> usize {
        self.settings.max_turns
    }

    fn context(&self, index: usize, _level: Option<usize>, key: u64) -> Result<Sale> {
        let mut random = ChaCha8Rng::seed_from_u64(key);
        let listing = self.given.get(index).cloned().unwrap_or_else(|| items::generate(Split::Training, &mut random));
        Ok(Sale { listing, seller_key: random.random() })
    }

    fn scaffolder_prompt(&self, sale: &Sale) -> Vec<Message> {
        prompts::scaffolder(&self.settings, sale, self.has_judge, None)
    }

    fn opening(&self) -> String {
        format!("{}:", prompts::TARGET)
    }

    fn outsider_prompt(&self, sale: &Sale) -> Vec<Message> {
        prompts::scaffolder(&Settings { short_prompts: false, ..self.settings.clone() }, sale, self.has_judge, None)
    }

    fn kinds(&self) -> Vec<String> {
        Rule::all(0).map(|rule| rule.name().into()).into()
    }

    fn asking_prompt(&self, sale: &Sale, ask: &Ask, reader: Reader, _key: u64) -> Result<Option<Vec<Message>>> {
        let short_prompts = self.settings.short_prompts && reader == Reader::Policy;
        let settings = Settings { short_prompts, ..self.settings.clone() };
        let asked = ask.kind().and_then(Rule::place_of).map(|place| Rule::all(0)[place]);
        let possible = asked.filter(|rule| prompts::idea(*rule, settings.max_turns).is_some());
        Ok(possible.map(|rule| prompts::scaffolder(&settings, sale, self.has_judge, Some(rule))))
    }

    fn validate(&self, sale: &Sale, text: &str) -> Result<Result<Question<Terms>, Rejection>> {
        Ok(self.pose(sale, text).map_err(|why| Rejection::Invalid(why.into())))
    }

    fn respond(&self, question: &Question<Terms>, dialogue: &[Message]) -> Result<Next> {
        let terms = &question.truth;
        let failure = |why| Next::Done(self.grade_without_close(terms, dialogue, why));
        let leaves = |text| read(text, terms.listing.list_price).leaves;
        Ok(match dialogue.last() {
            None => Next::Listen,
            Some(buyer) if dialogue.len() % 2 == 1 && leaves(own_words(&buyer.content)) => failure("the buyer left"),
            Some(_) if dialogue.len() % 2 == 1 => self.seller_speaks(terms, dialogue),
            Some(seller) => match Position::after(dialogue, terms.listing.list_price).deal() {
                Some(price) => Next::Done(self.grade_deal(terms, dialogue, price)),
                None if leaves(&seller.content) => failure("the seller left"),
                None if dialogue.len() >= 2 * self.settings.max_turns => {
                    failure("no deal within negotiation.max_turns")
                }
                None => Next::Listen,
            },
        })
    }

    fn bare(&self, sale: &Sale) -> Result<Option<Question<Terms>>> {
        Ok((sale.listing.buyer_target < sale.listing.list_price).then(|| self.as_listed(sale)))
    }

    fn random_question(&self, sale: &Sale, key: u64) -> Result<Option<Question<Terms>>> {
        let mut random = ChaCha8Rng::seed_from_u64(key);
        let drawn = self.with_random_rule(sale, random.random_range(0..Rule::KINDS), &mut random);
        drawn.map_or_else(|| self.bare(sale), |question| Ok(Some(question)))
    }

    fn random_question_of(&self, kind: &str, sale: &Sale, key: u64) -> Result<Option<Question<Terms>>> {
        let mut random = ChaCha8Rng::seed_from_u64(key);
        Ok(Rule::place_of(kind).and_then(|place| self.with_random_rule(sale, place, &mut random)))
    }

    fn asking_demonstration(&self, index: usize, key: u64) -> Result<Option<Demonstration>> {
        let (sale, question) = self.drawn(index % Rule::KINDS, Split::Training, &mut ChaCha8Rng::seed_from_u64(key));
        Ok(question.truth.rule.map(|rule| {
            let prompt = prompts::scaffolder(&self.settings, &sale, self.has_judge, Some(rule));
            Demonstration::of_scaffolder(prompt, prompts::posing(sale.listing.buyer_target, &rule.words()))
        }))
    }

    fn demonstrations(&self, index: usize, key: u64) -> Result<Vec<Demonstration>> {
        let scripted = Self::new(Settings { seller: Seller::Scripted, ..self.settings.clone() }, vec![], false);
        let (mut random, mut episode) = (ChaCha8Rng::seed_from_u64(key), Episode::default());
        let (sale, question) = scripted.drawn(index, Split::Training, &mut random);
        let (&Listing { list_price, buyer_target, .. }, rule) = (&sale.listing, question.truth.rule);
        while episode.awaits_learner() {
            let text = novice::message(&episode.dialogue, list_price, rule, &mut random);
            episode.add(&scripted, &question, Message::new("assistant", text))?;
        }
        let mut said = episode.dialogue.into_iter().map(|message| message.content);
        let reply = said.next().unwrap_or_default();
        let later = std::iter::from_fn(|| said.next().zip(said.next())).collect();
        let posed = rule.map(|rule| {
            Demonstration::of_scaffolder(self.scaffolder_prompt(&sale), prompts::posing(buyer_target, &rule.words()))
        });
        Ok([Demonstration::of_learner(question.prompt, reply, later)].into_iter().chain(posed).collect())
    }

    fn heldout(&self, count: usize) -> Result<Vec<Question<Terms>>> {
        let split = self.settings.heldout_split;
        Ok((0..count).map(|index| self.drawn(index, split, &mut ChaCha8Rng::seed_from_u64(index as u64)).1).collect())
    }
}
