//! Chats to text, by the model's own Jinja template as transformers runs it.

use crate::{
    source::Source,
    tools::{
        CALL_ID, DESCRIBE_TOOLS, FUNCTIONS_IN_SYSTEM_MESSAGE, RESULTS_FROM_ENVIRONMENT, RESULTS_FROM_USER,
        TOOLS_IN_SYSTEM_MESSAGE, string, tojson,
    },
};
use anyhow::{Context, Result};
use chrono::{Local, NaiveDate, NaiveDateTime};
use minijinja::{Environment, ErrorKind};
use regex::{Captures, Regex};
use serde_json::{Map, Value, json};
use std::{fmt::Write, fs};

pub(crate) const TEMPLATE_FILE: &str = "chat_template.jinja";
const TOOL_USE_FILE: &str = "additional_chat_templates/tool_use.jinja";
/// Names a tool, and is its result, where a template is tried.
const TRIED_TOOL: &str = "tried_tool";
/// Instructions that a template may run for one chat.
const FUEL: u64 = 10_000_000;

/// For a base model, which has no template. `{bos}` is what its tokenizer puts before every text.
const PLAIN: &str = "{bos}{% for message in messages %}\
    {% if message.role == 'system' %}{{ message.content ~ '\\n\\n' }}\
    {% elif message.role == 'assistant' %}{{ 'Assistant:\\n' ~ message.content ~ eos_token }}\
    {% elif message.role == 'tool' %}{{ 'Tool:\\n' ~ message.content ~ '\\n\\n' }}\
    {% else %}{{ 'User:\\n' ~ message.content ~ '\\n\\n' }}{% endif %}\
    {% endfor %}{% if add_generation_prompt %}{{ 'Assistant:\\n' }}{% endif %}";
/// Goes before a template that refuses a system message, and joins that to the user's first.
const JOIN_SYSTEM: &str = "{%- if messages | length > 1 and messages[0].role == 'system' and messages[1].role == 'user' %}\
    {%- set messages = [{'role': 'user', 'content': messages[0].content ~ '\\n\\n' ~ messages[1].content}] + messages[2:] %}\
    {%- endif %}\n";
/// Where a base model that does not stop goes on to write the other side's next turn.
pub(crate) const PLAIN_NEXT_TURN: &str = "\nUser:";

/// What a template's `strftime_now` says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Clock {
    Now,
    /// The same prompts on any day.
    Fixed(NaiveDate),
}

#[derive(Clone, Debug)]
pub struct TemplateOptions {
    /// `enable_thinking`. `None` leaves it to the template.
    pub thinking: Option<bool>,
    pub clock: Clock,
    /// A template in place of the model's own.
    pub text: Option<String>,
    /// A reply ends with the token that completes one of these.
    pub stop_strings: Vec<String>,
}

impl Default for TemplateOptions {
    fn default() -> Self {
        Self { thinking: Some(false), clock: Clock::Now, text: None, stop_strings: Vec::new() }
    }
}

/// As transformers chooses between two named templates, but within one.
fn with_tool_use(default: String, tool_use: Option<String>) -> String {
    let Some(tool_use) = tool_use else { return default };
    // Jinja drops the line end that closes a template, and the one that follows a tag.
    let [tool_use, default] = [&tool_use, &default].map(|text| text.strip_suffix('\n').unwrap_or(text));
    format!("{{% if tools %}}\n{tool_use}{{% else %}}\n{default}{{% endif %}}")
}

/// `None` for a base model.
pub(crate) fn find_template(source: &Source, tokenizer_config: &Value) -> Result<Option<String>> {
    let listed = &tokenizer_config["chat_template"];
    let named = |name: &str| listed.as_array()?.iter().find(|entry| entry["name"] == name)?["template"].as_str();
    if let Some(text) = named("default").or(listed.as_str())
        && !source.has(TEMPLATE_FILE)?
    {
        return Ok(Some(with_tool_use(text.into(), named("tool_use").map(String::from))));
    }
    let Some(file) = source.present_or_absent(TEMPLATE_FILE)? else { return Ok(None) };
    let tool_use = source.optional(TOOL_USE_FILE)?.map(fs::read_to_string).transpose()?;
    Ok(Some(with_tool_use(fs::read_to_string(file)?, tool_use)))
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
    /// With what it needs in order to take a system message, tools and their results.
    text: String,
    clock: Clock,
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
        // Templates test `tools` with this, and in Python None is not iterable.
        environment.add_test("iterable", |value: minijinja::Value| !value.is_none() && value.try_iter().is_ok());
        environment.add_function("raise_exception", |message: String| Err::<String, _>(refusal(message)));
        let time = match clock {
            Clock::Now => Local::now().naive_local(),
            Clock::Fixed(date) => date.into(),
        };
        environment.add_function("strftime_now", move |format: &str| strftime(time, format));
        let mut template = Self { environment, text: String::new(), clock, named_tokens };
        template.put_first(text)?;
        if template.refuses_a_system_message() {
            template.put_first(JOIN_SYSTEM)?;
        }
        if template.ignores_tools() {
            let own_forms = [TOOLS_IN_SYSTEM_MESSAGE, FUNCTIONS_IN_SYSTEM_MESSAGE];
            template.teach(&own_forms, Self::shows_tools, DESCRIBE_TOOLS)?;
        }
        if !template.shows_results() {
            template.teach(&[RESULTS_FROM_ENVIRONMENT], Self::shows_results, RESULTS_FROM_USER)?;
        }
        Ok(template)
    }

    fn put_first(&mut self, text: &str) -> Result<()> {
        self.text.insert_str(0, text);
        let runnable = without_generation_tags(&self.text)?;
        self.environment.add_template_owned("chat", runnable).context("its chat template does not parse")
    }

    fn trial(&self, roles: &[&str], tools: Option<Value>) -> Option<String> {
        let content = |role: &str| if role == "tool" { TRIED_TOOL } else { "?" };
        let chat: Vec<_> = roles.iter().map(|role| (role.to_string(), content(role).into())).collect();
        self.render(&chat, tools, true, None).ok()
    }

    fn refuses_a_system_message(&self) -> bool {
        self.trial(&["system", "user"], None).is_none()
    }

    fn trial_with_a_tool(&self) -> Option<String> {
        let parameters = json!({"type": "object", "properties": {}});
        let function = json!({"name": TRIED_TOOL, "description": "?", "parameters": parameters});
        self.trial(&["user"], Some(json!([{"type": "function", "function": function}])))
    }

    fn ignores_tools(&self) -> bool {
        self.trial_with_a_tool() == self.trial(&["user"], None)
    }

    fn shows_tools(&self) -> bool {
        self.trial_with_a_tool().is_some_and(|prompt| prompt.contains(TRIED_TOOL))
    }

    fn shows_results(&self) -> bool {
        self.trial(&["user", "assistant", "tool"], None).is_some_and(|prompt| prompt.contains(TRIED_TOOL))
    }

    /// Takes the first of the forms that templates have of their own which `works` with this one, and else our words.
    fn teach(&mut self, own_forms: &[&str], works: fn(&Self) -> bool, our_words: &str) -> Result<()> {
        let untaught = self.text.clone();
        for form in own_forms {
            self.put_first(form)?;
            if works(self) {
                return Ok(());
            }
            self.text.clone_from(&untaught);
        }
        self.put_first(our_words)
    }

    /// Its text with the date and the switch written in, so that any program writes the prompts that this one does.
    pub fn pinned(&self, thinking: Option<bool>) -> Result<String> {
        let mut text = self.text.clone();
        if let Clock::Fixed(date) = self.clock {
            let call = Regex::new(r#"strftime_now\(\s*(?:'([^']*)'|"([^"]*)")\s*\)"#)?;
            let written = |found: &Captures| {
                let (whole, [format]) = found.extract();
                strftime(date.into(), format).map_or(whole.into(), |day| json!(day).to_string())
            };
            text = call.replace_all(&text, written).into();
        }
        if let Some(thinking) = thinking.filter(|_| text.contains("enable_thinking")) {
            let default = format!("{{%- set enable_thinking = {thinking} %}}");
            text = format!("{{%- if enable_thinking is not defined %}}{default}{{%- endif %}}\n{text}");
        }
        Ok(text)
    }

    /// `chat` is (role, content) pairs.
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
        // transformers gives both, as None where there are none, and OLMo 3's template counts on that.
        variables.insert("tools".into(), tools.into());
        variables.insert("documents".into(), Value::Null);
        let message = |(role, content): &(String, String)| match role.as_str() {
            "tool" => json!({"role": role, "content": content, "tool_call_id": CALL_ID}),
            _ => json!({"role": role, "content": content}),
        };
        variables.insert("messages".into(), chat.iter().map(message).collect());
        self.environment.get_template("chat")?.render(variables).context("the model's chat template refused the chat")
    }
}
