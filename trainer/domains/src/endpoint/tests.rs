use super::*;
use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};
use stretch_loopback::{Response, Server};
use tempfile::NamedTempFile;

fn settings(server: &Server) -> Settings {
    serde_json::from_value(json!({"base_url": format!("{}/v1/", server.url), "model": "m", "api_key_env": "",
        "temperature": 0, "send_temperature": true, "max_tokens": 9, "max_tokens_field": "max_tokens", "extra_body": "",
        "concurrency": 3, "timeout_seconds": 60, "retries": 2, "retry_seconds": 0, "call_limit": 0, "token_limit": 0}))
    .unwrap()
}

fn ask(settings: &Settings, ledger: &NamedTempFile, texts: &[&str]) -> (Result<Vec<Option<Reply>>>, Usage) {
    let endpoint = Endpoint::open("judge", settings, ledger.path()).unwrap();
    let chats: Vec<_> = texts.iter().map(|text| (Prompt::new(vec![Message::user(*text)]), 0)).collect();
    (endpoint.replies(&chats), endpoint.usage())
}

fn ledger() -> NamedTempFile {
    NamedTempFile::new().unwrap()
}

fn said(text: &str, complete: bool) -> Option<Reply> {
    Some(Reply { text: text.into(), complete })
}

#[test]
fn passing_faults_change_no_reply_and_nothing_is_paid_for_twice() {
    let server = Server::start(|request| match request.repeats {
        tries @ ..Response::PASSING_FAULTS => Response::passing_fault(tries),
        _ => Response::reply(request.last_message()),
    });
    let (settings, ledger) = (Settings { retries: 20, timeout_seconds: 1.0, ..settings(&server) }, ledger());
    let (replies, usage) = ask(&settings, &ledger, &["b", "a", "b"]);
    assert_eq!(replies.unwrap(), ["b", "a", "b"].map(|text| said(text, true)));
    assert_eq!(usage.calls - usage.failed_calls, 2);
    assert!(usage.failed_calls >= 14 && usage.completion_tokens >= 12);

    let (again, same_usage) = ask(&settings, &ledger, &["a"]);
    assert_eq!((again.unwrap(), same_usage), (vec![said("a", true)], usage));
    assert!(server.requests()[0].head.starts_with("POST /v1/chat/completions "));
}

#[test]
fn a_call_that_still_fails_gives_no_reply_and_is_tried_again_later() {
    let server = Server::start(|request| match (request.last_message(), request.repeats) {
        ("long", _) => Response::error(400, json!({"message": "This model's maximum context length is 8"})),
        ("huge", _) => Response::reply(&"x".repeat(MAX_RESPONSE_BYTES)),
        ("cut", _) => Response::choice(Value::Null, "length"),
        (_, 0..3) => Response::Status(500, String::new()),
        _ => Response::choice(json!([{"type": "text", "text": "at last"}]), "eos"),
    });
    let (settings, ledger) = (settings(&server), ledger());
    let (replies, _) = ask(&settings, &ledger, &["down", "long", "huge", "cut"]);
    assert_eq!(replies.unwrap(), [None, None, None, said("", false)]);
    assert_eq!(ask(&settings, &ledger, &["down"]).0.unwrap(), [said("at last", true)]);
}

#[test]
fn lasting_faults_stop_at_once_and_name_their_cause() {
    for (status, error, cause) in [
        (401, json!({"message": "no"}), "refused the key"),
        (429, json!({"type": "insufficient_quota"}), "credit"),
        (429, json!({"code": "insufficient_quota"}), "credit"),
        (402, json!("pay"), "credit"),
        (200, json!({"code": 402}), "credit"),
        (404, json!({"message": "no such model"}), "no such model"),
        (400, json!({"message": "Unsupported parameter"}), "max_tokens_field"),
    ] {
        let server = Server::start(move |_| Response::error(status, error.clone()));
        let (replies, usage) = ask(&Settings { concurrency: 1, ..settings(&server) }, &ledger(), &["a", "b"]);
        assert!(format!("{:#}", replies.unwrap_err()).contains(cause), "{cause}");
        assert_eq!(usage.calls, if status == 400 { 2 } else { 1 });
    }
}

#[test]
fn one_prompts_rejection_is_unscored_in_any_words_and_in_any_order() {
    for (status, words) in [(400, "Nope."), (400, "Zu viele Token"), (403, "Not this one"), (422, "")] {
        let server = Server::start(move |request| match request.last_message() {
            "odd" => Response::error(status, json!({"message": words})),
            _ => Response::reply("ok"),
        });
        assert_eq!(ask(&settings(&server), &ledger(), &["odd"]).0.unwrap(), [None]);
        assert_eq!(ask(&settings(&server), &ledger(), &["a", "odd"]).0.unwrap(), [said("ok", true), None]);
    }
}

#[test]
fn a_server_that_is_not_there_stops_the_work_at_the_first_call() {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let settings = Settings { base_url: format!("http://{closed}/v1"), ..settings(&Server::start(|_| Response::Drop)) };
    let (replies, usage) = ask(&settings, &ledger(), &["a"]);
    assert!(format!("{:#}", replies.unwrap_err()).contains("cannot be reached"));
    assert_eq!(usage.calls, 1);
}

#[test]
fn an_endpoint_that_is_down_stops_the_work() {
    let (server, texts) = (Server::start(|_| Response::Drop), (0..99).map(|i| i.to_string()).collect::<Vec<_>>());
    let texts: Vec<&str> = texts.iter().map(String::as_str).collect();
    let (replies, usage) = ask(&Settings { retries: 0, concurrency: 1, ..settings(&server) }, &ledger(), &texts);
    assert!(format!("{:#}", replies.unwrap_err()).contains("in a row"));
    assert_eq!(usage.calls, 32);
}

#[test]
fn caps_hold_across_resumes_and_concurrency_is_bounded() {
    let counts = Arc::new([AtomicUsize::new(0), AtomicUsize::new(0)]);
    let shared = counts.clone();
    let server = Server::start(move |_| {
        let [busy, most] = &*shared;
        most.fetch_max(busy.fetch_add(1, SeqCst) + 1, SeqCst);
        std::thread::sleep(Duration::from_millis(20));
        busy.fetch_sub(1, SeqCst);
        Response::reply("ok")
    });
    let (ledger, texts) = (ledger(), ["a", "b", "c", "d", "e", "f", "g", "h"]);
    for (call_limit, token_limit, cause) in [(5, 0, "call_limit"), (5, 0, "call_limit"), (0, 50, "token_limit")] {
        let (replies, usage) = ask(&Settings { call_limit, token_limit, ..settings(&server) }, &ledger, &texts);
        assert!(format!("{:#}", replies.unwrap_err()).contains(cause));
        assert_eq!(usage, Usage { calls: 5, failed_calls: 0, prompt_tokens: 35, completion_tokens: 15 });
    }
    assert_eq!(ask(&settings(&server), &ledger, &texts).1.calls, 8);
    assert!(counts[1].load(SeqCst) <= 3);
}

#[test]
fn a_reasoning_model_gets_neither_max_tokens_nor_a_temperature() {
    let server = Server::start(|_| Response::reply("ok"));
    let settings = Settings {
        send_temperature: false,
        max_tokens_field: settings::LimitField::MaxCompletionTokens,
        extra_body: r#"{"reasoning_effort": "low"}"#.into(),
        ..settings(&server)
    };
    ask(&settings, &ledger(), &["a"]).0.unwrap();
    let messages = json!([{"role": "user", "content": "a"}]);
    let expected = json!({"model": "m", "max_completion_tokens": 9, "reasoning_effort": "low", "messages": messages});
    assert_eq!(server.requests()[0].body, expected);
    assert!(Settings { extra_body: r#"{"n": 2}"#.into(), ..settings }.check("judge").is_err());
}
