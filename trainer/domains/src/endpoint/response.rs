//! What an HTTP response means: a reply, or one of three kinds of failure.

use crate::Reply;
use serde_json::Value;

#[derive(Debug, PartialEq)]
pub(super) enum Outcome {
    Replied(Reply),
    /// Worth another try.
    Passing(String),
    /// This request will never be answered, though others may.
    Refused(String),
    /// Either of those around it: servers use one status for a wrong setting and for a prompt that they will not take.
    Rejected(String),
    /// No request will be answered until someone acts.
    Lasting(String),
}

/// The outcome, and the prompt and completion tokens that it cost.
pub(super) fn interpret(status: u16, body: &str) -> (Outcome, [u64; 2]) {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let tokens = ["prompt_tokens", "completion_tokens"].map(|kind| json["usage"][kind].as_u64().unwrap_or(0));
    let choice = &json["choices"][0];
    let error = [&json["error"], &choice["error"]].into_iter().find(|error| !error.is_null());
    let outcome = match error {
        None if status == 200 => reply(choice),
        _ => failure(status, error.unwrap_or(&json), body),
    };
    (outcome, tokens)
}

fn reply(choice: &Value) -> Outcome {
    let (content, finish) = (&choice["message"]["content"], choice["finish_reason"].as_str().unwrap_or_default());
    let parts = content.as_array().map(|parts| parts.iter().filter_map(|part| part["text"].as_str()).collect());
    let text: String = parts.or(content.as_str().map(String::from)).unwrap_or_default();
    let refused = choice["message"]["refusal"].as_str().is_some_and(|refusal| !refusal.is_empty());
    match &*finish.to_lowercase() {
        "error" | "abort" => Outcome::Passing("the server gave up partway".into()),
        "length" | "max_tokens" | "content_filter" => Outcome::Replied(Reply { text, complete: false }),
        _ if refused => Outcome::Replied(Reply { text, complete: false }),
        // A server that parts thinking from the answer sends no content for a model that only thought.
        "" if content.is_null() => Outcome::Passing("the response holds no reply".into()),
        _ => Outcome::Replied(Reply { text, complete: true }),
    }
}

fn failure(status: u16, error: &Value, body: &str) -> Outcome {
    let is = |name: &str| error["type"] == name || error["code"] == name;
    let code = error["code"].as_u64().or_else(|| error["code"].as_str()?.parse().ok());
    let status =
        if status == 200 { code.filter(|code| (400..600).contains(code)).unwrap_or(500) } else { status.into() };
    let message = error["message"].as_str().or(error.as_str()).unwrap_or(body);
    let said = format!("status {status}: {}", format!("{:.300}", message.trim()).replace(char::is_control, " "));
    match status {
        _ if status == 402 || is("insufficient_quota") => Outcome::Lasting(format!("its credit is spent ({said})")),
        _ if status == 401 || is("invalid_api_key") => Outcome::Lasting(format!("it refused the key ({said})")),
        _ if is("model_not_found") => Outcome::Lasting(format!("it has no such model ({said})")),
        408 | 409 | 429 | 500.. => Outcome::Passing(said),
        413 => Outcome::Refused(said),
        403 => Outcome::Rejected(format!("it refused the key or the prompt ({said})")),
        404 | 405 | 300..400 => Outcome::Lasting(format!("check the model, and that the address ends in /v1 ({said})")),
        _ => Outcome::Rejected(format!("it refused the request ({said})")),
    }
}
