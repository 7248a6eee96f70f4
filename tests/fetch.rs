//! The first start on a cluster: downloads, and a Python that needs its libraries found.

use crate::support::{Lab, text, wait_until};
use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    process::{Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread,
};

const FLAGS: &str = "--config tiny.toml --backbone owner/tiny --contexts problems.jsonl --steps 1 --out run";
const PAGE: &[u8] = b"<html>Too Many Requests</html>";

pub enum Fault {
    CutOff,
    /// A page in place of the file.
    Refusal,
}

/// Serves the lab's model. `fault` is asked at each GET, with the file's name.
pub fn hub(lab: &Lab, fault: impl Fn(&str) -> Option<Fault> + Send + 'static) -> String {
    let (listener, folder) = (TcpListener::bind("127.0.0.1:0").unwrap(), lab.path("model"));
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let name = head[0].split(' ').nth(1).unwrap().rsplit('/').next().unwrap();
            let found =
                fs::read(folder.join(name)).ok().filter(|_| head.contains(&"authorization: Bearer secret".into()));
            let (status, body) = found.map_or((404, vec![]), |body| (200, body));
            let is_get = head[0].starts_with("GET");
            let (status, length, sent) = match is_get.then(|| fault(name)).flatten() {
                Some(Fault::CutOff) => (status, body.len(), &body[..body.len() / 2]),
                Some(Fault::Refusal) => (403, PAGE.len(), PAGE),
                None if head.iter().any(|line| line.starts_with("if-none-match")) => (304, 0, &[][..]),
                None => (status, body.len(), if is_get { &body[..] } else { &[] }),
            };
            let headers = format!("etag: \"{name}\"\r\nx-repo-commit: {}\r\ncontent-length: {length}", "1".repeat(40));
            write!(stream, "HTTP/1.1 {status} -\r\n{headers}\r\nconnection: close\r\n\r\n").unwrap();
            stream.write_all(sent).unwrap();
        }
    });
    url
}

fn fetch(lab: &Lab, url: &str) -> Command {
    let mut command = lab.command(&format!("fetch {FLAGS}"));
    command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", url).env("HF_TOKEN", "secret");
    command
}

#[test]
fn a_page_in_place_of_a_file_is_fetched_again_and_the_run_then_starts_offline() {
    let (lab, gets) = (Lab::new(), AtomicUsize::new(0));
    let url =
        hub(&lab, move |name| (name == "tokenizer.json" && gets.fetch_add(1, Relaxed) == 0).then_some(Fault::Refusal));
    lab.says(2, &format!("train {FLAGS}"), "stretch fetch");
    assert!(fetch(&lab, &url).output().unwrap().status.success() && !lab.path("run").exists());

    // As an earlier release left them.
    let blobs =
        ["tokenizer.json", "model.safetensors"].map(|name| (name, format!("hub/models--owner--tiny/blobs/{name}")));
    for (name, blob) in &blobs {
        assert_eq!(lab.bytes(blob), lab.bytes(&format!("model/{name}")));
        fs::write(lab.path(blob), PAGE).unwrap();
    }
    lab.says(2, &format!("train {FLAGS}"), "may be damaged");
    assert!(fetch(&lab, &url).output().unwrap().status.success());
    lab.run(&format!("train {FLAGS}"));
}

#[test]
fn a_hub_that_keeps_sending_a_page_leaves_none_in_the_cache() {
    let lab = Lab::new();
    let output = fetch(&lab, &hub(&lab, |_| Some(Fault::Refusal))).output().unwrap();
    assert!(output.status.code() == Some(1) && text(&output.stderr).contains("limiting requests"), "{output:?}");
    assert_eq!(fs::read_dir(lab.path("hub/models--owner--tiny/blobs")).unwrap().count(), 0);
}

#[test]
fn a_second_process_waits_for_the_first_and_for_pythons_lock_and_downloads_nothing_twice() {
    let (lab, gets) = (Lab::new(), Arc::new(AtomicUsize::new(0)));
    let counted = gets.clone();
    let url = hub(&lab, move |name| {
        counted.fetch_add(usize::from(name == "model.safetensors"), Relaxed);
        None
    });
    let lock_name = "hub/.locks/models--owner--tiny/model.safetensors.lock";
    lab.write(lock_name, "");
    let pythons = File::open(lab.path(lock_name)).unwrap();
    pythons.lock().unwrap();
    let start =
        |log: &str| fetch(&lab, &url).stdout(Stdio::null()).stderr(File::create(lab.path(log)).unwrap()).spawn();
    let mut first = start("first.log").unwrap();
    wait_until(|| text(&lab.bytes("first.log")).contains("Downloading model.safetensors"));
    let mut second = start("second.log").unwrap();
    wait_until(|| text(&lab.bytes("second.log")).contains("Waiting for another process"));
    // Past the library's own patience.
    wait_until(|| text(&lab.bytes("first.log")).contains("Waiting for another program"));
    drop(pythons);
    assert!(first.wait().unwrap().success() && second.wait().unwrap().success());
    assert_eq!(gets.load(Relaxed), 1);
}

#[test]
fn what_cannot_work_is_refused_before_any_weights_are_downloaded() {
    let (lab, asked) = (Lab::new(), Arc::new(AtomicBool::new(false)));
    let noted = asked.clone();
    let url = hub(&lab, move |name| {
        noted.fetch_or(name.ends_with(".safetensors"), Relaxed);
        None
    });
    let mut without_python = fetch(&lab, &url);
    without_python.args(["--set", "or.format=python"]).env("XDG_CACHE_HOME", lab.path("cache")).env("PATH", "");
    assert!(text(&without_python.output().unwrap().stderr).contains("needs Python"));
    lab.edit_json("model/config.json", "model_type", "mixtral");
    lab.edit_json("model/config.json", "num_local_experts", 8);
    assert!(text(&fetch(&lab, &url).output().unwrap().stderr).contains("mixture of experts"));
    assert!(!asked.load(Relaxed));
}

#[test]
fn the_sandbox_keeps_the_library_path_but_opens_only_the_libraries_on_it() {
    let lab = Lab::new();
    lab.run("doctor");
    let cache = std::env::var("XDG_CACHE_HOME").unwrap_or(format!("{}/.cache", std::env::var("HOME").unwrap()));
    let python = "cache/stretch/python-pulp-3.3.2/bin/python";
    let real = format!("{cache}/stretch/python-pulp-3.3.2/bin/python");
    lab.write(python, format!("#!/bin/sh\ncase $LD_LIBRARY_PATH in */module) exec '{real}' \"$@\";; esac\nexit 127"));
    fs::set_permissions(lab.path(python), fs::Permissions::from_mode(0o755)).unwrap();
    let solving = "\nfrom pulp import *\nm = LpProblem()\nm += LpVariable('x', 8)\nm.solve()";
    let responses = ["module/libmodule.so.8", "module/notes.txt", "module/libmodule.so.8"].map(|name| {
        lab.write(name, "");
        serde_json::json!({"response": format!("```python\nopen({:?}).read(){solving}\n```", lab.path(name))})
            .to_string()
    });
    lab.write("responses.jsonl", responses.join("\n"));
    let mut command = lab.command("eval --domain or --data problems.jsonl --responses responses.jsonl --out scores");
    let output =
        command.env("XDG_CACHE_HOME", lab.path("cache")).env("LD_LIBRARY_PATH", lab.path("module")).output().unwrap();
    assert!(output.status.success() && !text(&output.stderr).contains("Setting up"), "{output:?}");
    let results = lab.lines("scores/results.jsonl");
    assert!(
        results[0]["correct"] == true && results[1]["reason"].to_string().contains("PermissionError"),
        "{results:?}"
    );
}

#[test]
fn a_hubs_template_file_wins_over_the_template_in_its_tokenizers_config() {
    let lab = Lab::new();
    lab.write("model/chat_template.jinja", "{{ raise_exception('from the file') }}");
    let fetched = fetch(&lab, &hub(&lab, |_| None)).output().unwrap();
    assert!(text(&fetched.stderr).contains("from the file"), "{}", text(&fetched.stderr));
}

#[test]
fn offline_a_model_is_a_base_model_only_if_the_hub_has_said_that_it_has_no_template() {
    let lab = Lab::new();
    lab.edit_json("model/tokenizer_config.json", "chat_template", serde_json::Value::Null);
    assert!(fetch(&lab, &hub(&lab, |_| None)).output().unwrap().status.success());
    let generate = "generate --backbone owner/tiny --prompt Hi --max-new-tokens 2";
    lab.says(0, generate, "plain text");
    fs::remove_dir_all(lab.path("hub/models--owner--tiny/.no_exist")).unwrap();
    lab.says(2, generate, "chat_template.jinja of owner/tiny is not in the cache");
}
