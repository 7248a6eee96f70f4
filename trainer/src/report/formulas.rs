//! Text with LaTeX in it, as pieces of text and of MathML. What cannot be converted stays text.

use anyhow::{Result, anyhow};
use math_core::{LatexToMathML, MathDisplay};
use regex::Regex;
use serde::Serialize;
use std::{panic::catch_unwind, sync::LazyLock, thread};

/// The converter recurses, so a formula's length bounds the stack that it needs.
const MAX_FORMULA_BYTES: usize = 2000;
const STACK_BYTES: usize = 256 << 20;

/// Displayed, then inline. A dollar sign that is escaped, or next to a space, is money.
static FORMULA: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?s)\\\$|\$\$(.+?)\$\$|\\\[(.+?)\\\]|\\\((.+?)\\\)|\$([^\s$](?:[^$]*[^\s$\\])?)\$";
    Regex::new(pattern).expect("a fixed pattern")
});

#[derive(Debug, Serialize)]
pub struct Piece {
    text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    mathml: Option<String>,
}

pub fn with_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T> {
    thread::scope(|scope| {
        let worker = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work)?;
        worker.join().map_err(|_| anyhow!("the formulas could not be converted"))
    })
}

pub fn formula(latex: &str, displayed: bool) -> Piece {
    let display = if displayed { MathDisplay::Block } else { MathDisplay::Inline };
    let convert = || Some(LatexToMathML::default().convert_with_local_state(latex, display).ok()?.mathml);
    let mathml = (latex.len() <= MAX_FORMULA_BYTES).then(|| catch_unwind(convert).ok().flatten()).flatten();
    Piece { text: latex.into(), mathml }
}

pub fn pieces(text: &str) -> Vec<Piece> {
    let (mut pieces, mut done, plain) = (Vec::new(), 0, |text: &str| Piece { text: text.into(), mathml: None });
    for found in FORMULA.captures_iter(text) {
        let Some((group, latex)) = (1..=4).find_map(|group| Some((group, found.get(group)?))) else { continue };
        let whole = found.get_match();
        let piece = Piece { text: whole.as_str().into(), ..formula(latex.as_str(), group <= 2) };
        pieces.extend([plain(&text[done..whole.start()]), piece]);
        done = whole.end();
    }
    pieces.push(plain(&text[done..]));
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_are_found_and_money_and_bad_latex_stay_text() {
        let deep = format!("${}$", "{".repeat(MAX_FORMULA_BYTES));
        let text = format!(r"Pay $5 or $6, or \$7, if $x^2$ and \[y\] but $\nosuch$ {deep}.");
        let pieces = with_deep_stack(|| pieces(&text)).unwrap();
        let converted: Vec<_> =
            pieces.iter().filter(|piece| piece.mathml.is_some()).map(|piece| &*piece.text).collect();
        assert_eq!(converted, ["$x^2$", r"\[y\]"]);
        assert_eq!(pieces.iter().map(|piece| &*piece.text).collect::<String>(), text);
    }
}
