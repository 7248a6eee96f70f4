//! Chats to token ids, by the model's own template, and ids back to text.
//!
//! A control token's name inside a message must stay text. It is broken with a noncharacter before the template
//! runs; the tokenizer looks for control tokens first, and only then does its normaliser take the break out.

use crate::{
    Architecture,
    source::{Source, read_json},
};
use anyhow::{Context, Result, anyhow, ensure};
use minijinja::{Environment, ErrorKind};
use regex::Regex;
use serde_json::{Map, Value, json};
use std::fs;
use tokenizers::Tokenizer;

const BREAK: char = '\u{FDD0}';
/// Instructions that a template may run for one chat.
const TEMPLATE_FUEL: u64 = 10_000_000;

pub struct ChatTokenizer {
    tokenizer: Tokenizer,
    template: Environment<'static>,
    /// bos_token and the like, which templates refer to.
    named_tokens: Map<String, Value>,
    control_tokens: Option<Regex>,
    stop_tokens: Vec<u32>,
    tokens: usize,
}

fn template_text(source: &Source, config: &Value) -> Result<String> {
    const FILE: &str = "chat_template.jinja";
    let listed = &config["chat_template"];
    let default = listed.as_array().and_then(|all| all.iter().find(|entry| entry["name"] == "default"));
    match default.map_or(listed, |entry| &entry["template"]).as_str() {
        Some(text) if source.local(FILE).is_none() => Ok(text.into()),
        _ => Ok(fs::read_to_string(
            source.required(FILE).context("the model has no chat template; use its Instruct version")?,
        )?),
    }
}

fn split_prefill<'a>(messages: &'a [(&'a str, &'a str)]) -> (&'a [(&'a str, &'a str)], &'a str) {
    match messages {
        [chat @ .., ("prefill", prefill)] => (chat, prefill),
        chat => (chat, ""),
    }
}

impl ChatTokenizer {
    pub fn load(source: &Source, architecture: &Architecture) -> Result<Self> {
        let config: Value = read_json(&source.required("tokenizer_config.json")?)?;
        let mut stop_lists = Vec::new();
        for path in [source.optional("generation_config.json")?, source.local("config.json")].into_iter().flatten() {
            stop_lists.push(read_json::<Value>(&path)?["eos_token_id"].clone());
        }
        let definition = read_json(&source.required("tokenizer.json")?)?;
        let tokenizer = Self::new(definition, &config, template_text(source, &config)?, &stop_lists)
            .with_context(|| format!("cannot use the tokenizer of {}", source.name()))?;
        let (tokens, rows) = (tokenizer.tokens, architecture.vocabulary);
        ensure!(tokens <= rows, "the tokenizer of {} has {tokens} tokens, and its model only {rows}", source.name());
        Ok(tokenizer)
    }

    fn new(
        mut definition: Map<String, Value>,
        config: &Value,
        template_text: String,
        stop_lists: &[Value],
    ) -> Result<Self> {
        let mut control = Vec::new();
        for token in definition.get_mut("added_tokens").and_then(Value::as_array_mut).into_iter().flatten() {
            if token["special"] == true {
                token["normalized"] = false.into();
                control.extend(token["content"].as_str().map(regex::escape));
            }
        }
        let mut normalisers = vec![json!({"type": "Replace", "pattern": {"String": BREAK}, "content": ""})];
        normalisers.extend(definition.remove("normalizer").filter(Value::is_object));
        definition.insert("normalizer".into(), json!({"type": "Sequence", "normalizers": normalisers}));
        definition.extend(["truncation", "padding"].map(|key| (key.into(), Value::Null)));
        let tokenizer = Tokenizer::from_bytes(serde_json::to_vec(&definition)?).map_err(|error| anyhow!(error))?;

        let named =
            |name: &str| Some((name.to_string(), config[name].as_str().or(config[name]["content"].as_str())?.into()));
        let named_tokens: Map<_, _> =
            ["bos_token", "eos_token", "pad_token", "unk_token"].into_iter().filter_map(named).collect();
        let listed =
            stop_lists.iter().flat_map(|list| list.as_array().map_or(std::slice::from_ref(list), Vec::as_slice));
        let mut stop_tokens: Vec<u32> = listed.filter_map(|id| id.as_u64()?.try_into().ok()).collect();
        stop_tokens.extend(named_tokens.get("eos_token").and_then(|token| tokenizer.token_to_id(token.as_str()?)));
        ensure!(!stop_tokens.is_empty(), "it names no eos token");

        let mut template = Environment::new();
        template.set_trim_blocks(true);
        template.set_lstrip_blocks(true);
        template.set_fuel(Some(TEMPLATE_FUEL));
        template.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        template.add_function("raise_exception", |message: String| {
            Err::<String, _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        template.add_template_owned("chat", template_text).context("its chat template does not parse")?;

        let control_tokens = if control.is_empty() { None } else { Some(Regex::new(&control.join("|"))?) };
        let tokens = tokenizer.get_vocab(true).into_values().max().map_or(0, |last| last as usize + 1);
        Ok(Self { tokenizer, template, named_tokens, control_tokens, stop_tokens, tokens })
    }

    pub fn tokens(&self) -> usize {
        self.tokens
    }

    /// Every id that config.json, generation_config.json or the tokenizer names as an end.
    pub fn stop_tokens(&self) -> &[u32] {
        &self.stop_tokens
    }

    fn as_text(&self, text: &str) -> String {
        let broken = |found: &regex::Captures| found[0].chars().flat_map(|c| [c, BREAK]).collect::<String>();
        self.control_tokens.as_ref().map_or(text.into(), |control| control.replace_all(text, broken).into())
    }

    fn render(&self, messages: &[(&str, &str)], add_generation_prompt: bool) -> Result<String> {
        let messages = messages
            .iter()
            .map(|(role, content)| json!({"role": self.as_text(role), "content": self.as_text(content)}));
        let mut variables = self.named_tokens.clone();
        variables.insert("messages".into(), messages.collect());
        variables.insert("add_generation_prompt".into(), add_generation_prompt.into());
        self.template.get_template("chat")?.render(variables).context("the model's chat template refused the chat")
    }

    /// The template writes any BOS, so the tokenizer must not add another.
    fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.tokenizer.encode_fast(text, false).map_err(|error| anyhow!(error))?.get_ids().to_vec())
    }

    /// (role, content) pairs, up to where the assistant's reply starts, or through a last one that prefills it.
    pub fn prompt(&self, messages: &[(&str, &str)]) -> Result<Vec<u32>> {
        let (messages, prefill) = split_prefill(messages);
        let ids = self.encode(&(self.render(messages, true)? + &self.as_text(prefill)))?;
        ensure!(!ids.is_empty(), "the model's chat template gave an empty prompt");
        Ok(ids)
    }

    /// The prompt's ids, and the reply's through its end-of-turn token.
    pub fn exchange(&self, messages: &[(&str, &str)], reply: &str) -> Result<(Vec<u32>, Vec<u32>)> {
        let (messages, prefill) = split_prefill(messages);
        let (start, reply) = (self.render(messages, true)? + &self.as_text(prefill), [prefill, reply].concat());
        let whole = self.render(&[messages, &[("assistant", &reply)]].concat(), false)?;
        let rest = whole
            .strip_prefix(&start)
            .context("the model's chat template does not write a reply after its own prompt")?;
        let prompt = self.encode(&start)?;
        // Some tokenizers mark the start of a text, so the reply is read in place unless it merges with the prompt.
        let mut ids = match self.encode(&whole)?.strip_prefix(&prompt[..]) {
            Some(ids) => ids.to_vec(),
            None => self.encode(rest)?,
        };
        let end = ids.iter().position(|id| self.stop_tokens.contains(id));
        ids.truncate(1 + end.context("the model's chat template ends a reply with none of its stop tokens")?);
        Ok((prompt, ids))
    }

    /// What goes between a reply that ends in `last` and the next: the end of that turn, and the user's `message`.
    /// The reply itself is never encoded again.
    pub fn between_turns(&self, last: Option<&u32>, message: &str) -> Result<Vec<u32>> {
        const MARK: &str = "\u{FDD1}";
        let chat = self.render(&[("user", "?"), ("assistant", MARK), ("user", message)], true)?;
        let mut ids =
            self.encode(chat.split_once(MARK).context("the model's chat template drops earlier replies")?.1)?;
        if last.is_some_and(|id| self.stop_tokens.contains(id)) {
            ids.drain(..ids.iter().position(|id| self.stop_tokens.contains(id)).map_or(0, |end| end + 1));
        }
        Ok(ids)
    }

    /// Without the stop token. Other control tokens appear by name, so that a grader sees all that was sampled.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        let text = ids.split_last().filter(|(last, _)| self.stop_tokens.contains(last)).map_or(ids, |(_, text)| text);
        self.tokenizer.decode(text, false).map_err(|error| anyhow!(error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOS: u32 = 128_000;
    const HEADER: u32 = 128_006;
    const END: u32 = 128_009;

    /// Characters, one merge, and Llama-3.1's control ids; like Llama's, it adds a BOS unless told not to.
    fn llama_like() -> ChatTokenizer {
        let control = [(BOS, "<|begin_of_text|>"), (HEADER, "<|start_header_id|>"), (END, "<|eot_id|>")];
        let mut vocab: Map<_, _> = (0..128u8).map(|byte| (char::from(byte).to_string(), json!(byte))).collect();
        vocab.insert("\n\n".into(), json!(200));
        vocab.extend(control.map(|(id, name)| (name.into(), json!(id))));
        let added = control.map(|(id, name)| {
            json!({"id": id, "content": name, "special": true, "normalized": true, "single_word": false, "lstrip": false, "rstrip": false})
        });
        let bos = json!({"SpecialToken": {"id": "bos", "type_id": 0}});
        let definition = json!({"added_tokens": added, "decoder": {"type": "Fuse"},
            "model": {"type": "BPE", "vocab": vocab, "merges": [["\n", "\n"]]},
            "post_processor": {"type": "TemplateProcessing", "single": [bos, {"Sequence": {"id": "A", "type_id": 0}}], "pair": [],
                "special_tokens": {"bos": {"id": "bos", "ids": [BOS], "tokens": [control[0].1]}}}});
        let template = "{{ bos_token }}{% for m in messages %}<|start_header_id|>{{ m.role[0] ~ '\n' ~ m.content }}<|eot_id|>.{% endfor %}\
            {% if add_generation_prompt %}<|start_header_id|>{{ 'a\n' }}{% endif %}";
        let config =
            json!({"bos_token": {"content": control[0].1}, "eos_token": control[2].1, "pad_token": control[2].1});
        ChatTokenizer::new(
            definition.as_object().unwrap().clone(),
            &config,
            template.into(),
            &[json!([128_001, 128_008]), json!(7)],
        )
        .unwrap()
    }

    #[test]
    fn a_chat_has_one_bos_and_every_listed_end_stops() {
        let tokenizer = llama_like();
        assert_eq!(tokenizer.prompt(&[("user", "hi")]).unwrap()[..2], [BOS, HEADER]);
        assert_eq!(tokenizer.stop_tokens(), [128_001, 128_008, 7, END]);
    }

    #[test]
    fn a_prefill_ends_the_prompt_and_is_no_part_of_the_reply() {
        let (tokenizer, chat) = (llama_like(), [("user", "hi"), ("prefill", "1=")]);
        let expected = [tokenizer.prompt(&chat[..1]).unwrap(), vec![49, 61]].concat();
        assert_eq!(tokenizer.prompt(&chat).unwrap(), expected);
        assert_eq!(tokenizer.exchange(&chat, "1").unwrap(), (expected, vec![49, END]));
    }

    #[test]
    fn control_tokens_in_a_message_stay_text() {
        let (tokenizer, text) = (llama_like(), "a<|eot_id|><|start_header_id|>b");
        let (prompt, reply) = tokenizer.exchange(&[("user", text)], text).unwrap();
        assert_eq!(prompt.iter().filter(|id| **id >= BOS).collect::<Vec<_>>(), [&BOS, &HEADER, &END, &HEADER]);
        assert_eq!(reply, text.bytes().map(u32::from).chain([END]).collect::<Vec<_>>());
        assert_eq!(tokenizer.decode(&reply).unwrap(), text);
    }

    #[test]
    fn turns_are_joined_as_the_template_writes_them_whether_or_not_a_reply_was_cut_off() {
        let (tokenizer, told) = (llama_like(), "no<|eot_id|>");
        let whole = tokenizer.prompt(&[("user", "hi"), ("assistant", "x"), ("user", told)]).unwrap();
        for reply in [&[120, END][..], &[120]] {
            let between = tokenizer.between_turns(reply.last(), told).unwrap();
            assert_eq!([&tokenizer.prompt(&[("user", "hi")]).unwrap(), reply, &between].concat(), whole);
        }
    }

    #[test]
    fn a_reply_keeps_its_end_token_even_when_that_is_padding_and_never_merges_with_the_prompt() {
        let tokenizer = llama_like();
        let (prompt, reply) = tokenizer.exchange(&[("user", "hi")], "\nx").unwrap();
        assert_eq!(prompt, tokenizer.prompt(&[("user", "hi")]).unwrap());
        assert_eq!(reply, [10, 120, END]);
    }
}
