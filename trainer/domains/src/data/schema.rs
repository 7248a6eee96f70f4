//! Finds a record's fields under the names in common use, and reads their values.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::str::FromStr;

patterns! {
    AMBIGUOUS_COMMA = r"^-?[1-9]\d{0,2},\d{3}$";
    THOUSANDS_COMMAS = r"^-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$";
    THOUSANDS_POINTS = r"^-?[1-9]\d{0,2}(\.\d{3})+$";
    DECIMAL_COMMA = r"^-?(\d+|\d{1,3}(\.\d{3})+),\d+([eE].+)?$";
}

/// `FIELD=COLUMN`: a user's own name for a field.
#[derive(Clone, Debug)]
pub struct Renaming {
    field: String,
    column: String,
}

impl FromStr for Renaming {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (field, column) = text.split_once('=').ok_or("write FIELD=COLUMN, such as question=prompt_text")?;
        Ok(Self { field: field.into(), column: column.into() })
    }
}

/// A name without its letter case, spaces and punctuation.
pub(super) fn plain(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// A few names, cut short and escaped, for a message.
pub(super) fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names.take(40).map(|name| format!("{name:.40}").escape_debug().to_string()).collect::<Vec<_>>().join(", ")
}

/// The value under a key, however the key is spelt.
pub(super) fn get<'a>(record: &'a Value, name: &str) -> Result<Option<&'a Value>> {
    let wanted = plain(name);
    let mut found = record.as_object().into_iter().flatten().filter(|(key, _)| plain(key) == wanted);
    let first = found.next();
    ensure!(found.next().is_none(), "`{name}` is given twice");
    Ok(first.map(|(_, value)| value))
}

struct Field {
    name: &'static str,
    /// The likeliest first.
    columns: Vec<String>,
    renamed: bool,
}

pub(super) struct Schema {
    fields: Vec<Field>,
    /// Keys of records that hold their fields further down.
    nests: &'static [&'static str],
}

impl Schema {
    pub fn new(
        fields: &[(&'static str, &[&str])],
        nests: &'static [&'static str],
        renamings: &[Renaming],
    ) -> Result<Self> {
        let field = |&(name, others): &(&'static str, &[&str])| Field {
            name,
            columns: [name].iter().chain(others).map(ToString::to_string).collect(),
            renamed: false,
        };
        let mut schema = Self { fields: fields.iter().map(field).collect(), nests };
        for Renaming { field, column } in renamings {
            let Some(known) = schema.fields.iter_mut().find(|known| plain(known.name) == plain(field)) else {
                bail!("--field: `{field}` is not one of {}", listed(fields.iter().map(|(name, _)| *name)));
            };
            (known.columns, known.renamed) = (vec![column.clone()], true);
        }
        Ok(schema)
    }

    pub fn knows(&self, key: &str) -> bool {
        let columns = self.fields.iter().flat_map(|field| &field.columns).map(String::as_str);
        let key = plain(key);
        columns.chain(self.nests.iter().copied()).any(|column| plain(column) == key)
    }

    fn field(&self, name: &str) -> Result<&Field> {
        self.fields.iter().find(|field| field.name == name).with_context(|| format!("`{name}` is not a field"))
    }

    pub fn is_renamed(&self, name: &str) -> bool {
        self.field(name).is_ok_and(|field| field.renamed)
    }

    pub fn find<'a>(&self, record: &'a Value, name: &str) -> Result<Option<&'a Value>> {
        let found = self.field(name)?.columns.iter().filter_map(|column| get(record, column).transpose());
        let found = found.collect::<Result<Vec<_>>>()?;
        // A `problem` beside a longer text is only its tag.
        if name == "question" && get(record, name)?.is_none() {
            return Ok(found.into_iter().max_by_key(|value| value.as_str().map(str::len)));
        }
        Ok(found.iter().find(|value| !value.is_null()).or(found.first()).copied())
    }

    pub fn required<'a>(&self, record: &'a Value, name: &str) -> Result<&'a Value> {
        let Some(value) = self.find(record, name)? else {
            let found = listed(record.as_object().into_iter().flatten().map(|(key, _)| key.as_str()));
            bail!(
                "there is no `{name}` column (looked for {}). The columns found are: {found}",
                self.field(name)?.columns.join(", ")
            );
        };
        Ok(value)
    }

    /// A description may be a list of lines.
    pub fn text(&self, record: &Value, name: &str) -> Result<String> {
        let text = match self.required(record, name)? {
            Value::Null => Some(String::new()),
            Value::String(text) => Some(text.clone()),
            Value::Array(lines) if name == "description" => {
                lines.iter().map(Value::as_str).collect::<Option<Vec<_>>>().map(|all| all.join("\n"))
            }
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        };
        Ok(tidy(&text.with_context(|| format!("its {name} is not text"))?))
    }
}

pub(super) fn tidy(text: &str) -> String {
    text.trim().replace("\r\n", "\n")
}

/// `1,200` and `1.200` read two ways. Where a table's other numbers have one decimal mark, so have these.
pub(super) fn settle_decimal_marks(cells: &mut [&mut String]) {
    let shows_comma = |cell: &str| DECIMAL_COMMA.is_match(cell) && !AMBIGUOUS_COMMA.is_match(cell);
    let shows_point = |cell: &str| {
        let is_number = cell.parse::<f64>().is_ok() || THOUSANDS_COMMAS.is_match(cell);
        cell.contains('.') && is_number && !THOUSANDS_POINTS.is_match(cell)
    };
    let shown = |shows: &dyn Fn(&str) -> bool| cells.iter().any(|cell| shows(cell.trim()));
    let (comma, point) = (shown(&shows_comma), shown(&shows_point));
    let is_in_doubt = |cell: &str| AMBIGUOUS_COMMA.is_match(cell) || THOUSANDS_POINTS.is_match(cell);
    for cell in cells.iter_mut().filter(|cell| comma != point && is_in_doubt(cell.trim())) {
        **cell = if comma { cell.replace('.', "").replace(',', ".") } else { cell.replace(',', "") };
    }
}

/// A number as a program or a spreadsheet writes it: `-1.5e3`, `$1,200`, `1,200.50`, `1200,5`, `1.200,50`.
pub(super) fn number(value: &Value) -> Result<f64> {
    let written = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().into());
    let digits = written.replacen('$', "", 1).trim().replace('\u{2212}', "-");
    ensure!(!AMBIGUOUS_COMMA.is_match(&written), "the comma in {written} may be a decimal point; write it without one");
    let digits = match digits {
        _ if THOUSANDS_COMMAS.is_match(&digits) => digits.replace(',', ""),
        _ if DECIMAL_COMMA.is_match(&digits) => digits.replace('.', "").replace(',', "."),
        plain => plain,
    };
    let number = digits.parse().ok().filter(|number: &f64| number.is_finite());
    number.with_context(|| format!("\"{}\" is not a number", listed([written.as_str()].into_iter())))
}
