//! Text with LaTeX in it, as pieces of text and of MathML. What cannot be converted stays text.

use anyhow::{Result, anyhow};
use math_core::{LatexToMathML, MathDisplay};
use regex::Regex;
use serde::Serialize;
use std::{panic::catch_unwind, sync::LazyLock, thread};

/// The converter recurses, so a formula's length bounds the stack that it needs.
const MAX_FORMULA_BYTES: usize = 2000;
const STACK_BYTES: usize = 256 << 20;

/// A dollar sign that is escaped, or next to a space, is money.
static FORMULA: LazyLock<Regex> = LazyLock::new(|| {
    let alternatives = [
        r"\\\$",
        r"\$\$(?<double_dollars>.+?)\$\$",
        r"\\\[(?<brackets>.+?)\\\]",
        r"\\\((?<parentheses>.+?)\\\)",
        r"\$(?<dollars>[^\s$](?:[^$]*[^\s$\\])?)\$",
    ];
    let pattern = format!("(?s){}", alternatives.join("|"));
    Regex::new(&pattern).expect("a fixed pattern")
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

fn to_mathml(latex: &str, displayed: bool) -> Option<String> {
    if latex.len() > MAX_FORMULA_BYTES {
        return None;
    }
    let display = if displayed { MathDisplay::Block } else { MathDisplay::Inline };
    let convert = || {
        let converted = LatexToMathML::default().convert_with_local_state(latex, display).ok()?;
        Some(converted.mathml)
    };
    catch_unwind(convert).ok().flatten()
}

fn plain(text: &str) -> Piece {
    Piece { text: text.into(), mathml: None }
}

pub fn formula(latex: &str, displayed: bool) -> Piece {
    Piece { text: latex.into(), mathml: to_mathml(latex, displayed) }
}

pub fn pieces(text: &str) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let mut done = 0;
    for found in FORMULA.captures_iter(text) {
        let displayed = found.name("double_dollars").or(found.name("brackets"));
        let inline = found.name("parentheses").or(found.name("dollars"));
        let Some(latex) = displayed.or(inline) else { continue };
        let mathml = to_mathml(latex.as_str(), displayed.is_some());
        let whole = found.get_match();
        pieces.push(plain(&text[done..whole.start()]));
        pieces.push(Piece { text: whole.as_str().into(), mathml });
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
