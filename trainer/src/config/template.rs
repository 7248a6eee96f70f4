//! The settings that a chat template is given.

use serde::{Deserialize, Serialize};
use stretch_model::Clock;
use toml::Value;

/// `sampling.thinking`. `None` leaves it to the template.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct Thinking(pub Option<bool>);

impl TryFrom<Value> for Thinking {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::Boolean(on) => Ok(Self(Some(on))),
            Value::String(word) if word == "template" => Ok(Self(None)),
            _ => Err("expected true, false or \"template\""),
        }
    }
}

impl From<Thinking> for Value {
    fn from(thinking: Thinking) -> Self {
        thinking.0.map_or("template".into(), Self::Boolean)
    }
}

/// `sampling.date`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct Date(pub(super) Clock);

impl TryFrom<Value> for Date {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match &*value.as_str().map_or_else(|| value.to_string(), String::from) {
            "today" => Ok(Self(Clock::Now)),
            day => Ok(Self(Clock::Fixed(day.parse().map_err(|_| "expected YYYY-MM-DD or \"today\"")?))),
        }
    }
}

impl From<Date> for Value {
    fn from(date: Date) -> Self {
        match date.0 {
            Clock::Now => "today".into(),
            Clock::Fixed(day) => day.to_string().into(),
        }
    }
}
