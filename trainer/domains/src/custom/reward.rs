//! What a user's function says of one attempt. python/stretch_rewards.py has checked it.

use crate::Grade;
use serde::Deserialize;
use std::collections::BTreeMap;

/// Larger ones would overflow the f32 of an advantage, and so are clamped.
const MAX_REWARD: f64 = 1e15;

#[derive(Clone, Default, Deserialize)]
pub(super) struct Reward {
    /// `None` is unscored.
    pub total: Option<f64>,
    pub parts: BTreeMap<String, f64>,
    pub reason: Option<String>,
    /// The function raised on this attempt alone, in a batch that went on.
    #[serde(default)]
    pub failed: bool,
}

impl Reward {
    /// Without a reason of its own, it says what `source` returned.
    pub fn into_grade(self, source: &str) -> Grade {
        let Self { total, parts, reason, failed } = self;
        let total = total.map(|total| total.clamp(-MAX_REWARD, MAX_REWARD));
        let returned = match total {
            None => "None".into(),
            Some(total) if parts.is_empty() => total.to_string(),
            Some(_) => parts.iter().map(|(name, part)| format!("{name} {part}")).collect::<Vec<_>>().join(", "),
        };
        let reason = reason.unwrap_or_else(|| format!("{source} returned {returned}"));
        Grade { parts, malformed: failed, ..Grade::new(total, reason) }
    }
}
