//! What a base model's variables are called, and the words for each, from the comments of its program.

use super::lp::Lp;
use std::collections::BTreeMap;

/// Python's keywords, LP text's, and the names that our own programs and examples use.
const RESERVED: &str = "m t value const int bin free max min sum abs False None True and as assert async await break \
    class continue def del elif else except finally for from global if import in is lambda nonlocal not or pass raise \
    return try while with yield compare";

patterns! {
    IN_PULP = r#"(?m)LpVariable\(\s*(?:name\s*=\s*)?["']([^"'\n]+)["'][^#\n]*#(.*)$"#;
    IN_LP_TEXT = r"(?m)//\s*(\w+)\s*:(.*)$";
    /// A comment such as "must be whole" says nothing of what its variable counts.
    AMOUNT = r"(?i)^(?:the\s+(.{2,100}?)|((?:number|amount|quantity|units) .{1,100}?))\.?$";
    THING = r"^\w+( \w+){0,2}$";
    /// PuLP writes an underscore for each.
    NOT_IN_PULP_NAMES = r"[-+\[\] >/]";
    USABLE_NAME = r"^[A-Za-z][A-Za-z0-9_]{0,39}$";
    BRACKETED_NAME = r"\(\s*\w+\s*\)";
    WORD = r"[A-Za-z]\w*";
}

/// Names with their words, in the program's order.
pub(super) type Meanings = Vec<(String, String)>;

/// The words for what a variable counts, if its comment gives an amount, or names something that the text speaks of.
fn meaning(comment: &str, text: &str) -> Option<String> {
    if let Some(amount) = AMOUNT.captures(comment) {
        let (_, [words]) = amount.extract();
        return Some(format!("the {}", lower_first_word(words)));
    }
    let is_in_text = text.to_lowercase().contains(&comment.to_lowercase());
    (THING.is_match(comment) && is_in_text).then(|| format!("the amount of {comment}"))
}

fn meanings_in(code: &str, text: &str, model: &Lp) -> Meanings {
    let mut all = Meanings::new();
    for found in IN_PULP.captures_iter(code).chain(IN_LP_TEXT.captures_iter(code)) {
        let name = NOT_IN_PULP_NAMES.replace_all(&found[1], "_").into_owned();
        let Some(words) = meaning(found[2].trim(), text) else { continue };
        if model.variable(&name).is_some() && !all.iter().any(|(known, _)| *known == name) {
            all.push((name, words));
        }
    }
    let is_unique = |words: &String| all.iter().filter(|(_, other)| other == words).count() == 1;
    all.iter().filter(|(_, words)| is_unique(words)).cloned().collect()
}

fn lower_first_word(words: &str) -> String {
    words.split_once(' ').map_or(words.into(), |(first, rest)| match first {
        "Number" | "Amount" | "Quantity" | "Units" => format!("{} {rest}", first.to_lowercase()),
        _ => words.into(),
    })
}

fn is_usable(name: &str) -> bool {
    let is_pulps = name.to_lowercase().starts_with("lp");
    USABLE_NAME.is_match(name) && !is_pulps && !RESERVED.split_whitespace().any(|word| word == name)
}

/// The model of `code` with names that both formats can write, and the words for those that have any.
pub(super) fn named(code: &str, text: &str, model: &Lp) -> (Lp, Meanings) {
    let unused = (1..).map(|number| format!("v{number}")).filter(|name| model.variable(name).is_none());
    let unusable = model.variables.iter().map(|variable| variable.name.clone()).filter(|name| !is_usable(name));
    let renamed: BTreeMap<String, String> = unusable.zip(unused).collect();
    let mut meanings = meanings_in(code, text, model);
    for (name, _) in &mut meanings {
        *name = renamed.get(name).unwrap_or(name).clone();
    }
    (model.renamed(&renamed), meanings)
}

/// A variable's name that `paragraph` relies on, and that a reader of `text` has never seen.
pub(super) fn unknown_name<'a>(paragraph: &str, text: &str, model: &'a Lp) -> Option<&'a str> {
    // A text may write x1 as X_1 or x_{1}.
    let plain = |text: &str| text.replace(['_', '{', '}'], "").to_lowercase();
    let has_word = |text: &str, word: &str| WORD.find_iter(text).any(|found| found.as_str() == word);
    // Alone in brackets, a name only follows the words for it.
    let relied_on = plain(&BRACKETED_NAME.replace_all(paragraph, " "));
    let known = plain(text);
    let mut names = model.variables.iter().map(|variable| variable.name.as_str());
    names.find(|name| has_word(&relied_on, &plain(name)) && !has_word(&known, &plain(name)))
}
