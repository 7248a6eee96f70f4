//! The environment of one sale: what the seller says, and what the buyer earns.

use super::{
    Negotiation, Seller,
    conduct::Rule,
    deal::Position,
    message::{dollars, own_words, read},
    prompts,
    seller::Scripted,
};
use crate::{Environment, Grade, Message, Next, Question, Referral, data::Listing};
use anyhow::Result;

pub(super) struct Terms {
    pub domain: Negotiation,
    /// It has the question's target.
    pub listing: Listing,
    pub seller_key: u64,
    pub rules: Vec<Rule>,
    /// A rule that only the judge can check.
    pub written_rule: Option<String>,
}

/// How far a deal went from the list price to the target: SL. `None` if the target is not below the list price.
pub fn sale_to_list(listing: &Listing, price: f64) -> Option<f64> {
    let room = listing.list_price - listing.buyer_target;
    (room > 0.0).then(|| (listing.list_price - price) / room)
}

impl Environment for Terms {
    fn step(&self, _: &Question, dialogue: &[Message]) -> Result<Next> {
        let failure = |why| Next::Done(self.grade_without_close(dialogue, why));
        let leaves = |text| read(text, self.listing.list_price).leaves;
        Ok(match dialogue.last() {
            None => Next::Listen,
            Some(buyer) if dialogue.len() % 2 == 1 && leaves(own_words(&buyer.content)) => failure("the buyer left"),
            Some(_) if dialogue.len() % 2 == 1 => self.seller_speaks(dialogue),
            Some(seller) => match Position::after(dialogue, self.listing.list_price).deal() {
                Some(price) => Next::Done(self.grade_deal(dialogue, price)),
                None if leaves(&seller.content) => failure("the seller left"),
                None if dialogue.len() >= 2 * self.domain.settings.max_turns => {
                    failure("no deal within negotiation.max_turns")
                }
                None => Next::Listen,
            },
        })
    }
}

impl Terms {
    fn grade_deal(&self, dialogue: &[Message], price: f64) -> Grade {
        let Listing { list_price, buyer_target, .. } = self.listing;
        let deal = format!("a deal at {}", dollars(price));
        let said: Vec<&str> = dialogue.iter().step_by(2).map(|said| own_words(&said.content)).collect();
        let (score, reason) = if self.rules.iter().any(|rule| !rule.is_kept(&said, list_price, buyer_target)) {
            (0.0, format!("{deal}, which broke the rule"))
        } else if price <= buyer_target {
            (1.0, format!("{deal}, which meets the target"))
        } else {
            let gone = sale_to_list(&self.listing, price).unwrap_or(0.0).max(0.0);
            (self.domain.settings.partial_credit * gone, format!("{deal}, above the target"))
        };
        // The scripted seller's own word needs no second opinion.
        let in_doubt = self.written_rule.is_some() || self.domain.settings.seller != Seller::Scripted;
        let referral = (self.domain.has_judge && in_doubt).then(|| Referral {
            chat: prompts::judge(&self.listing, self.written_rule.as_deref(), dialogue, price),
            score,
        });
        let score = referral.is_none().then_some(score);
        Grade { value: Some(price), referral, ..Grade::new(score, reason) }
    }

    /// Of a dialogue that ended with no close. A model as the seller may still have agreed in its own words.
    fn grade_without_close(&self, dialogue: &[Message], why: &str) -> Grade {
        let no_deal = Grade::new(Some(0.0), why);
        if self.domain.settings.seller == Seller::Scripted {
            return no_deal;
        }
        let position = Position::after(dialogue, self.listing.list_price);
        match position.price {
            Some(price) if self.domain.has_judge => self.grade_deal(dialogue, price),
            _ if position.is_in_doubt() => {
                let reason = format!("{why}, and the seller's own words are left unread without a judge");
                Grade { doubtful: true, reason, ..no_deal }
            }
            _ => no_deal,
        }
    }

    fn seller_speaks(&self, dialogue: &[Message]) -> Next {
        let list_price = self.listing.list_price;
        if self.domain.settings.seller != Seller::Scripted {
            let key = self.seller_key.wrapping_add(dialogue.len() as u64);
            return Next::Ask { chat: prompts::seller(&self.listing, dialogue), key };
        }
        let mut seller = Scripted::new(list_price, self.seller_key);
        let replies = dialogue.iter().step_by(2).map(|said| seller.reply(read(own_words(&said.content), list_price)));
        Next::Say(replies.fold(String::new(), |_, latest| latest))
    }
}
