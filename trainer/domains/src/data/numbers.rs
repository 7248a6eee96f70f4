//! Numbers as programs and spreadsheets write them.

use super::schema::listed;
use anyhow::{Context, Result, ensure};
use regex::Captures;
use serde_json::{Value, json};

patterns! {
    STRING_OR_LONG_NUMBER = r#""(?:[^"\\]|\\.)*"|[-+0-9.eE]{19,}"#;
    AMBIGUOUS_COMMA = r"^-?[1-9]\d{0,2},\d{3}$";
    THOUSANDS_COMMAS = r"^-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$";
    THOUSANDS_POINTS = r"^-?[1-9]\d{0,2}(\.\d{3})+$";
    THOUSANDS_SPACES = r"^-?[1-9]\d{0,2}(\s\d{3})+([.,]\d+)?$";
    DECIMAL_COMMA = r"^-?(\d+|\d{1,3}(\.\d{3})+),\d+([eE].+)?$";
}

/// A whole number that a float would round becomes a text.
pub(super) fn exact_value(text: &str) -> Result<Value> {
    let quoted = |found: &Captures| match &found[0] {
        whole if whole.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit()) => json!(whole).to_string(),
        other => other.into(),
    };
    Ok(serde_json::from_str(&STRING_OR_LONG_NUMBER.replace_all(text, quoted))?)
}

/// `1,200` and `1.200` read two ways. Where a table's other numbers have one decimal mark, so have these.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DecimalMark {
    Comma,
    Point,
}

fn reads_two_ways(cell: &str) -> bool {
    AMBIGUOUS_COMMA.is_match(cell) || THOUSANDS_POINTS.is_match(cell)
}

impl DecimalMark {
    fn of(cell: &str) -> Option<Self> {
        let has_point = cell.contains('.') && (cell.parse::<f64>().is_ok() || THOUSANDS_COMMAS.is_match(cell));
        match cell {
            _ if reads_two_ways(cell) => None,
            _ if DECIMAL_COMMA.is_match(cell) => Some(Self::Comma),
            _ => has_point.then_some(Self::Point),
        }
    }

    pub fn shown_by(cells: impl Iterator<Item = String>) -> Option<Self> {
        let mut marks = cells.filter_map(|cell| Self::of(cell.trim()));
        marks.next().filter(|first| marks.all(|mark| mark == *first))
    }

    pub fn settle(self, cell: &str) -> String {
        match self {
            _ if !reads_two_ways(cell.trim()) => cell.into(),
            Self::Comma => with_decimal_point(cell),
            Self::Point => cell.replace(',', ""),
        }
    }
}

fn without_thousands_spaces(cell: &str) -> String {
    if THOUSANDS_SPACES.is_match(cell) { cell.replace(char::is_whitespace, "") } else { cell.into() }
}

/// Whether a column of text holds only numbers, and those have decimal commas.
pub(super) fn has_decimal_commas(cells: &[String]) -> bool {
    let cells = || cells.iter().map(|cell| without_thousands_spaces(cell.trim()));
    let is_number = |cell: String| cell.is_empty() || cell.parse::<f64>().is_ok() || DECIMAL_COMMA.is_match(&cell);
    cells().all(is_number) && DecimalMark::shown_by(cells()) == Some(DecimalMark::Comma)
}

pub(super) fn with_decimal_point(cell: &str) -> String {
    without_thousands_spaces(cell).replace('.', "").replace(',', ".")
}

/// A number as a program or a spreadsheet writes it: `-1.5e3`, `$1,200`, `1,200.50`, `1200,5`, `1.200,50`.
pub(super) fn number(value: &Value) -> Result<f64> {
    let written = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().into());
    let digits = written.replacen('$', "", 1).trim().replace('\u{2212}', "-");
    let digits = without_thousands_spaces(&digits);
    ensure!(!AMBIGUOUS_COMMA.is_match(&written), "the comma in {written} may be a decimal point; write it without one");
    let digits = match digits {
        _ if THOUSANDS_COMMAS.is_match(&digits) => digits.replace(',', ""),
        _ if DECIMAL_COMMA.is_match(&digits) => with_decimal_point(&digits),
        plain => plain,
    };
    let number = digits.parse().ok().filter(|number: &f64| number.is_finite());
    number.with_context(|| format!("\"{}\" is not a number", listed([written.as_str()].into_iter())))
}
