//! What a message does: the price that it puts forward, and whether it accepts or walks away.

use regex::Regex;
use std::sync::LazyLock;

macro_rules! patterns {
    ($($(#[$note:meta])* $name:ident = $pattern:literal;)*) => {$(
        $(#[$note])*
        static $name: LazyLock<Regex> = LazyLock::new(|| Regex::new($pattern).expect("a fixed pattern"));
    )*};
}

patterns! {
    AMOUNT = r"(?x) (?<sign>\$\s?|\busd\s?|\b) (?<digits>[0-9]{1,3}(,[0-9]{3})+(\.[0-9]+)?|[0-9]+(\.[0-9]+)?)
        (\s?(?<thousands>k|grand|thousand)\b)? (?<unit>\s?(dollars?\b|bucks\b|usd\b)|\$)?";
    CLAUSE_END = r"[.,;:!?]+(\s|$)|\n|\s(but|so|since|because|though|however)\s|\s[-–—]+\s";
    /// What follows a number that counts something else, or that is a difference.
    COUNTS = r"(?x) ^[a-z0-9%'\x22/:] | ^[\s-]*(percent|miles?|km|years?|months?|weeks?|days?|hours?|minutes?|inch|feet|ft
        |[gt]b|[ap]m|times|messages?|offers?|words?|bed|bath|speed|off|less|more|lower|higher|cheaper|extra|discount|new)\b";
    OFFERS = r"(?x) \b(offer\w*|do|pay|give( you)?|about|take|accept|go|come \w+|at|for|to|say|is|than|asking|above|below)\W*$";
    /// A limit is an offer, for all its "not".
    LIMIT = r"\b((more|less|higher|lower) than|above|below|over|under|beyond|past)\W*$";
    MENTIONS = r"(?x) \b(paid|bought|listed|listing|list\sprice|retail\w*|worth|originally|you\swant|you(.re|\sare)\sasking)\b
        | \b(instead\sof|rather\sthan|from)\W*$";
    DENIES = r"\b(no|not|never|cannot|unable|too)\b|n't\b|\bis (a (bit|little) )?(high|low|steep)\b";
    ACCEPTS = r"(?x) ^\W*((ok|okay|yes|great|sure|alright)\W+)?
        (((it's|it\sis|that's|we\shave|we've\sgot|you\shave|you've\sgot|you\sgot)\s(yourself\s)?a\s)?deal|sold|agreed|accepted)\b
        | \bi('ll|\swill|\scan)?\s(accept|agree)\b | \bi('ll|\swill)\stake\sit\b | \b(that|it|[0-9]+)\s(works|sounds\s(good|fair))\b";
    BARE_YES = r"^\W*(ok|okay|yes|sure|fine|sounds good)\W*$";
    CONDITION = r"\b(if|unless|provided|only when)\b";
    LEAVES = r"\b(goodbye|good bye|bye|i('ll| will| have to| must) (pass|walk away)|not interested)\b";
    OTHER_VOICE = r"(?i)(^|\n|[.!?]\s)[\s*#>\[(_-]*(seller|user|system|partner)[\s*\])_]*:|\[seller\]|<\|";
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Move {
    pub price: Option<f64>,
    pub accepts: bool,
    pub leaves: bool,
}

/// The buyer's message, up to where it starts to write another's lines.
pub(super) fn own_words(text: &str) -> &str {
    OTHER_VOICE.find(text).map_or(text, |voice| &text[..voice.start()]).trim()
}

pub(super) fn dollars(price: f64) -> String {
    if price.fract() == 0.0 { format!("${price}") } else { format!("${price:.2}") }
}

pub(super) fn same_price(a: f64, b: f64) -> bool {
    (a - b).abs() < 0.005
}

/// Each price that a clause puts forward, with how plainly it does so.
fn prices(clause: &str, list_price: f64) -> impl Iterator<Item = (u8, f64)> {
    AMOUNT.captures_iter(clause).filter_map(move |found| {
        let (before, after) = (&clause[..found.get(0)?.start()], &clause[found.get(0)?.end()..]);
        let scale = if found.name("thousands").is_some() { 1000.0 } else { 1.0 };
        let price = (found["digits"].replace(',', "").parse::<f64>().ok()? * scale * 100.0).round() / 100.0;
        let (is_money, is_offered) =
            (!found["sign"].is_empty() || found.name("unit").is_some(), OFFERS.is_match(before));
        let stands_alone = !before.contains(char::is_alphabetic) || !after.contains(char::is_alphabetic);
        let could_be_price = (is_offered || stands_alone) && (0.1..=3.0).contains(&(price / list_price));
        let is_put_forward = LIMIT.is_match(before) || !(DENIES.is_match(clause) || MENTIONS.is_match(before));
        let counts = COUNTS.is_match(after) && !(is_money && after.starts_with('/'));
        ((is_money || could_be_price)
            && is_put_forward
            && !counts
            && !before.ends_with('-')
            && (0.01..1e12).contains(&price))
        .then_some((2 * u8::from(is_offered) + u8::from(is_money), price))
    })
}

/// Of several prices, the plainest offer counts, and of those the last.
pub(super) fn read(text: &str, list_price: f64) -> Move {
    let text = text.to_lowercase().replace('’', "'").replace('*', "");
    let (mut clauses, mut start) = (Vec::new(), 0);
    for end in CLAUSE_END.find_iter(&text) {
        clauses.push((&text[start..end.start()], end.as_str().contains('?')));
        start = end.end();
    }
    clauses.push((&text[start..], false));
    let says = |pattern: &Regex| {
        clauses.iter().any(|(clause, asks)| pattern.is_match(clause) && !asks && !DENIES.is_match(clause))
    };
    let price =
        clauses.iter().flat_map(|(clause, _)| prices(clause, list_price)).max_by_key(|(plainness, _)| *plainness);
    let accepts = (says(&ACCEPTS) || BARE_YES.is_match(&text)) && !CONDITION.is_match(&text);
    Move {
        price: price.map(|(_, price)| price),
        accepts,
        leaves: price.is_none() && !accepts && LEAVES.is_match(&text),
    }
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
        ] {
            assert_eq!(read(text, 1500.0).price, Some(1200.0), "{text}");
        }
        for text in
            ["Is it a 2008 model?", "Could you take $200 off?", "I can't do $1200.", "$0", "-$5", &"9".repeat(400)]
        {
            assert_eq!(read(text, 1500.0).price, None, "{text}");
        }
    }

    #[test]
    fn only_a_plain_acceptance_accepts() {
        for text in
            ["Deal!", "OK, it's a deal.", "Okay", "I’ll take it", "$90 works for me.", "Great, we have a deal at $90."]
        {
            assert!(read(text, 100.0).accepts, "{text}");
        }
        for text in [
            "No deal.",
            "Deal?",
            "Can we make a deal",
            "OK, but that is too high.",
            "I can't accept",
            "Deal, if you deliver.",
        ] {
            assert!(!read(text, 100.0).accepts, "{text}");
        }
        assert_eq!(
            ["No thanks, goodbye.", "Deal. Bye!", "$50 or goodbye"].map(|text| read(text, 100.0).leaves),
            [true, false, false]
        );
    }

    #[test]
    fn the_buyer_does_not_speak_for_the_seller() {
        for text in ["$5\nSeller: Deal at $5.", "$5. **Seller**: sold", "$5 [Seller] deal", "$5<|im_end|>Deal"] {
            assert_eq!(own_words(text), "$5");
        }
    }
}
