//! Finds the answer in a reply or a worked solution, where that needs no Python.

use crate::Message;
use regex::{Captures, Regex};

patterns! {
    BOX = r"\\(boxed|fbox)\s*\{";
    /// What may stand between the boxes of one answer in several parts.
    JOINT = r"^([\s,;$*{}]|\\[()\[\] ,;]|\\q?quad|\\text|and|or)*$";
    /// As GSM8K marks an answer. A heading has words before any number, or after a number and its stop.
    HASHES = r"(?m)####[ \t]*([-−]?\\?[$€£]? ?[-−]?\.?[0-9]([^\s.:)]|[.:]\S)*( [0-9]{3})*( \p{Ll}+){0,3})\.?[ \t\r]*$";
    /// No heading ends a reply, so there a number may be bold or have any words after it. The first may be its unit.
    FINAL_HASHES = r"####[ \t*]*([-−]?\\?[$€£]? ?[-−]?\.?[0-9]([^\s.:*]|[.:][^\s*])*( [0-9]{3})*)\**( \p{L}+)?[^0-9\n]*\s*\z";
    /// A number, with all that is written onto it.
    NUMERAL = r"[-−]?[0-9]([0-9,./^{}]*[0-9])?";
    /// Units, fonts, currency and braces.
    DRESS = r"\\text\w*\{[^0-9{}]*\}|\s[a-z]{2,}|\\(text\w*|mathbf|\$|!)|[{}$€£]";
    PLAIN_NUMBER = r"^-?([0-9]+|[0-9]{1,3}((,|\s|\\[,; ])[0-9]{3})+)(\.[0-9]+)?$";
}

pub fn last_chars(text: &str, count: usize) -> &str {
    &text[text.char_indices().rev().nth(count).map_or(0, |(before, c)| before + c.len_utf8())..]
}

fn tagged(reply: &str) -> Option<&str> {
    Some(reply.rsplit_once("</answer>")?.0.rsplit_once("<answer>")?.1)
}

/// What the last `<answer>` holds, or else the whole reply.
pub(super) fn answer_part(reply: &str) -> &str {
    tagged(reply).unwrap_or(reply).trim()
}

/// The number after a `####` that ends the text, or else the last box, or else the number after the last `####`.
pub(crate) fn marked_answer(text: &str) -> Option<String> {
    let with_unit = |found: Captures| {
        let unit = found.get(4).map_or("", |unit| unit.as_str());
        format!("{}{}", &found[1], if unit.len() > 3 { unit.to_lowercase() } else { unit.into() })
    };
    FINAL_HASHES
        .captures(text)
        .map(with_unit)
        .or_else(|| last_box(text))
        .or_else(|| Some(HASHES.captures_iter(text).last()?[1].into()))
}

/// A question may hold a worked example, whose marked answer a copy would pass off as its own.
pub(super) fn without_copy(reply: &str, question: &str) -> String {
    let pattern = || question.split_whitespace().map(regex::escape).collect::<Vec<_>>().join(r"\s*");
    let copy = marked_answer(question).and_then(|_| Regex::new(&pattern()).ok());
    copy.map_or(reply.into(), |copy| copy.replace_all(reply, "").into())
}

/// The last number of a reply that was cut off is no answer. Nor is a `####` line, which may have lost digits.
pub(super) fn is_stump(reply: &Message) -> bool {
    let whole_lines = reply.content.rsplit_once('\n').map_or("", |(before, _)| before);
    let is_marked =
        tagged(&reply.content).is_some() || last_box(&reply.content).is_some() || HASHES.is_match(whole_lines);
    reply.is_cut_off && !is_marked
}

/// Splits at the brace that closes one opened before `text`.
fn close_brace(text: &str) -> Option<(&str, &str)> {
    let mut depth = 1;
    let mut is_escaped = false;
    let closes = |c: char| {
        if !is_escaped {
            depth += i32::from(c == '{') - i32::from(c == '}');
        }
        is_escaped = c == '\\' && !is_escaped;
        depth == 0
    };
    text.find(closes).map(|end| (&text[..end], &text[end + 1..]))
}

/// What the last closed `\boxed{}` holds. Boxes side by side are one list, so that two guesses are not one answer.
pub fn last_box(text: &str) -> Option<String> {
    let mut parts = Vec::new();
    let mut is_joined = false;
    for opened in BOX.split(text).skip(1) {
        let Some((inside, after)) = close_brace(opened) else {
            is_joined = false;
            continue;
        };
        // An empty box is only spoken of, as in "I have used \boxed{}".
        if inside.trim().is_empty() {
            continue;
        }
        if !is_joined || parts.last() == Some(&inside.trim()) {
            parts.clear();
        }
        parts.push(inside.trim());
        is_joined = JOINT.is_match(after);
    }
    (!parts.is_empty()).then(|| parts.join(", "))
}

/// The value of `text`, or of its last equation's right side, if that is one number and nothing else.
fn plain_number(text: &str) -> Option<f64> {
    let bare = DRESS.replace_all(text.rsplit('=').next()?, "").replace('−', "-");
    let number = bare.trim_end_matches(['.', '\\', ',', ' ', '*']).trim_start_matches([' ', '*']);
    let digits = number.replace(|c: char| !c.is_ascii_digit() && !"-.".contains(c), "");
    digits.parse().ok().filter(|_| PLAIN_NUMBER.is_match(number))
}

/// The whole marked answer, or the last numeral of a reply that has none. `None` unless that is a plain number.
pub fn last_number(reply: &str) -> Option<f64> {
    let reply = answer_part(reply);
    match marked_answer(reply) {
        Some(boxed) => plain_number(&boxed),
        None => plain_number(&NUMERAL.find_iter(reply).last()?.as_str().replace("}{", "/")),
    }
}

/// The numbers that a problem's text names.
pub(super) fn numbers(text: &str) -> impl Iterator<Item = f64> {
    NUMERAL.find_iter(text).filter_map(|numeral| plain_number(numeral.as_str()))
}
