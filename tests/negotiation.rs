use crate::support::{Lab, text};
use serde_json::{Value, json};
use stretch_loopback::{Request, Response, Server};

const REPLIES: [&str; 5] =
    [" $85\nRule: Close within 6 messages.", "I offer $55. ", "I offer $70. ", "I offer $85. ", "Deal. "];
const TRAIN: &str = "TRAIN --domain negotiation --contexts listings.csv --set sampling.max_new_tokens=1 --set eval.size=2 --set stretch.n=8";

fn lab() -> Lab {
    let lab = Lab::with_replies(&REPLIES);
    lab.write("listings.csv", "title,description,list_price,buyer_target\nBike,Red.,100,70\nDesk,Oak.,100,80");
    lab
}

fn summary(lab: &Lab, command: &str) -> Value {
    serde_json::from_str(&lab.run(&format!("eval --domain negotiation --data listings.csv {command}"))).unwrap()
}

/// Takes any offer of $70 or more.
fn seller(request: &Request) -> Response {
    let offer = ["$70", "$85"].into_iter().find(|offer| request.last_message().contains(offer));
    Response::reply(&offer.map_or("I want $90.".into(), |offer| format!("Deal at {offer}.")))
}

#[test]
fn both_roles_train_on_their_own_tokens_and_a_resume_gives_the_same_bytes() {
    let lab = lab();
    lab.run(&format!("{TRAIN} --steps 6 --set warmup.steps=1 --set warmup.lr=0 --out whole"));
    for role in ["scaffolder", "learner"] {
        assert!(lab.metric("whole", &format!("/{role}/updated")).contains(&json!(true)), "{role}");
    }
    // Every message is one token, so the trained tokens are the Learner's messages in the mixed groups.
    let attempts: Vec<_> =
        lab.lines("whole/transcripts.jsonl").into_iter().filter(|line| line["role"] == "learner").collect();
    let messages = |line: &Value| line["text"].as_str().unwrap().matches("Learner: ").count().max(1) as u64;
    let mixed = attempts.chunks(6).filter(|group| group.iter().any(|line| line["reward"] != group[0]["reward"]));
    let trained: u64 = lab.metric("whole", "/learner/trained_tokens").iter().flat_map(Value::as_u64).sum();
    assert!(attempts.iter().any(|line| messages(line) > 2));
    assert_eq!(trained, mixed.flatten().map(messages).sum::<u64>());

    lab.run(&format!("{TRAIN} --steps 6 --set warmup.steps=1 --set warmup.lr=0 --stop-after 2 --out halves"));
    lab.run("train --resume halves");
    assert_eq!(lab.adapter("halves"), lab.adapter("whole"));

    let warmed = summary(&lab, "--backbone model --adapter whole/warmup --set sampling.max_new_tokens=1 --out warmed");
    assert_eq!(json!([warmed["system_prompt"], warmed["trained_on"], warmed["scored"]]), json!(["Bargain.", 2, 2]));
}

#[test]
fn a_sellers_faults_change_no_byte() {
    let lab = lab();
    let calls = std::sync::atomic::AtomicUsize::new(0);
    let faulty = Server::start(move |request| match calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed) {
        call @ ..Response::PASSING_FAULTS => Response::passing_fault(call),
        _ => seller(request),
    });
    for (server, out) in [(&Server::start(seller), "clean"), (&faulty, "faulty")] {
        let patience = "--set seller.timeout_seconds=2 --set seller.retry_seconds=0";
        lab.run(&format!(
            "{TRAIN} --steps 2 --set seller.base_url={} --set seller.model=m {patience} --out {out}",
            server.url
        ));
    }
    assert!(lab.metric("clean", "/learner/updated").contains(&json!(true)));
    assert_eq!(lab.adapter("faulty"), lab.adapter("clean"));
    assert!(text(&lab.bytes("clean/config.toml")).contains("seller = \"endpoint\""));
}

#[test]
fn in_training_no_refusal_is_a_deal_and_every_explicit_close_is() {
    let lab = Lab::with_replies(&["Would you take $650? "]);
    let answers = [include_str!("negotiation/refusals.txt"), include_str!("negotiation/closes.txt")];
    let [refusals, closes] = answers.map(|file| Vec::from_iter(file.lines()));
    let all = [&refusals[..], &closes].concat();
    let rows: String = (0..all.len()).map(|lot| format!("lot-{lot}-,Red.,1000,700\n")).collect();
    lab.write("listings.csv", format!("title,description,list_price,buyer_target\n{rows}"));
    let seller = Server::start(move |request| {
        let told = request.body["messages"][0]["content"].as_str().unwrap();
        let lot: usize = told.split('-').find_map(|part| part.parse().ok()).unwrap();
        Response::reply(all[lot])
    });
    let contexts = refusals.len() + closes.len();
    lab.run(&format!(
        "{TRAIN} --steps 1 --set eval.size=0 --set stretch.n=2 --set stretch.m=32 --set stretch.contexts_per_step={contexts} \
         --set negotiation.max_turns=1 --set seller.base_url={} --set seller.model=m --out run",
        seller.url
    ));
    let lines = lab.lines("run/transcripts.jsonl");
    for (answers, reward) in [(refusals, 0.0), (closes, 1.0)] {
        for answer in answers {
            let dialogue =
                format!("Learner: Would you take $650? \nPartner: {}", answer.rsplit("</think>").next().unwrap());
            let rewards =
                Vec::from_iter(lines.iter().filter(|line| line["text"] == dialogue).map(|line| &line["reward"]));
            assert!(!rewards.is_empty() && rewards.iter().all(|found| **found == reward), "{answer}: {rewards:?}");
        }
    }
    assert!(lab.json("run/summary.json")["doubtful_dialogues"].as_u64() > Some(0));
}

#[test]
fn the_backbone_can_be_the_seller() {
    let lab = lab();
    lab.run(&format!("{TRAIN} --set sampling.max_new_tokens=8 --steps 2 --set negotiation.seller=backbone --set seller.temperature=1 --out run"));
    let partners = |line: &Value| line["text"].as_str().unwrap().contains("Partner: I offer");
    assert!(lab.lines("run/transcripts.jsonl").iter().any(partners));
}

#[test]
fn the_four_figures_have_their_definitions() {
    let (lab, sellers) = (lab(), Server::start(seller));
    // It gets the bike for $85 with its second message, and never raises for the desk.
    let buyer = Server::start(|request| {
        let is_bike = request.body["messages"][1]["content"].as_str().unwrap().contains("Bike");
        Response::reply(if is_bike && request.last_message().contains("$90") {
            "$85 then."
        } else {
            "How about 55 dollars?"
        })
    });
    let command =
        format!("--endpoint {} --model m --set seller.base_url={} --set seller.model=m", buyer.url, sellers.url);
    let found = summary(&lab, &format!("{command} --out a"));
    assert_eq!(
        json!(["at", "sr", "pg", "sl", "met_target"].map(|key| &found[key])),
        json!([5.0, 0.5, 0.85, 0.25, 0.0])
    );

    // A judge also reads the dialogue that has no close.
    let judge = Server::start(|_| Response::reply("Verdict: no"));
    let judged = summary(&lab, &format!("{command} --set judge.base_url={} --set judge.model=m --out b", judge.url));
    assert_eq!(json!([judged["sr"], judged["pg"], judged["usage"]["judge"]["calls"]]), json!([0.0, null, 2]));
    lab.says(2, "eval --compare a b", "different rules");
    assert_eq!(serde_json::from_str::<Value>(&lab.run("eval --compare a a")).unwrap()["at"]["difference"], 0.0);
    lab.says(
        2,
        "eval --domain negotiation --data listings.csv --responses listings.csv --out c",
        "cannot hold a dialogue",
    );
}
