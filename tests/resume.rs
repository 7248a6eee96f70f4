use crate::support::{LP_REPLIES, Lab, mean, text};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use std::fs;
use stretch_loopback::{Response, Server};

const START: &str = "TRAIN --contexts problems.jsonl --set warmup.steps=3 --set checkpoint.every=2";

#[test]
fn four_steps_equal_two_and_two_across_a_replay_and_a_move() {
    let server = Server::start(|request| Response::reply(LP_REPLIES[request.last_message().len() % 3]));
    let external = format!("external-scaffolder --set scaffolder.model=m --set scaffolder.base_url={}", server.url);
    let additions = "full --set optim.entropy=0.1 --set optim.kl=0.1 --set stretch.length_power=2 --set stretch.floor=0.1 \
        --set curriculum.grow_share=0.5 --set eval.during=3 --set budget_tokens=9000";
    let named = "full paper static frozen-scaffolder sft-frozen-scaffolder binary-reward separate-adapters no-replay \
        target-0.2 target-0.8 azr r-zero shuffled-reward";
    for ablation in named.split(' ').chain([&external, additions]) {
        let lab = Lab::new();
        lab.run(&format!("{START} --ablation {ablation} --steps 4 --out whole"));
        assert_eq!(lab.metric("whole", "/replay/steps")[2] == 0, ["no-replay", "azr", "r-zero"].contains(&ablation));
        assert!(
            lab.run(&format!("{START} --ablation {ablation} --steps 4 --stop-after 2 --out half"))
                .contains("--resume half")
        );
        fs::rename(lab.path("half"), lab.path("moved")).unwrap();
        fs::remove_file(lab.path("problems.jsonl")).unwrap();
        // Another number of threads must not change a bit either.
        assert!(lab.command("train --resume moved").env("RAYON_NUM_THREADS", "3").output().unwrap().status.success());
        lab.assert_same_run("whole", "moved");
        lab.run("train --resume moved");
        lab.assert_same_run("whole", "moved");
    }
}

/// scripts/gpu-check runs this with STRETCH_TEST_DEVICE=cuda.
#[test]
fn self_play_on_the_device_learns_across_a_kill() {
    let (lab, device) = (Lab::new(), std::env::var("STRETCH_TEST_DEVICE").unwrap_or("cpu".into()));
    let device = device.replace("cuda", "cuda:0");
    let words = format!("{START} --device {device} --steps 40 --set warmup.steps=0 --set stretch.patience=99");
    let mut child = lab.start(&format!("{words} --out run"), 15);
    child.kill().unwrap();
    child.wait().unwrap();
    lab.says(0, "train --resume run", "step 40/40");
    lab.run(&format!("{words} --out still --set optim.lr=0"));
    assert_eq!(lab.metric("run", "/step"), Vec::from_iter(1..=40));
    let [trained, untrained] = ["run", "still"].map(|run| mean(&lab.metric(run, "/scaffolder/valid")[25..]));
    assert!(trained > untrained + 0.15, "valid questions: {trained} against {untrained}");
    assert!(lab.metric("run", "/learner/updated").iter().any(|updated| updated == true));
}

#[test]
fn a_second_writer_is_refused_and_a_signal_saves() {
    [Signal::SIGINT, Signal::SIGTERM, Signal::SIGUSR1].into_iter().for_each(stop_with);
}

fn stop_with(signal: Signal) {
    let lab = Lab::new();
    let endless = "--steps 1000000 --set checkpoint.every=1000000 --set stretch.patience=1000000";
    let child = lab.start(&format!("{START} {endless} --out run"), 10);
    let second = lab.command("train --resume run").output().unwrap();
    kill(Pid::from_raw(child.id() as i32), signal).unwrap();
    let first = child.wait_with_output().unwrap();
    assert!(second.status.code() == Some(2) && text(&second.stderr).contains("locked"));
    assert!(first.status.code() == Some(130) && text(&first.stderr).contains("--resume run"));

    let steps = lab.metric("run", "/step").len();
    assert!(lab.path(&format!("run/checkpoints/step-{steps:06}.ckpt")).exists());
    lab.run(&format!("train --resume run --stop-after {}", steps + 1));
    lab.run(&format!("{START} {endless} --out whole --stop-after {}", steps + 1));
    lab.assert_same_run("whole", "run");
}

#[test]
fn a_damaged_checkpoint_falls_back_to_the_one_before() {
    let lab = Lab::new();
    lab.run(&format!("{START} --steps 6 --out whole"));
    lab.run(&format!("{START} --steps 6 --stop-after 4 --out run"));
    let mut bytes = lab.bytes("run/checkpoints/step-000004.ckpt");
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(lab.path("run/checkpoints/step-000004.ckpt"), bytes).unwrap();
    lab.says(0, "train --resume run", "is damaged; falling back to run/checkpoints/step-000002.ckpt");
    lab.assert_same_run("whole", "run");

    lab.write("run/checkpoints/step-000004.ckpt", "");
    lab.write("run/checkpoints/step-000006.ckpt", "cut");
    lab.says(2, "train --resume run", "every checkpoint");
    lab.assert_same_run("whole", "run");
}

#[test]
fn a_newer_format_is_refused_not_skipped() {
    let lab = Lab::new();
    lab.run(&format!("{START} --steps 2 --out run"));
    let body = b"{\"format_version\": 99}\n";
    fs::write(lab.path("run/checkpoints/step-000009.ckpt"), [&body[..], &crc32fast::hash(body).to_le_bytes()].concat())
        .unwrap();
    lab.says(2, "train --resume run", "format 99");
}
