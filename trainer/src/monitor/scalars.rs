//! A step's metrics as the flat list that dashboards take.

use serde_json::Value;

/// The numbers within `value`, each tagged by its path. The step is no scalar, but their axis.
pub fn scalars(value: &Value) -> Vec<(String, f64)> {
    let mut all = Vec::new();
    for (name, inner) in value.as_object().into_iter().flatten() {
        all.extend(inner.as_f64().map(|number| (name.clone(), number)));
        all.extend(scalars(inner).into_iter().map(|(tag, number)| (format!("{name}/{tag}"), number)));
    }
    all.retain(|(tag, _)| tag != "step");
    all
}
