//! Whether a dialogue came to a deal. Rules cannot read free text, so only the close that the prompts teach counts.

use super::message::{CONDITION, DENIES, offers, own_words, plain, plain_offers, read, same_price, sole_amount};
use crate::Message;

patterns! {
    /// The end of a sentence, with what leads up to it there, and any remark after a dash.
    CLOSE = r#"(?mx) (?:^|[.!?]\s) (?<lead>[^.!?\n]*[,;—–-]\s?)? [\s>"]* ((it's|we\shave|you\shave|you've\sgot)\sa\s)?
        deal\sat\s (?<price>[^\s,!?"]+(?:[,\s][0-9]{3}[.0-9]*)*(?:\s(?:dollars|usd))??) (,?\s(then|thanks|thank\syou))*
        (?:[.!]"?(?:\s|$)|!+|"?\s*$|(?:\s[-–]\s|\s?—|;\s)(?<tail>[^.!?\n]*)(?:[.!]|$))"#;
    TAKES_BACK = r"\b(but|too|kidding|joking|wish)\b";
}

/// The price, if the seller's message has the sentence "Deal at $X." and goes on to no other price.
fn closing_price(message: &str, list_price: f64) -> Option<f64> {
    let text = plain(message);
    let close = CLOSE.captures_iter(&text).last()?;
    let lead = close.name("lead").map_or("", |lead| lead.as_str());
    if CONDITION.is_match(lead) || DENIES.is_match(lead) || lead.contains('"') {
        return None;
    }
    let tail = close.name("tail").map_or("", |tail| tail.as_str());
    if CONDITION.is_match(tail) || DENIES.is_match(tail) || TAKES_BACK.is_match(tail) {
        return None;
    }
    let price = sole_amount(&close["price"])?;
    let later_offers = plain_offers(&text[close.name("price")?.end()..], list_price);
    later_offers.iter().all(|offer| same_price(*offer, price)).then_some(price)
}

/// What the buyer last offered or agreed to.
#[derive(Default)]
pub(super) struct Position<'a> {
    /// The plainest.
    pub price: Option<f64>,
    /// A message may put several forward.
    all_prices: Vec<f64>,
    /// What the seller has said since.
    answers: Vec<&'a str>,
    list_price: f64,
}

impl<'a> Position<'a> {
    pub fn after(dialogue: &'a [Message], list_price: f64) -> Self {
        let mut position = Self { list_price, ..Self::default() };
        // What a bare "deal" from the buyer would take: nothing, while its own offer has no price in answer.
        let mut ask = Some(list_price);
        for [buyer, seller] in dialogue.as_chunks().0 {
            let words = own_words(&buyer.content);
            let buyer = read(words, list_price);
            if let Some(price) = buyer.price.or(ask.filter(|_| buyer.accepts)) {
                position.price = Some(price);
                position.all_prices = [vec![price], offers(words, list_price)].concat();
                position.answers.clear();
            }
            position.answers.push(&seller.content);
            ask = read(&seller.content, list_price).price.or(ask.filter(|_| buyer.price.is_none()));
        }
        position
    }

    /// The price, if the seller's last message closes on it.
    pub fn deal(&self) -> Option<f64> {
        let closed = closing_price(self.answers.last()?, self.list_price)?;
        self.all_prices.iter().copied().find(|price| same_price(*price, closed))
    }

    /// Whether the seller may have agreed in its own words: it did more than name another price or leave.
    pub fn is_in_doubt(&self) -> bool {
        let Some(price) = self.price else { return false };
        let is_plain_no = |answer: &&str| {
            let answer = read(answer, self.list_price);
            answer.leaves || answer.price.is_some_and(|ask| !same_price(ask, price))
        };
        !self.answers.iter().all(is_plain_no)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remark_after_the_close_undoes_it_only_with_a_condition_or_another_price() {
        for (message, is_deal) in [
            ("Deal at $240 - collect it at 6pm.", true),
            ("Deal at $240. You will find me at 310 Mill Road.", true),
            ("Deal at $240; cash, please", true),
            ("Deal at $240 - if you take the desk too.", false),
            ("Deal at $240 - you wish!", false),
            ("Deal at $240 - make it $260.", false),
            ("Deal at $240. Actually, how about 260?", false),
        ] {
            assert_eq!(closing_price(message, 300.0), is_deal.then_some(240.0), "{message}");
        }
    }
}
