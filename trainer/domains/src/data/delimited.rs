//! CSV and TSV.

use super::{
    numbers::{DecimalMark, has_decimal_commas, with_decimal_point},
    rows::{MAX_TITLE_LINES, Rows},
    schema::{Schema, listed},
};
use anyhow::{Result, ensure};
use csv::{ReaderBuilder, StringRecord};
use regex::Regex;
use serde_json::{Map, Value};
use std::cmp::Reverse;

/// The rows that are not blank, each with the offset of its first byte.
fn records(text: &str, separator: u8) -> impl Iterator<Item = csv::Result<(usize, StringRecord)>> {
    let reader =
        ReaderBuilder::new().has_headers(false).flexible(true).delimiter(separator).from_reader(text.as_bytes());
    let placed = |record: StringRecord| {
        let after_previous = record.position().map_or(0, |position| position.byte() as usize);
        (text.len() - text[after_previous..].trim_start_matches('\n').len(), record)
    };
    reader
        .into_records()
        .filter(|record| !record.as_ref().is_ok_and(|row| width(row) == 0))
        .map(move |row| row.map(placed))
}

/// Up to its last cell that is not empty.
fn width(row: &StringRecord) -> usize {
    (0..row.len()).rfind(|index| !row[*index].trim().is_empty()).map_or(0, |last| last + 1)
}

/// Under one separator. The greatest is the likeliest.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Header {
    known_names: usize,
    rows_as_wide: usize,
    rows_above: Reverse<usize>,
}

/// The row near the top that names the most fields, or else the first that is as wide as most.
fn header(text: &str, separator: u8, schema: &Schema) -> Header {
    let rows: Vec<_> = records(text, separator).flatten().take(MAX_TITLE_LINES + 1).map(|(_, row)| row).collect();
    let count = |cells: usize| rows.iter().filter(|row| width(row) == cells).count();
    let usual = rows.iter().map(width).max_by_key(|cells| (count(*cells), *cells)).unwrap_or(0);
    let as_header = |(above, row): (usize, &StringRecord)| Header {
        known_names: row.iter().filter(|cell| schema.knows(cell)).count(),
        rows_as_wide: if usual > 1 && width(row) >= usual { count(usual) } else { 0 },
        rows_above: Reverse(above),
    };
    rows.iter().enumerate().map(as_header).max().unwrap_or_default()
}

/// The CSV reader takes a stray quotation mark in its stride, and joins rows.
fn check_quoting(text: &str, start: usize, separator: char) -> Result<()> {
    let cells =
        Regex::new(&format!(r#"\A(("([^"]|"")*" *|[^"{separator}\n][^{separator}\n]*)?([{separator}\n]|\z))*"#))?;
    let end = start + cells.find(&text[start..]).map_or(0, |sound| sound.end());
    let line = || 1 + text[..end].matches('\n').count();
    ensure!(end == text.len(), "line {} opens a quotation mark that does not close at the end of its cell", line());
    Ok(())
}

pub(super) fn rows(text: &str, schema: &Schema) -> Result<Rows> {
    // Of equals, the last wins.
    let separator = b"|\t;,".iter().copied().max_by_key(|separator| header(text, *separator, schema)).unwrap_or(b',');
    let above = header(text, separator, schema).rows_above.0;
    let body = || records(text, separator).skip(above + 1);
    let mut rows = Rows::default();
    let Some((start, names)) = records(text, separator).nth(above).transpose()? else { return Ok(rows) };
    check_quoting(text, start, separator.into())?;

    let is_number: Vec<bool> = names.iter().map(|name| schema.holds_numbers(name)).collect();
    let numbers = |(_, cells): (usize, StringRecord)| {
        Vec::from_iter(cells.iter().zip(&is_number).filter(|(_, is)| **is).map(|(cell, _)| cell.to_string()))
    };
    let mark = DecimalMark::shown_by(body().flatten().flat_map(numbers));
    // A label of mathematics is text, in which "2,5" is two values, unless a spreadsheet has saved numbers so.
    let cells_of =
        |column: usize| Vec::from_iter(body().flatten().flat_map(|(_, row)| row.get(column).map(String::from)));
    let is_saved_with_commas =
        |(column, name)| separator != b',' && schema.knows(name) && has_decimal_commas(&cells_of(column));
    let has_commas: Vec<bool> = names.iter().enumerate().map(is_saved_with_commas).collect();

    let (mut line, mut counted) = (1, 0);
    for record in body() {
        let (begins, cells) = record?;
        line += text[counted..begins].matches('\n').count();
        counted = begins;
        ensure!(
            (width(&cells)..=cells.len()).contains(&width(&names)),
            "line {line} has {} cells, and the header ({}) has {}; is a quotation mark missing?",
            cells.len(),
            listed(names.iter()),
            width(&names)
        );
        let mut fields = Map::new();
        for (column, (name, cell)) in names.iter().zip(&cells).enumerate() {
            let cell = match mark {
                _ if has_commas[column] => with_decimal_point(cell),
                Some(mark) if is_number[column] => mark.settle(cell),
                _ => cell.into(),
            };
            let is_new = fields.insert(name.into(), cell.into()).is_none();
            ensure!(is_new || !schema.knows(name), "the header names {name:?} twice");
        }
        rows.push(format!("line {line}"), Value::Object(fields))?;
    }
    Ok(rows)
}
