//! CSV and TSV. The header is the row, near the top, that names the most fields under any separator.

use super::{
    file::{MAX_TITLE_LINES, Rows},
    schema::{Schema, listed, settle_decimal_marks},
};
use anyhow::{Result, ensure};
use csv::{ReaderBuilder, StringRecord};
use regex::Regex;
use serde_json::{Map, Value};

/// The rows that are not blank, each with the offset of its first byte.
fn records(text: &str, separator: u8) -> impl Iterator<Item = csv::Result<(usize, StringRecord)>> {
    let reader =
        ReaderBuilder::new().has_headers(false).flexible(true).delimiter(separator).from_reader(text.as_bytes());
    let placed = |record: StringRecord| {
        let after_previous = record.position().map_or(0, |position| position.byte() as usize);
        (text.len() - text[after_previous..].trim_start_matches('\n').len(), record)
    };
    let is_blank = |record: &StringRecord| record.iter().all(|cell| cell.trim().is_empty());
    reader.into_records().filter(move |record| !record.as_ref().is_ok_and(is_blank)).map(move |row| row.map(placed))
}

/// The separator, and the rows above the header.
fn layout(text: &str, schema: &Schema) -> (u8, usize) {
    let candidates = b",;\t|".iter().flat_map(|&separator| {
        records(text, separator).flatten().take(MAX_TITLE_LINES + 1).enumerate().map(move |(above, (_, row))| {
            let known = row.iter().filter(|cell| schema.knows(cell)).count();
            // Where no name is known, the widest row of short cells is the one to show the user.
            let names = row.iter().filter(|cell| (1..=40).contains(&cell.trim().len())).count();
            (std::cmp::Reverse((known, names)), above, separator)
        })
    });
    let best = candidates.min_by_key(|(rank, above, _)| (*rank, *above));
    best.map_or((b',', 0), |(_, above, separator)| (separator, above))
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
    let (separator, above) = layout(text, schema);
    let (mut records, mut rows) = (records(text, separator).skip(above), Rows::default());
    let Some((start, header)) = records.next().transpose()? else { return Ok(rows) };
    check_quoting(text, start, separator.into())?;
    let named = |cells: &StringRecord| (0..cells.len()).rfind(|i| !cells[*i].trim().is_empty()).map_or(0, |i| i + 1);
    let (columns, mut line, mut counted) = (named(&header), 1, 0);
    let known: Vec<&str> = header.iter().filter(|name| schema.knows(name)).collect();
    for record in records {
        let (begins, cells) = record?;
        line += text[counted..begins].matches('\n').count();
        counted = begins;
        ensure!(
            named(&cells) <= columns && columns <= cells.len(),
            "line {line} has {} cells, and the header ({}) has {columns}; is a quotation mark missing?",
            cells.len(),
            listed(header.iter()),
        );
        let mut fields = Map::new();
        for (name, cell) in header.iter().zip(&cells) {
            let is_new = fields.insert(name.into(), cell.into()).is_none();
            ensure!(is_new || !known.contains(&name), "the header names {name:?} twice");
        }
        rows.push(format!("line {line}"), fields.into())?;
    }
    let fields =
        rows.values_mut().filter_map(Value::as_object_mut).flatten().filter(|(name, _)| known.contains(&name.as_str()));
    let mut cells: Vec<_> =
        fields.filter_map(|(_, cell)| if let Value::String(cell) = cell { Some(cell) } else { None }).collect();
    settle_decimal_marks(&mut cells);
    Ok(rows)
}
