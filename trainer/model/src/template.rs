//! Chats to text, by the model's own Jinja template as transformers runs it.

use crate::{
    source::Source,
    tools::{CALL_ID, described, string, tojson},
};
use anyhow::{Context, Result};
use chrono::{Local, NaiveDate, NaiveDateTime};
use minijinja::{Environment, ErrorKind};
use regex::Regex;
use serde_json::{Map, Value, json};
use std::{fmt::Write, fs};

pub(crate) const TEMPLATE_FILE: &str = "chat_template.jinja";
/// Instructions that a template may run for one chat.
const FUEL: u64 = 10_000_000;

/// For a base model, which has no template. `{bos}` is what its tokenizer puts before every text.
const PLAIN: &str = "{bos}{% for message in messages %}\
    {% if message.role == 'system' %}{{ message.content ~ '\\n\\n' }}\
    {% elif message.role == 'assistant' %}{{ 'Assistant:\\n' ~ message.content ~ eos_token }}\
    {% elif message.role == 'tool' %}{{ 'Tool:\\n' ~ message.content ~ '\\n\\n' }}\
    {% else %}{{ 'User:\\n' ~ message.content ~ '\\n\\n' }}{% endif %}\
    {% endfor %}{% if add_generation_prompt %}{{ 'Assistant:\\n' }}{% endif %}";
/// Where a base model that does not stop goes on to write the other side's next turn.
pub(crate) const PLAIN_NEXT_TURN: &str = "\nUser:";

/// What a template's `strftime_now` says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Clock {
    Now,
    /// The same prompts on any day.
    Fixed(NaiveDate),
}

#[derive(Clone, Copy, Debug)]
pub struct TemplateOptions {
    /// `enable_thinking`. `None` leaves it to the template.
    pub thinking: Option<bool>,
    pub clock: Clock,
}

impl Default for TemplateOptions {
    fn default() -> Self {
        Self { thinking: Some(false), clock: Clock::Now }
    }
}

/// `None` for a base model.
pub(crate) fn find_template(source: &Source, tokenizer_config: &Value) -> Result<Option<String>> {
    let listed = &tokenizer_config["chat_template"];
    let default = listed.as_array().and_then(|all| all.iter().find(|entry| entry["name"] == "default"));
    match default.map_or(listed, |entry| &entry["template"]).as_str() {
        Some(text) if source.local(TEMPLATE_FILE).is_none() => Ok(Some(text.into())),
        _ => Ok(source.present_or_absent(TEMPLATE_FILE)?.map(fs::read_to_string).transpose()?),
    }
}

pub(crate) fn plain_template(starts_with_bos: bool) -> String {
    PLAIN.replace("{bos}", if starts_with_bos { "{{ bos_token }}" } else { "" })
}

/// transformers' `generation` block only marks the assistant's text. A `with` block has the same scope and spacing.
fn without_generation_tags(template: &str) -> Result<String> {
    Ok(Regex::new(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})")?.replace_all(template, "${1}with${2}").into())
}

fn refusal(message: String) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, message)
}

fn strftime(time: NaiveDateTime, format: &str) -> Result<String, minijinja::Error> {
    let mut text = String::new();
    write!(text, "{}", time.format(format)).map_err(|_| refusal(format!("strftime_now cannot write `{format}`")))?;
    Ok(text)
}

pub(crate) struct Template {
    environment: Environment<'static>,
    /// bos_token and the like.
    named_tokens: Map<String, Value>,
}

impl Template {
    pub fn new(text: &str, named_tokens: Map<String, Value>, clock: Clock) -> Result<Self> {
        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        environment.set_fuel(Some(FUEL));
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_filter("tojson", tojson);
        environment.add_filter("string", string);
        environment.add_function("raise_exception", |message: String| Err::<String, _>(refusal(message)));
        let time = match clock {
            Clock::Now => Local::now().naive_local(),
            Clock::Fixed(date) => date.into(),
        };
        environment.add_function("strftime_now", move |format: &str| strftime(time, format));
        let text = without_generation_tags(text)?;
        environment.add_template_owned("chat", text).context("its chat template does not parse")?;
        Ok(Self { environment, named_tokens })
    }

    /// `chat` is (role, content) pairs. The schemas of `tools` go to the template, or else into the system message.
    pub fn render(
        &self,
        chat: &[(String, String)],
        tools: Option<Value>,
        prompts_reply: bool,
        thinking: Option<bool>,
    ) -> Result<String> {
        let mut variables = self.named_tokens.clone();
        variables.insert("add_generation_prompt".into(), prompts_reply.into());
        if let Some(thinking) = thinking {
            variables.insert("enable_thinking".into(), thinking.into());
        }
        let Some(tools) = tools else { return self.write(chat, &variables) };
        let mut with_tools = variables.clone();
        with_tools.insert("tools".into(), tools.clone());
        let text = self.write(chat, &with_tools)?;
        let ignores_them = text == self.write(chat, &variables)?;
        if ignores_them { self.write(&described(&tools, chat)?, &variables) } else { Ok(text) }
    }

    /// Where the template refuses a system message, that goes before the user's first.
    fn write(&self, messages: &[(String, String)], variables: &Map<String, Value>) -> Result<String> {
        let rendered = self.run(messages, variables).or_else(|error| match messages {
            [(first, system), (second, user), rest @ ..] if first == "system" && second == "user" => {
                let joined = (second.clone(), format!("{system}\n\n{user}"));
                self.run(&[&[joined], rest].concat(), variables).map_err(|_| error)
            }
            _ => Err(error),
        });
        rendered.context("the model's chat template refused the chat")
    }

    fn run(&self, messages: &[(String, String)], variables: &Map<String, Value>) -> Result<String> {
        let message = |(role, content): &(String, String)| match role.as_str() {
            "tool" => json!({"role": role, "content": content, "tool_call_id": CALL_ID}),
            _ => json!({"role": role, "content": content}),
        };
        let mut variables = variables.clone();
        variables.insert("messages".into(), messages.iter().map(message).collect());
        Ok(self.environment.get_template("chat")?.render(variables)?)
    }
}
