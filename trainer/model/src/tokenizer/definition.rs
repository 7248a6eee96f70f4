//! A tokenizer from its two files, with the added tokens that transformers gives it.

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use tokenizers::{AddedToken, Tokenizer};

/// The normaliser takes it out of every text, once the control tokens have been found.
pub(super) const BREAK: char = '\u{FDD0}';

/// An entry of `added_tokens_decoder` in tokenizer_config.json.
#[derive(Deserialize)]
struct Declared {
    content: String,
    #[serde(default)]
    single_word: bool,
    #[serde(default)]
    lstrip: bool,
    #[serde(default)]
    rstrip: bool,
    #[serde(default)]
    special: bool,
    normalized: Option<bool>,
}

/// The added tokens of tokenizer.json, and then those that only tokenizer_config.json has.
/// Qwen's base models have `<think>` only there. Of a token that both have, the config has the last word.
fn added_tokens(definition: &Map<String, Value>, config: &Value) -> Result<Vec<Value>> {
    let mut tokens = definition.get("added_tokens").and_then(Value::as_array).cloned().unwrap_or_default();
    let declared = Option::<BTreeMap<u32, Declared>>::deserialize(&config["added_tokens_decoder"])
        .context("cannot understand added_tokens_decoder in tokenizer_config.json")?;
    for (id, Declared { content, single_word, lstrip, rstrip, special, normalized }) in declared.unwrap_or_default() {
        let known = tokens.iter().position(|token| token["content"] == content.as_str());
        // A control token stays one, so that its name in a message stays text.
        let special = special || known.is_some_and(|place| tokens[place]["special"] == true);
        let normalized = normalized.unwrap_or(!special);
        let mut token = json!(AddedToken { content, single_word, lstrip, rstrip, normalized, special });
        token["id"] = id.into();
        match known {
            Some(place) => tokens[place] = token,
            None => tokens.push(token),
        }
    }
    Ok(tokens)
}

/// `definition` is tokenizer.json, and `config` tokenizer_config.json.
pub(super) fn build_tokenizer(mut definition: Map<String, Value>, config: &Value) -> Result<Tokenizer> {
    let mut added = added_tokens(&definition, config)?;
    for token in added.iter_mut().filter(|token| token["special"] == true) {
        token["normalized"] = false.into();
    }
    definition.insert("added_tokens".into(), added.into());
    let mut normalisers = vec![json!({"type": "Replace", "pattern": {"String": BREAK}, "content": ""})];
    normalisers.extend(definition.remove("normalizer").filter(Value::is_object));
    definition.insert("normalizer".into(), json!({"type": "Sequence", "normalizers": normalisers}));
    definition.extend(["truncation", "padding"].map(|key| (key.into(), Value::Null)));
    Tokenizer::from_bytes(serde_json::to_vec(&definition)?).map_err(|error| anyhow!(error))
}

/// By id.
pub(super) fn control_tokens(tokenizer: &Tokenizer) -> BTreeMap<u32, String> {
    let special = tokenizer.get_added_tokens_decoder().into_iter().filter(|(_, token)| token.special);
    special.map(|(id, token)| (id, token.content)).collect()
}

/// tokenizer_config.json, for transformers to follow tokenizer.json as training did.
/// A family's own class splits text by its own rules, and OLMo's config names GPT-2's.
pub(super) fn with_generic_class(mut config: Map<String, Value>) -> Map<String, Value> {
    let own_class = config.insert("tokenizer_class".into(), "PreTrainedTokenizerFast".into());
    config.shift_remove("auto_map");
    // These stand in for defaults that the family's class had.
    let own_class = own_class.as_ref().and_then(Value::as_str).unwrap_or_default();
    if own_class.starts_with("Llama") || own_class.starts_with("Gemma") {
        config.entry("padding_side").or_insert("left".into());
    }
    config.entry("model_input_names").or_insert(json!(["input_ids", "attention_mask"]));
    config
}
