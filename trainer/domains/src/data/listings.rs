//! Items for sale, each with the price that its buyer hopes for, as in CraigslistBargain.

use super::{
    file::read_rows,
    numbers::number,
    questions::TOTALS,
    renaming::Renaming,
    schema::{Schema, get, plain},
};
use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::{Map, Value};
use std::path::Path;

const FIELDS: [(&str, &[&str]); 4] = [
    ("title", &["item_title", "item_name", "name"]),
    ("description", &["seller_item_description", "item_description", "buyer_item_description"]),
    ("list_price", &["listing_price", "listed_price", "asking_price", "price", "seller_price"]),
    ("buyer_target", &["buyer_target_price", "buyer_price", "target_price", "target"]),
];

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Listing {
    pub title: String,
    pub description: String,
    pub list_price: f64,
    pub buyer_target: f64,
}

fn is_buyer(role: &Value) -> bool {
    role.as_str().is_some_and(|role| plain(role) == "buyer")
}

fn fields(object: Option<&Value>) -> impl Iterator<Item = (&String, &Value)> {
    object.and_then(Value::as_object).into_iter().flatten()
}

/// The buyer's side of a record that has both: CoCoA's `kbs`, or the hub's columns with an entry for each side.
fn buyers_side(record: &Value) -> Result<Option<Map<String, Value>>> {
    const NO_BUYER: &str = "neither side has the role of buyer";
    if let Some(sides) = get(get(record, "scenario")?.unwrap_or(record), "kbs")? {
        for side in sides.as_array().into_iter().flatten() {
            let personal = get(side, "personal")?;
            if get(personal.unwrap_or(side), "role")?.is_some_and(is_buyer) {
                let all = fields(personal).chain(fields(get(side, "item")?));
                return Ok(Some(all.map(|(key, value)| (key.clone(), value.clone())).collect()));
            }
        }
        anyhow::bail!(NO_BUYER);
    }
    let Some(agents) = get(record, "agent_info")? else { return Ok(None) };
    let roles = get(agents, "role")?.and_then(Value::as_array);
    let buyer = roles.and_then(|roles| roles.iter().position(is_buyer)).context(NO_BUYER)?;
    let all = fields(Some(agents)).chain(fields(get(record, "items")?));
    Ok(Some(all.map(|(key, sides)| (key.clone(), sides[buyer].clone())).collect()))
}

pub fn read_listings(path: &Path, renamings: &[Renaming]) -> Result<Vec<Listing>> {
    let schema = Schema::new(&FIELDS, &["scenario", "kbs", "agent_info"], renamings)?
        .with_numbers(&["list_price", "buyer_target"]);
    read_rows(path, &schema)?.without_blanks(&schema).parse(path, |record| {
        let record = buyers_side(&record)?.map_or(record, Value::Object);
        let price = |name| {
            let price = number(schema.required(&record, name)?).with_context(|| format!("its {name}"))?;
            ensure!(price > 0.0, "its {name} is {price}, and must be above 0");
            Ok(price)
        };
        let (title, description) = (schema.text(&record, "title")?, schema.text(&record, "description")?);
        let is_sum = description.is_empty() && TOTALS.is_match(&title);
        ensure!(!is_sum, "it is a row of totals, not a listing; remove it");
        Ok(Listing { title, description, list_price: price("list_price")?, buyer_target: price("buyer_target")? })
    })
}
