use crate::support::Lab;
use serde_json::{Value, json};

#[test]
fn both_roles_train_on_a_consensus_and_a_resume_gives_the_same_bytes() {
    let lab = Lab::with_replies(&[
        "What is twice as many as that? ",
        "What is half as many as that? ",
        r"\boxed{4}",
        r"\boxed{7}",
    ]);
    let train = "TRAIN --domain math --steps 4 --set math.verifier=consensus --set sampling.max_new_tokens=1 --set warmup.steps=1";
    lab.run(&format!("{train} --out whole"));
    for role in ["scaffolder", "learner"] {
        assert!(lab.metric("whole", &format!("/{role}/updated")).contains(&json!(true)), "{role}");
    }
    lab.run(&format!("{train} --stop-after 2 --out halves"));
    lab.run("train --resume halves");
    lab.assert_same_run("whole", "halves");
}

#[test]
fn files_in_the_shapes_of_gsm8k_and_math_500_are_read_and_scored() {
    let lab = Lab::new();
    let records = [
        json!({"question": "How many?", "answer": "600 * 2 = <<600*2=1200>>1200\n#### 1,200"}),
        json!({"problem": "What share?", "solution": "Hence $\\boxed{\\frac{1}{2}}$.", "answer": "\\frac{1}{2}", "level": 1}),
        json!({"problem": "Which point?", "solution": "It is $\\boxed{(1, 2)}$."}),
        json!({"question": "Why?", "answer": "3"}),
        json!({"question": "When?", "answer": "#DIV/0!"}),
    ];
    lab.write("data.jsonl", records.map(|record| record.to_string()).join("\n"));
    let read = lab.run("data --domain math data.jsonl");
    let answers: Vec<_> =
        read.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["answer"].clone()).collect();
    assert_eq!(json!(answers), json!(["1200", "\\frac{1}{2}", "(1, 2)", "3", null]));

    let responses = ["She has $1,200.", "\\boxed{0.5}", "\\boxed{(2, 1)}", "Who knows?", "1"];
    lab.write("responses.jsonl", responses.map(|response| json!({"response": response}).to_string()).join("\n"));
    lab.run("eval --domain math --data data.jsonl --responses responses.jsonl --out scores");
    let outcomes: Vec<_> =
        lab.lines("scores/results.jsonl").iter().map(|line| json!([line["executed"], line["correct"]])).collect();
    assert_eq!(json!(outcomes), json!([[true, true], [true, true], [true, false], [false, false], [true, null]]));
    assert_eq!(lab.json("scores/summary.json")["accuracy"], 0.5);
}
