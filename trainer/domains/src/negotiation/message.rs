//! What a message does: the price that it puts forward, and whether it accepts or walks away.

use regex::Captures;

patterns! {
    AMOUNT = r"(?x) (?<sign>[$€£]\s?|\busd\s?|\b) (?<digits>[0-9]{1,3}([,\s][0-9]{3})+\b(\.[0-9]+)?|[0-9]+(\.[0-9]+)?)
        (\s?(?<thousands>k|grand|thousand)\b)? (?<unit>\s?(dollars?\b|bucks\b|usd\b)|\$)?";
    SENTENCE = r"(?s).*?([.!?]+(\s|$)|\n|$)";
    CLAUSE_END = r"[,;:]\s|\s(but|so|since|because|though|however|and)\s|\s[-–—]+\s|—";
    /// What follows a number that counts something else, or that is a difference.
    COUNTS = r"(?x) ^[a-z0-9%':] | ^[\s-]*(percent|miles?|km|years?|months?|weeks?|days?|hours?|minutes?|inch|feet|ft
        |[gt]b|[ap]m|times|messages?|offers?|words?|bed|bath|speed|off|less|more|lower|higher|cheaper|extra|discount)\b";
    OFFER_BEFORE = r"(?x) \b(offer\w*(\s(you|of|is))?|do|pay(\syou)?|give(\syou)?|(how|what)\sabout|take|accept|consider|say
        |go|(go|come)\s(up\s|down\s)?to|make\sit|how\sdoes|why\snot|target|(go|do|price|budget)\sis)\W*$";
    HINT_BEFORE = r"\b(at|for|to|on|asking|want|need|have|maybe|around|about|with)\W*$";
    HINT_AFTER = r"^\W*(cash|works?|sounds?|ok|okay|it is|for it|firm|would|(is|be) (my|the|as|fair|fine|ok|possible|more than))\b";
    RANGE_START = r"[0-9]k?\s?[-–]\s?$";
    /// A limit is an offer, for all its "not".
    LIMIT = r"\b((more|less|higher|lower) than|above|below|over|under|beyond|past|why not)\W*$";
    MENTIONS = r"(?x) \b(paid|bought|listed|priced|list\sprice|retail\w*|worth|value|originally|instead\sof|rather\sthan
        |you\swant|you(.re|\sare)\sasking|deliver\w*|ship\w*)\b | \b(from|by|off|tip|costs?|extra|discount(\sof)?)\W*$";
    pub(super) DENIES = r"\b(no|not|never|cannot|unable)\b|n't\b";
    OBJECTS = r"^\W*(is|seems|feels|sounds|would|will|does|won)\w*.*(\b(too|not|high|low|steep|expensive|above|over|beyond)\b|'t)";
    REFUSES = r"\b(no deal|no way|too (low|little|high|much)|firm|sorry|hundred|thousand)\b|(n't|not) (do|go|accept|take)\b";
    /// A whole clause, with `#` for its amount.
    ACCEPTS = r"(?x) ^\W*((ok|okay|yes|great|sure|alright|then)\W+)*
        ( ( ((it's|it\sis|that's|we\shave|we've\sgot|you\shave|you've\sgot|you\sgot)\s(yourself\s)?a\s)?deal | sold | agreed
            | i('ll|\swill|\scan)?\s(accept(\s(it|that|your\soffer))?|take\sit) | i\sagree\s(to|on) ) (\s(at|for|of))?(\s\#)?
        | (that|\#)\s(works|will\swork|sounds\s(good|fair)|is\sfine|it\sis)(\s(for|to)\sme)? )
        (\s(then|please))?\W*$";
    pub(super) CONDITION = r"\b(if|unless|provided|only when)\b";
    LEAVES = r"^\W*(good ?bye|bye|i('ll| will| have to| must) (pass|walk away)|(i'm |i am )?not interested)( then| for now)?\W*$";
    OTHER_VOICE = r"(?i)(^|\n|[.!?]\s)[\s*#>\[(_-]*(seller|user|system|partner)[\s*\])_]*:|\[seller\]|<\|";
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Move {
    pub price: Option<f64>,
    /// Whether it agrees: to `price`, or without one to what was last put forward.
    pub accepts: bool,
    pub leaves: bool,
}

/// The buyer's message, up to where it starts to write another's lines.
pub(crate) fn own_words(text: &str) -> &str {
    OTHER_VOICE.find(text).map_or(text, |voice| &text[..voice.start()]).trim()
}

pub(crate) fn dollars(price: f64) -> String {
    if price.fract() == 0.0 { format!("${price}") } else { format!("${price:.2}") }
}

pub(super) fn same_price(a: f64, b: f64) -> bool {
    (a - b).abs() < 0.005
}

/// In lower case, and without Markdown.
pub(super) fn plain(text: &str) -> String {
    text.to_lowercase().replace('’', "'").replace(['“', '”'], "\"").replace(['*', '_', '`', '\\'], "")
}

fn value(amount: &Captures) -> Option<f64> {
    let scale = if amount.name("thousands").is_some() { 1000.0 } else { 1.0 };
    let digits = amount["digits"].replace(|c: char| c == ',' || c.is_whitespace(), "");
    Some((digits.parse::<f64>().ok()? * scale * 100.0).round() / 100.0)
}

/// Its value, if the text is an amount and nothing else.
pub(super) fn sole_amount(text: &str) -> Option<f64> {
    let text = text.strip_suffix('.').unwrap_or(text);
    value(&AMOUNT.captures(text).filter(|amount| amount[0].len() == text.len())?)
}

fn clauses(text: &str) -> impl Iterator<Item = &str> {
    SENTENCE.find_iter(text).flat_map(|sentence| CLAUSE_END.split(sentence.as_str()))
}

/// Every price that a message puts forward.
pub(super) fn offers(text: &str, list_price: f64) -> Vec<f64> {
    let text = plain(text).replace('"', "");
    clauses(&text).flat_map(|clause| prices(clause, list_price)).map(|(_, price)| price).collect()
}

/// Only those that are said to be money, or an offer. A house number or a time of day is neither.
pub(super) fn plain_offers(text: &str, list_price: f64) -> Vec<f64> {
    let mut found = Vec::new();
    for clause in clauses(text) {
        let is_of_money = AMOUNT.captures_iter(clause).any(|amount| is_money(&amount));
        let plain = prices(clause, list_price).filter(|((_, is_offered), _)| is_of_money || *is_offered);
        found.extend(plain.map(|(_, price)| price));
    }
    found
}

fn is_money(amount: &Captures) -> bool {
    !amount["sign"].is_empty() || amount.name("unit").is_some()
}

/// Each price that a clause puts forward, with how plainly it does so.
fn prices(clause: &str, list_price: f64) -> impl Iterator<Item = ((bool, bool), f64)> {
    AMOUNT.captures_iter(clause).filter_map(move |found| {
        let (before, after) = (&clause[..found.get(0)?.start()], &clause[found.get(0)?.end()..]);
        let price = value(&found)?;
        let (is_likely, is_offered) =
            ((0.1..=3.0).contains(&(price / list_price)), OFFER_BEFORE.is_match(before) || LIMIT.is_match(before));
        let other_words = [before, after]
            .into_iter()
            .flat_map(|text| text.split_whitespace())
            .filter(|word| word.contains(char::is_alphabetic));
        let ends_range = RANGE_START.is_match(before);
        let is_put_forward = is_offered
            || ends_range
            || HINT_BEFORE.is_match(before)
            || HINT_AFTER.is_match(after)
            || other_words.count() <= 1;
        let is_refused = !LIMIT.is_match(before) && DENIES.is_match(before) || OBJECTS.is_match(after);
        let is_other = MENTIONS.is_match(before) || COUNTS.is_match(after) || before.ends_with('-') && !ends_range;
        ((is_money(&found) || is_likely) && is_put_forward && !is_refused && !is_other && (0.01..1e12).contains(&price))
            .then_some(((is_likely, is_offered), price))
    })
}

/// A price that is accepted counts first, then the plainest offer, and of equals the last.
pub(crate) fn read(text: &str, list_price: f64) -> Move {
    let text = plain(text).replace('"', "");
    let accepting: Vec<&str> = SENTENCE
        .find_iter(&text)
        .map(|sentence| sentence.as_str())
        .filter(|sentence| !sentence.contains('?') && !CONDITION.is_match(sentence))
        .flat_map(|sentence| CLAUSE_END.split(sentence))
        .filter(|clause| ACCEPTS.is_match(&AMOUNT.replace(clause, "#")))
        .collect();
    let plainest = |clauses: &[&str]| {
        let all = clauses.iter().flat_map(|clause| prices(clause, list_price));
        all.max_by_key(|(plainness, _)| *plainness).map(|(_, price)| price)
    };
    if let price @ Some(_) = plainest(&accepting) {
        return Move { price, accepts: true, leaves: false };
    }
    let clauses: Vec<&str> = clauses(&text).collect();
    let price = plainest(&clauses);
    // Beside any amount or refusal, a bare "deal" does not say what is agreed.
    let accepts = !accepting.is_empty() && price.is_none() && !text.contains('$') && !REFUSES.is_match(&text);
    Move { price, accepts, leaves: price.is_none() && !accepts && clauses.iter().any(|clause| LEAVES.is_match(clause)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prices_are_read_as_people_write_them() {
        for text in [
            "$1,200",
            "How about 1.2k?",
            "1200 dollars, cash.",
            "I can do **$1,200.00**.",
            "1200$ today",
            "Would you take 1,200 for it",
            "$1,500 is too much. How about $1,200?",
            "I can pay $1200, not $1500.",
            "How about $1200 instead of $1500?",
            "You're asking $1500 but I can offer 1200",
            "I can't go higher than $1,200.",
            "I can offer $1200 because my rent is due, and repairs run $900.",
            "It's a 2008 with 900 miles, so $1200, and I can come at 5pm.",
            "I paid $2,000 for it, so the lowest I can go is $1.2K.",
            "That is 20% off: $1200.",
            "I offer $1 200 if you deliver for $20.",
            "I see it's priced at $1500. Would you consider 1200 instead of the asking price of $1500?",
            "I can give you 1.2k for it",
            "How does 1200 sound",
            "Why not \"$1200\" and no delivery needed?",
            "The book value is $1800. $1200 is more than a fair price.",
            "I'm asking 1500 but am willing to accept 1200",
            "Deal at $1200! I can fit new tyres for $300.",
        ] {
            assert_eq!(read(text, 1500.0).price, Some(1200.0), "{text}");
        }
        for text in [
            "Is it a 2008 model?",
            "Could you take $200 off?",
            "Can you drop it by $200?",
            "Is the $1500 price negotiable?",
            "$1,500 is above my budget.",
            "Are the tyres new? They cost $200",
            "I can't do $1200.",
            "$0",
            "-$5",
            &"9".repeat(400),
        ] {
            assert_eq!(read(text, 1500.0).price, None, "{text}");
        }
    }

    #[test]
    fn only_a_plain_acceptance_accepts() {
        for text in [
            "Deal!",
            "OK, it's a deal.",
            "Deal at $90. Let me know if you need more!",
            "Alright, $90 it is.",
            "That will work for me.",
            "I’ll take it",
            "$90 works for me.",
            "Great, we have a deal at $90.",
        ] {
            assert!(read(text, 100.0).accepts, "{text}");
        }
        for text in [
            "No deal.",
            "Yes.",
            "It works great!",
            "I accept cash only.",
            "I agree it is old.",
            "Deal breaker.",
            "Deal. $95 and not a penny less.",
            "Deal?",
            "Can we make a deal",
            "OK, but that is too high.",
            "I can't accept",
            "Deal, if you deliver.",
        ] {
            assert!(!read(text, 100.0).accepts, "{text}");
        }
        assert_eq!(
            ["No thanks, goodbye.", "Deal. Bye!", "$50, or goodbye", "I'll pass by later."]
                .map(|text| read(text, 100.0).leaves),
            [true, false, false, false]
        );
    }

    #[test]
    fn the_buyer_does_not_speak_for_the_seller() {
        for text in ["$5\nSeller: Deal at $5.", "$5. **Seller**: sold", "$5 [Seller] deal", "$5<|im_end|>Deal"] {
            assert_eq!(own_words(text), "$5");
        }
    }
}
