use crate::support::{Lab, text};
use serde_json::{Value, json};
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};
use stretch_loopback::{Request, Response, Server};

const LP: &str = "eval --domain or --set or.format=lp";

fn column(lab: &Lab, out: &str, key: &str) -> Value {
    lab.lines(&format!("{out}/results.jsonl")).iter().map(|line| line[key].clone()).collect()
}

fn write_responses(lab: &Lab, name: &str, responses: impl IntoIterator<Item = impl Into<Value>>) {
    let lines: Vec<String> = responses.into_iter().map(|text| json!({"response": text.into()}).to_string()).collect();
    lab.write(name, lines.join("\n"));
}

#[test]
fn programs_are_run_and_scored_against_every_kind_of_label() {
    let lab = Lab::new();
    let program = |body: &str, call: &str| {
        let model = "m = LpProblem('m', LpMaximize)\n    x = LpVariable('x', 0)\n    m += x";
        Some(format!(
            "```sh\npip install pulp\n```\n```python\nfrom pulp import *\ndef main():\n    {model}\n    {body}\n    {call}\n\
             if __name__ == '__main__':\n    main()\n```\nOutput:\n```\n100\n```"
        ))
    };
    let rows = [
        (
            "10.33",
            program(
                "m += 3*x <= 31",
                "m.solve(GLPK(msg=0)); print([f'{c.pi:.1f} {c.slack:.1f}' for c in m.constraints.values()])",
            ),
            json!([true, true]),
        ),
        ("100", program("m += x <= 104", "getSolver('PULP_CBC_CMD').solve(m)"), json!([true, false])),
        ("0", program("m += x <= 0", "m.solve(solver=PULP_CBC_CMD(timeLimit=5))"), json!([true, true])),
        ("No Best Solution", program("m += x <= -1", "m.solve()"), json!([true, true])),
        ("5", program("m += x <= -1", "m.solve()"), json!([true, false])),
        ("No Best Solution", program("m += x <= y", "m.solve()"), json!([false, false])),
        ("100", Some("print(100)".into()), json!([false, false])),
        ("100", Some(String::new()), json!([false, false])),
        ("-9999", program("m += x <= 1", "m.solve()"), json!([true, null])),
        ("1", None, json!([null, null])),
    ];
    lab.write(
        "data.csv",
        rows.iter().zip(0..).fold("question,answer".into(), |all, (row, n)| format!("{all}\nQ{n},{}", row.0)),
    );
    write_responses(&lab, "replies.jsonl", rows.iter().map(|row| row.1.clone()));
    let command =
        "eval --domain or --data data.csv --responses replies.jsonl --out out --set sandbox.allow_unconfined=true";
    let summary: Value = serde_json::from_str(&lab.run(command)).unwrap();
    for (line, row) in lab.lines("out/results.jsonl").iter().zip(&rows) {
        assert_eq!(json!([line["executed"], line["correct"]]), row.2, "{line}");
    }
    assert_eq!(summary, lab.json("out/summary.json"));
    let figures = ["n", "scored", "unscored", "unlabelled", "er", "sa", "rule", "data"].map(|key| &summary[key]);
    assert_eq!(json!(figures), json!([10, 8, 1, 1, 6.0 / 9.0, 3.0 / 8.0, "mamo", "data.csv"]));
    assert_eq!(json!(["orlm", "strict"].map(|rule| &summary["sa_by_rule"][rule]["value"])), json!([0.5, 0.25]));

    lab.run(&format!("{command} --set eval.rule=orlm"));
    assert_eq!(column(&lab, "out", "correct")[1], true);
}

#[test]
fn two_evaluations_are_compared_row_by_row_and_never_mixed() {
    let lab = Lab::new();
    let reply = |optimum: u32| format!("max: x; x <= {optimum};");
    for (name, optima) in [("a", &[8, 1, 1][..]), ("b", &[1, 8, 8]), ("short", &[8, 8])] {
        write_responses(&lab, &format!("{name}.jsonl"), optima.iter().copied().map(reply));
    }
    let command = |name: &str, out: &str| format!("{LP} --data problems.jsonl --responses {name}.jsonl --out {out}");
    lab.run(&command("a", "a"));
    lab.run(&command("b", "b"));
    let sa = serde_json::from_str::<Value>(&lab.run("eval --compare a b")).unwrap()["sa"].take();
    assert_eq!(json!([sa["difference"], sa["only_a"], sa["only_b"]]), json!([1.0 / 3.0, 1, 2]));

    let before = lab.bytes("a/results.jsonl");
    lab.says(2, &command("b", "a"), "holds another evaluation");
    assert_eq!(lab.bytes("a/results.jsonl"), before);
    lab.says(2, &command("short", "c"), "has 2 responses, and the data has 3");
    assert!(!lab.path("c").exists());
    lab.run(&(command("short", "c") + " --set eval.size=2"));
    lab.says(2, "eval --compare a c", "different records");
    lab.says(2, "eval --compare a model", "not a finished evaluation");
}

#[test]
fn an_endpoints_faults_change_no_result_and_spent_credit_loses_nothing() {
    let lab = Lab::new();
    lab.write("data.csv", (0..70).fold("question,answer".to_string(), |all, i| format!("{all}\n{i},{}", i / 2 * 2)));
    let answer = |request: &Request| Response::reply(&format!("max: x; x <= {};", request.last_message()));
    let has_credit = Arc::new(AtomicBool::new(false));
    let credit = has_credit.clone();
    let faulty = Server::start(move |request| match (request.last_message().parse().unwrap(), request.repeats) {
        (row @ ..14, 0) => Response::passing_fault(row),
        (67, _) if !credit.load(Relaxed) => Response::error(429, json!({"code": "insufficient_quota"})),
        _ => answer(request),
    });
    let command = |server: &Server, out: &str| {
        let patience = "--set endpoint.timeout_seconds=2 --set endpoint.retry_seconds=0";
        format!("{LP} --data data.csv --endpoint {}/v1 --model m --out {out} {patience}", server.url)
    };
    lab.run(&command(&Server::start(answer), "clean"));
    lab.says(1, &command(&faulty, "out"), "credit is spent");
    assert!(!lab.path("out/summary.json").exists());
    has_credit.store(true, Relaxed);
    lab.run(&command(&faulty, "out"));

    assert_eq!(text(&lab.bytes("out/results.jsonl")), text(&lab.bytes("clean/results.jsonl")));
    let summary = lab.json("out/summary.json");
    let paid = summary["usage"]["endpoint"]["calls"].as_u64().unwrap()
        - summary["usage"]["endpoint"]["failed_calls"].as_u64().unwrap();
    assert_eq!((paid, &summary["sa"], &summary["sampling"]["temperature"]), (70, &json!(0.5), &json!(0.0)));
}

#[test]
fn a_run_is_asked_as_it_was_trained_and_its_overlap_with_the_data_is_reported() {
    let lab = Lab::new();
    lab.run("TRAIN --contexts problems.jsonl --steps 1 --out run");
    let rows = (0..40).map(|i| format!("Sell {i} more.,8")).chain(["SELL CHAIRS,8".into(), "word ".repeat(600) + ",8"]);
    lab.write("data.csv", rows.fold("question,answer".to_string(), |all, row| all + "\n" + &row));
    let command = "eval --domain or --data data.csv --run run --set eval.temperature=1 --set sampling.max_new_tokens=2";
    lab.says(0, &format!("{command} --out a"), "overlap this data in 1 of 42");
    let summary = lab.json("a/summary.json");
    assert_eq!(json!([summary["format"], summary["unscored"], summary["trained_on"]]), json!(["lp", 1, 1]));
    assert!(summary["sa"].as_f64().is_some_and(|sa| 0.0 < sa && sa < 1.0), "{summary}");

    // As a crash would leave it: five attempts, and part of the sixth.
    let (whole, attempts) = (lab.bytes("a/results.jsonl"), text(&lab.bytes("a/attempts.jsonl")));
    lab.write("a/attempts.jsonl", attempts.split_inclusive('\n').take(5).collect::<String>() + "[5,");
    lab.run(&format!("{command} --out a"));
    assert_eq!(lab.bytes("a/results.jsonl"), whole);
    lab.says(2, &format!("{command} --out run"), "already holds");
}

#[test]
fn data_is_printed_by_path_and_by_name() {
    let lab = Lab::new();
    lab.write("mine.tsv", "Task\tAnswer\nPack.\tinfeasible");
    assert_eq!(
        lab.run("data --domain or mine.tsv --field question=task"),
        "{\"question\":\"Pack.\",\"answer\":\"infeasible\"}\n"
    );
    lab.says(2, "data --domain negotiation mine.tsv", "The columns found are: Task, Answer");
    lab.says(2, "data --domain or cb-test", "mamo-complex");
    assert!(lab.run("data --list").lines().any(|line| line.starts_with("mamo-complex ") && line.contains("CC BY-SA")));

    let publisher = Server::start(|_| Response::Status(200, json!({"17": {"document": "Sell chairs."}}).to_string()));
    let run = |words: &str| {
        let mut command = lab.command(words);
        command.env("STRETCH_DATA_MIRROR", &publisher.url).env("XDG_CACHE_HOME", lab.path("cache")).output().unwrap()
    };
    assert_eq!(text(&run("data --domain or nl4opt-train").stdout), "{\"question\":\"Sell chairs.\",\"answer\":null}\n");
    assert!(run("TRAIN --contexts nl4opt-train --set or.verifier=consensus --steps 1 --out run").status.success());
    assert_eq!(publisher.requests().len(), 1);
    let tampered = run("data --domain or mamo-complex");
    assert!(tampered.status.code() == Some(1) && text(&tampered.stderr).contains("SHA-256"));
}

#[test]
fn a_comparison_names_each_sampling_setting_that_differs() {
    let lab = Lab::new();
    let eval = "eval --domain or --data problems.jsonl --backbone model --set or.format=lp";
    lab.run(&format!("{eval} --set sampling.max_new_tokens=2 --out a"));
    lab.run(&format!("{eval} --set sampling.max_new_tokens=3 --set eval.temperature=0.5 --out b"));
    let differing = |pair| {
        serde_json::from_str::<Value>(&lab.run(&format!("eval --compare {pair}"))).unwrap()["settings_that_differ"]
            .take()
    };
    assert_eq!(differing("a b"), json!({"max_new_tokens": {"a": 2, "b": 3}, "temperature": {"a": 0.0, "b": 0.5}}));
    assert_eq!(differing("a a"), json!({}));
    lab.says(0, "eval --compare a b", "differ in max_new_tokens (2 and 3)");
}

#[test]
fn an_endpoint_that_never_answers_is_a_failure() {
    let (lab, server) = (Lab::new(), Server::start(|_| Response::Drop));
    let eval = format!("eval --domain or --data problems.jsonl --endpoint {} --model m --out a", server.url);
    lab.says(1, &format!("{eval} --set or.format=lp --set endpoint.retries=0"), "no call to the endpoint was answered");
}
