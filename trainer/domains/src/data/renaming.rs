//! A user's own names for a record's fields.

use std::str::FromStr;

/// `FIELD=COLUMN`.
#[derive(Clone, Debug)]
pub struct Renaming {
    pub(super) field: String,
    /// The texts of several are joined.
    pub(super) columns: Vec<String>,
}

impl FromStr for Renaming {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (field, column) = text.split_once('=').ok_or("write FIELD=COLUMN, such as question=prompt_text")?;
        Ok(Self { field: field.into(), columns: vec![column.into()] })
    }
}

impl Renaming {
    /// `FIELD=COLUMN+COLUMN`.
    pub fn joining(text: &str) -> Result<Self, &'static str> {
        let Self { field, columns } = text.parse()?;
        Ok(Self { field, columns: columns[0].split('+').map(String::from).collect() })
    }
}
