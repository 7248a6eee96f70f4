//! Chats to token ids, by the model's own template, and ids back to text.
//!
//! A control token's name inside a message must stay text. It is broken with a noncharacter before the template
//! runs; the tokenizer looks for control tokens first, and only then does its normaliser take the break out.

mod definition;

use crate::{
    Architecture,
    source::{Source, read_json},
    template::{PLAIN_NEXT_TURN, TEMPLATE_FILE, Template, TemplateOptions, find_template, plain_template},
};
use anyhow::{Context, Result, anyhow, bail, ensure};
use definition::{BREAK, build_tokenizer, control_tokens, with_generic_class};
use regex::Regex;
use serde_json::{Map, Value, json};
use std::{fs, path::Path};
use tokenizers::Tokenizer;

const CONFIG_FILE: &str = "tokenizer_config.json";
/// Stands for a reply, to find what a template writes around one.
const MARK: &str = "\u{FDD1}";
/// Stands for any message of the user.
const QUESTION: (&str, &str) = ("user", "?");
const THINK: &str = "<think>";
const END_THINK: &str = "</think>";
/// Follows a prompt that opens the thinking, where the reply does without.
const SKIP_THINKING: &str = "\n</think>\n\n";
/// Enough of a prompt's end to hold `THINK` and the space after it, even in a tokenizer of bytes.
const OPENING_TOKENS: usize = 12;

pub struct ChatTokenizer {
    tokenizer: Tokenizer,
    template: Template,
    /// Then the template is our own.
    is_base_model: bool,
    thinking: Option<bool>,
    control_tokens: Option<Regex>,
    stop_tokens: Vec<u32>,
    stop_strings: Vec<String>,
    tokens: usize,
}

/// What a template writes out.
#[derive(Clone, Default)]
pub struct Chat<'a> {
    /// Each is a role and its content.
    pub messages: Vec<(&'a str, &'a str)>,
    /// The schemas of the tools that the model may call, as a JSON list.
    pub tools: Option<&'a str>,
    /// The start of the reply, which the model continues.
    pub prefill: Option<&'a str>,
}

impl<'a> Chat<'a> {
    pub fn new(messages: &[(&'a str, &'a str)]) -> Self {
        Self { messages: messages.into(), ..Self::default() }
    }
}

fn opens_thinking(prompt: &str) -> bool {
    prompt.trim_end().ends_with(THINK)
}

impl ChatTokenizer {
    pub fn load(source: &Source, architecture: &Architecture, options: TemplateOptions) -> Result<Self> {
        let config: Value = read_json(&source.required(CONFIG_FILE)?)?;
        let mut stop_lists = Vec::new();
        for path in [source.optional("generation_config.json")?, source.local("config.json")].into_iter().flatten() {
            let json: Value = read_json(&path)?;
            stop_lists.extend([&json, &json["text_config"]].map(|config| config["eos_token_id"].clone()));
        }
        let definition = read_json(&source.required("tokenizer.json")?)?;
        let template = match &options.text {
            Some(text) => Some(text.clone()),
            None => find_template(source, &config)?,
        };
        if template.is_none() {
            log::warn!("warning: no chat template was found for {}, so chats are written as plain text", source.name());
        }
        let mut tokenizer = Self::new(definition, &config, template, &stop_lists, options)
            .with_context(|| format!("cannot use the tokenizer of {}", source.name()))?;
        let tokens = tokenizer.tokens;
        let rows = architecture.vocabulary;
        // The small Gemma 3 models have no row for the token that stands for an image.
        let control = control_tokens(&tokenizer.tokenizer);
        let is_spare = |id: u32| control.contains_key(&id) && !tokenizer.stop_tokens.contains(&id);
        ensure!(
            (rows as u32..tokens as u32).all(is_spare),
            "the tokenizer of {} has {tokens} tokens, and its model only {rows}",
            source.name()
        );
        tokenizer.tokens = tokens.min(rows);
        Ok(tokenizer)
    }

    fn new(
        definition: Map<String, Value>,
        config: &Value,
        template: Option<String>,
        stop_lists: &[Value],
        options: TemplateOptions,
    ) -> Result<Self> {
        let tokenizer = build_tokenizer(definition, config)?;

        let named =
            |name: &str| Some((name.to_string(), config[name].as_str().or(config[name]["content"].as_str())?.into()));
        let mut named_tokens: Map<_, _> =
            ["bos_token", "eos_token", "pad_token", "unk_token"].into_iter().filter_map(named).collect();
        let listed =
            stop_lists.iter().flat_map(|list| list.as_array().map_or(std::slice::from_ref(list), Vec::as_slice));
        let mut stop_tokens: Vec<u32> = listed.filter_map(|id| id.as_u64()?.try_into().ok()).collect();
        stop_tokens.extend(named_tokens.get("eos_token").and_then(|token| tokenizer.token_to_id(token.as_str()?)));
        let first_stop = *stop_tokens.first().context("it names no eos token")?;

        let is_base_model = template.is_none();
        let template_text = match template {
            Some(text) => text,
            None => {
                let added = tokenizer.encode("", true).map_err(|error| anyhow!(error))?;
                let bos =
                    added.get_tokens().first().filter(|first| named_tokens.get("bos_token") == Some(&json!(first)));
                named_tokens.entry("eos_token").or_insert(json!(tokenizer.id_to_token(first_stop)));
                plain_template(bos.is_some())
            }
        };
        let template = Template::new(&template_text, named_tokens, options.clock)?;

        // A reply's text holds the thinking tags by name, so they are tokens there even if they are marked as special.
        let guarded = control_tokens(&tokenizer).into_values().filter(|name| name != THINK && name != END_THINK);
        let control: Vec<_> = guarded.map(|name| regex::escape(&name)).collect();
        let control_tokens = if control.is_empty() { None } else { Some(Regex::new(&control.join("|"))?) };
        let tokens = tokenizer.get_vocab(true).into_values().max().map_or(0, |last| last as usize + 1);
        let TemplateOptions { thinking, stop_strings, .. } = options;
        let mut made =
            Self { tokenizer, template, is_base_model, thinking, control_tokens, stop_tokens, stop_strings, tokens };
        // OLMo 3's template ends the last reply of a chat otherwise than an earlier one.
        made.stop_tokens.extend(made.unnamed_end_of_turn(&[QUESTION]));
        made.stop_tokens.extend(made.unnamed_end_of_turn(&[]));
        made.stop_tokens.sort_unstable();
        made.stop_tokens.dedup();
        Ok(made)
    }

    /// The control token that the template writes right after a reply, if it writes no stop token in the rest of that turn.
    /// A base model's files may not name it as an end.
    fn unnamed_end_of_turn(&self, following: &[(&str, &str)]) -> Option<u32> {
        let messages = [&[QUESTION, ("assistant", MARK)], following].concat();
        let chat = self.render(&Chat::new(&messages), false, self.thinking).ok()?;
        let (before, after) = chat.split_once(MARK)?;
        let before_next_message = after.trim_start().split(QUESTION.1).next()?;
        let ids = self.encode(before_next_message).ok()?;
        if ids.iter().any(|id| self.stop_tokens.contains(id)) {
            return None;
        }
        let (first, name) = control_tokens(&self.tokenizer).remove_entry(ids.first()?)?;
        // Before another message, the token may open that one instead.
        let ends_question_too = before.rsplit(QUESTION.1).next()?.contains(&name);
        (following.is_empty() || ends_question_too).then_some(first)
    }

    /// For a benchmark that has no text: each id is written as its number, and a prompt is its first message.
    pub fn of_numbers(tokens: usize, stop_tokens: Vec<u32>) -> Result<Self> {
        let vocab: Map<_, _> = (0..tokens).map(|id| (id.to_string(), id.into())).collect();
        let definition = serde_json::from_value(json!({
            "pre_tokenizer": {"type": "WhitespaceSplit"},
            "model": {"type": "WordLevel", "vocab": vocab, "unk_token": "0"},
        }))?;
        let template = Some("{{ messages[0].content }}".into());
        let tokenizer = Self::new(definition, &json!({"eos_token": "0"}), template, &[], TemplateOptions::default())?;
        Ok(Self { stop_tokens, ..tokenizer })
    }

    pub fn tokens(&self) -> usize {
        self.tokens
    }

    /// Every id that config.json, generation_config.json or the tokenizer names as an end, and the template's end of a turn.
    pub fn stop_tokens(&self) -> &[u32] {
        &self.stop_tokens
    }

    /// Whether the last tokens of a reply hold a stop string. It is to be asked after each token.
    pub fn has_stop_string(&self, ids: &[u32]) -> bool {
        let Some(longest) = self.stop_strings.iter().map(String::len).max() else { return false };
        // A token has at least one byte. One more is read, since a decoder may drop the first one's space.
        let tail = self.tokenizer.decode(&ids[ids.len().saturating_sub(longest + 1)..], false).unwrap_or_default();
        self.stop_strings.iter().any(|stop| tail.contains(stop))
    }

    fn as_text(&self, text: &str) -> String {
        let broken = |found: &regex::Captures| found[0].chars().flat_map(|c| [c, BREAK]).collect::<String>();
        self.control_tokens.as_ref().map_or(text.into(), |control| control.replace_all(text, broken).into())
    }

    /// Writes the files from which transformers makes the same prompts as this tokenizer.
    pub fn save(&self, source: &Source, out: &Path) -> Result<()> {
        for name in ["tokenizer.json", "special_tokens_map.json"] {
            if let Some(path) = source.local(name) {
                fs::write(out.join(name), fs::read(path)?)?;
            }
        }
        let config = with_generic_class(read_json(&source.required(CONFIG_FILE)?)?);
        fs::write(out.join(CONFIG_FILE), serde_json::to_vec_pretty(&config)?)?;
        Ok(fs::write(out.join(TEMPLATE_FILE), self.template.pinned(self.thinking)?)?)
    }

    /// Whether the template writes another prompt when thinking is switched on.
    pub fn has_thinking_switch(&self) -> bool {
        let [off, on] = [false, true].map(|thinking| self.render(&Chat::new(&[QUESTION]), true, Some(thinking)).ok());
        off != on
    }

    /// Whether every reply starts inside its thinking, as in the R1 distillations.
    pub fn opens_thinking(&self) -> bool {
        self.render(&Chat::new(&[QUESTION]), true, self.thinking).is_ok_and(|prompt| opens_thinking(&prompt))
    }

    /// Whether a reply that is not begun for the model is meant to start with thinking.
    pub fn thinks(&self) -> bool {
        self.thinking == Some(true) || self.opens_thinking()
    }

    /// It leaves out the prefill.
    fn render(&self, chat: &Chat, prompts_reply: bool, thinking: Option<bool>) -> Result<String> {
        let as_text = |(role, content): &(&str, &str)| (self.as_text(role), self.as_text(content));
        let messages: Vec<_> = chat.messages.iter().map(as_text).collect();
        let tools = chat.tools.map(|schemas| serde_json::from_str(&self.as_text(schemas))).transpose()?;
        self.template.render(&messages, tools, prompts_reply, thinking)
    }

    /// The switch for a reply that starts with `begun`. One that is begun thinks only if its start does.
    fn thinking_for(&self, begun: Option<&str>) -> Option<bool> {
        self.thinking.map(|on| begun.map_or(on, |begun| begun.contains(THINK) || begun.contains(END_THINK)))
    }

    fn start(&self, chat: &Chat, thinking: Option<bool>) -> Result<String> {
        let prompt = self.render(chat, true, thinking)?;
        let Some(prefill) = chat.prefill else { return Ok(prompt) };
        let closing = if opens_thinking(&prompt) && thinking == Some(false) { SKIP_THINKING } else { "" };
        Ok([&prompt, closing, &self.as_text(prefill)].concat())
    }

    /// The template writes any BOS, so the tokenizer must not add another.
    fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let ids = self.tokenizer.encode_fast(text, false).map_err(|error| anyhow!(error))?.get_ids().to_vec();
        if let Some(&id) = ids.iter().find(|id| **id as usize >= self.tokens) {
            bail!(
                "a prompt holds {}, a token that the model does not have",
                self.tokenizer.id_to_token(id).unwrap_or_default()
            );
        }
        Ok(ids)
    }

    /// Up to where the assistant's reply starts, or through its prefill.
    pub fn prompt(&self, chat: &Chat) -> Result<Vec<u32>> {
        let ids = self.encode(&self.start(chat, self.thinking_for(chat.prefill))?)?;
        ensure!(!ids.is_empty(), "the model's chat template gave an empty prompt");
        Ok(ids)
    }

    /// With no template. Its author may have applied one, so control tokens count, and a BOS is not added twice.
    pub fn raw_prompt(&self, text: &str) -> Result<Vec<u32>> {
        let added = self.tokenizer.encode_fast("", true).map_err(|error| anyhow!(error))?;
        let mut ids = self.encode(text)?;
        if let Some(bos) = added.get_ids().first().filter(|bos| ids.first() != Some(bos)) {
            ids.insert(0, *bos);
        }
        ensure!(!ids.is_empty(), "a prompt is empty");
        Ok(ids)
    }

    /// The reply and the end of its turn, for a template that writes a finished chat otherwise than its prompt.
    /// Some open or drop the thinking, and some move the system message.
    fn turn_after_prompt(&self, reply: &str, is_begun: bool, thinking: Option<bool>) -> Result<String> {
        let prompt = self.render(&Chat::new(&[QUESTION]), true, thinking)?;
        let chat = self.render(&Chat::new(&[QUESTION, ("assistant", MARK)]), false, thinking)?;
        let (before, after) = chat.split_once(MARK).context("the model's chat template does not write a reply")?;
        let lead = before.strip_prefix(&prompt).filter(|lead| lead.trim().is_empty() && !is_begun);
        let opened = reply.trim_start().strip_prefix(THINK).filter(|_| opens_thinking(&prompt) && !is_begun);
        Ok([lead.unwrap_or_default(), &self.as_text(opened.map_or(reply, str::trim_start)), after].concat())
    }

    /// The prompt's ids, and the reply's through its end-of-turn token. A reply that holds thinking switches it on.
    pub fn exchange(&self, asked: &Chat, reply: &str) -> Result<(Vec<u32>, Vec<u32>)> {
        let prefill = asked.prefill;
        let thinking = self.thinking_for(prefill.or(reply.contains(END_THINK).then_some(reply)));
        let mut start = self.start(asked, thinking)?;
        let whole_reply = [prefill.unwrap_or_default(), reply].concat();
        let mut answered = asked.clone();
        answered.messages.push(("assistant", &whole_reply));
        let chat = self.render(&answered, false, thinking)?;
        let keeps_thinking = !reply.contains(END_THINK) || chat.contains(END_THINK);
        let rest = &match chat.strip_prefix(&start).filter(|_| keeps_thinking) {
            Some(rest) => rest.into(),
            None => self.turn_after_prompt(reply, prefill.is_some(), thinking)?,
        };
        // A plain reply would otherwise be read as thinking that never ends.
        if prefill.is_none() && opens_thinking(&start) && !reply.contains(THINK) && !rest.contains(END_THINK) {
            start += SKIP_THINKING;
        }
        let whole = format!("{start}{rest}");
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

    /// What goes between a reply that ends in `last` and the next: the end of that turn, and what it is `told`.
    /// The reply itself is never encoded again.
    pub fn between_turns(&self, last: Option<&u32>, told: &[(&str, &str)], tools: Option<&str>) -> Result<Vec<u32>> {
        let messages = [&[QUESTION, ("assistant", MARK)], told].concat();
        let chat = self.render(&Chat { messages, tools, prefill: None }, true, self.thinking)?;
        let mut ids =
            self.encode(chat.split_once(MARK).context("the model's chat template drops earlier replies")?.1)?;
        if last.is_some_and(|id| self.stop_tokens.contains(id)) {
            ids.drain(..ids.iter().position(|id| self.stop_tokens.contains(id)).map_or(0, |end| end + 1));
        }
        Ok(ids)
    }

    /// The stop token of a reply after which the chat goes on. OLMo 3's template ends its last reply with another.
    pub fn end_of_earlier_reply(&self) -> Result<Option<u32>> {
        Ok(self.between_turns(None, &[QUESTION], None)?.into_iter().find(|id| self.stop_tokens.contains(id)))
    }

    /// Without the stop token. Other control tokens appear by name, so that a grader sees all that was sampled.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        let text = ids.split_last().filter(|(last, _)| self.stop_tokens.contains(last)).map_or(ids, |(_, text)| text);
        self.tokenizer.decode(text, false).map_err(|error| anyhow!(error))
    }

    /// A base model may end its reply by starting the user's next turn, with no stop token.
    pub fn yields_to_user(&self, ids: &[u32]) -> Result<bool> {
        Ok(self.is_base_model && self.decode(ids)?.contains(PLAIN_NEXT_TURN))
    }

    /// The text of the reply to `prompt`. Thinking that the prompt opened is marked, so that it is known for that.
    pub fn reply(&self, prompt: &[u32], ids: &[u32]) -> Result<String> {
        let mut text = self.decode(ids)?;
        if self.is_base_model {
            text.truncate(text.find(PLAIN_NEXT_TURN).unwrap_or(text.len()));
        }
        let prompt_end = self.decode(&prompt[prompt.len().saturating_sub(OPENING_TOKENS)..])?;
        Ok(if opens_thinking(&prompt_end) { format!("{THINK}\n{text}") } else { text })
    }
}

#[cfg(test)]
mod tests;
