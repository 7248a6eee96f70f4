//! After each fault: a clear message, no process left, and a run that resumes to the bytes of an unbroken one.

use crate::fetch::{Fault, hub};
use crate::support::{Lab, text, wait_until};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    process::{Child, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

const TRAIN: &str = "TRAIN --contexts problems.jsonl --steps 6 --set checkpoint.every=2";
/// Each grade waits for as long as the file `hold` exists.
const HELD: &str = r#"
import os, time, stretch
def contexts(): return [1, 2]
def scaffolder_prompt(context): return [{"role": "user", "content": "a " * context}]
def validate(context, text): return context
learner_prompt = scaffolder_prompt
def grade(question, text):
    score = float(stretch.run_python(f"print({len(text)} % 2)").output)
    while os.path.exists("hold"):
        open("held", "w").close()
        time.sleep(0.02)
    return score
"#;

fn resumes_to_the_unbroken_run(lab: &Lab, train: &str) {
    lab.assert_no_process_is_left();
    lab.run("train --resume run");
    lab.run(&format!("{train} --out whole"));
    lab.assert_same_run("whole", "run");
}

fn signal(child: &Child, signal: Signal) {
    kill(Pid::from_raw(child.id() as i32), signal).unwrap();
}

/// A run that is in the middle of a step, with workers and a sandbox, and the words that started it.
fn held() -> (Lab, Child, &'static str) {
    let (lab, train) = (Lab::new(), "TRAIN --domain held.py --steps 2");
    lab.write("held.py", HELD);
    lab.write("hold", "");
    let child = lab.start(&format!("{train} --out run"), 0);
    wait_until(|| lab.path("held").exists());
    (lab, child, train)
}

fn release(lab: &Lab, child: Child, status: i32, cause: &str) {
    fs::remove_file(lab.path("hold")).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.code() == Some(status) && text(&output.stderr).contains(cause), "{output:?}");
}

#[test]
fn a_full_disk_during_a_checkpoint_prunes_nothing() {
    let lab = Lab::new();
    lab.run(&format!("{TRAIN} --stop-after 2 --out run"));
    symlink("/dev/full", lab.path("run/checkpoints/step-000004.ckpt.partial")).unwrap();
    lab.says(1, "train --resume run", "cannot write run/checkpoints/step-000004.ckpt: No space left on device");
    assert!(["000000", "000002"].iter().all(|step| lab.path(&format!("run/checkpoints/step-{step}.ckpt")).exists()));
    resumes_to_the_unbroken_run(&lab, TRAIN);
}

#[test]
fn a_read_only_folder() {
    let lab = Lab::new();
    lab.run(&format!("{TRAIN} --stop-after 2 --out run"));
    let set_mode = |folder, mode| fs::set_permissions(lab.path(folder), fs::Permissions::from_mode(mode)).unwrap();
    for (folder, words, cause) in [
        ("run/checkpoints", "train --resume run", "cannot write run/checkpoints/step-000004.ckpt: Permission denied"),
        (".", &format!("{TRAIN} --out new"), "cannot write in new: Permission denied"),
    ] {
        let (stretch, mut command) = (lab.command(words), Command::new("setpriv"));
        if fs::metadata(lab.path("run")).unwrap().uid() == 0 {
            command.args(["--bounding-set=-dac_override", "--inh-caps=-dac_override"]);
        }
        set_mode(folder, 0o555);
        let output =
            command.arg(stretch.get_program()).args(stretch.get_args()).current_dir(lab.path(".")).output().unwrap();
        set_mode(folder, 0o755);
        assert!(!output.status.success() && text(&output.stderr).contains(cause), "{output:?}");
    }
    resumes_to_the_unbroken_run(&lab, TRAIN);
}

#[test]
fn a_truncated_checkpoint() {
    let (lab, newest) = (Lab::new(), "run/checkpoints/step-000004.ckpt");
    lab.run(&format!("{TRAIN} --stop-after 4 --out run"));
    fs::write(lab.path(newest), &lab.bytes(newest)[..9000]).unwrap();
    lab.says(0, "train --resume run --stop-after 3", "step-000004.ckpt is damaged; falling back");
    resumes_to_the_unbroken_run(&lab, TRAIN);
}

#[test]
fn a_half_downloaded_model_is_fetched_again_and_then_works_offline() {
    let (lab, cuts) = (Lab::new(), Arc::new(AtomicBool::new(true)));
    let is_cutting = cuts.clone();
    let fault = move |name: &str| (name.ends_with(".safetensors") && is_cutting.load(Relaxed)).then_some(Fault::CutOff);
    let (url, train) = (hub(&lab, fault), format!("{TRAIN} --backbone owner/tiny"));
    let online = || {
        let mut command = lab.command(&format!("{train} --stop-after 2 --out run"));
        command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", &url).env("HF_TOKEN", "secret").output().unwrap()
    };
    let output = online();
    assert!(output.status.code() == Some(1) && text(&output.stderr).contains("the download failed"), "{output:?}");
    cuts.store(false, Relaxed);
    assert!(online().status.success());
    assert!(lab.path("hub/models--owner--tiny/refs/main").exists());
    resumes_to_the_unbroken_run(&lab, &train);
}

#[test]
fn sigterm_to_every_process_of_the_job_as_a_scheduler_sends_it() {
    let (lab, child, train) = held();
    assert!(lab.processes().into_iter().filter(|(id, _)| kill(*id, Signal::SIGTERM).is_ok()).count() > 2);
    release(&lab, child, 130, "--resume run");
    resumes_to_the_unbroken_run(&lab, train);
}

/// Once a step is logged, each grade waits for as long as the file `hold` exists.
fn held_in_step_2(words: &str, run: &str) -> (Lab, Child) {
    let lab = Lab::new();
    let waits = format!("while os.path.exists('hold') and os.path.getsize('{run}/metrics.jsonl'):");
    lab.write("held.py", HELD.replace("while os.path.exists(\"hold\"):", &waits));
    lab.write("hold", "");
    let child = lab.start(words, 0);
    wait_until(|| lab.path("held").exists());
    (lab, child)
}

#[test]
fn sigterm_within_a_step_that_does_not_end_saves_the_step_before() {
    let train = "TRAIN --domain held.py --steps 3";
    let sweep = "sweep any-domain.toml --set domain=held.py --set steps=3 --ablations full --seeds 0 --out out";
    let alone = format!("{train} --out run");
    for (words, run) in [(&*alone, "run"), (sweep, "out/full/seed-0")] {
        let (lab, mut child) = held_in_step_2(words, run);
        signal(&child, Signal::SIGTERM);
        assert_eq!(child.wait().unwrap().code(), Some(130));
        assert!(lab.path(&format!("{run}/checkpoints/step-000001.ckpt")).exists());
        assert_eq!(lab.json(&format!("{run}/summary.json"))["steps"], 1);
        fs::remove_file(lab.path("hold")).unwrap();
        lab.assert_no_process_is_left();
        lab.run(&format!("train --resume {run}"));
        lab.run(&format!("{train} --out whole"));
        lab.assert_same_run("whole", run);
    }
}

#[test]
fn a_second_ctrl_c_stops_within_a_step() {
    let (lab, mut child, train) = held();
    signal(&child, Signal::SIGINT);
    let mut log = BufReader::with_capacity(1, child.stderr.as_mut().unwrap()).lines();
    log.find(|line| line.as_ref().unwrap().contains("Press Ctrl-C to stop now")).unwrap().unwrap();
    signal(&child, Signal::SIGINT);
    lab.assert_no_process_is_left();
    release(&lab, child, 130, "--resume");
    resumes_to_the_unbroken_run(&lab, train);
}

#[test]
fn a_dead_sandbox_server_is_replaced() {
    let (lab, child, train) = held();
    // A server's forks have its command line, and may have ended before their turn comes.
    let servers = lab.processes().into_iter().filter(|(_, command)| command.contains("A fork server"));
    let killed = servers.filter(|(id, _)| kill(*id, Signal::SIGKILL).is_ok());
    assert!(killed.count() > 0);
    release(&lab, child, 0, "a server of the sandbox died, and is replaced");
    resumes_to_the_unbroken_run(&lab, train);
}

#[test]
fn a_closed_log_saves_and_stops_and_closed_output_is_no_error() {
    let (lab, train) = (Lab::new(), format!("{TRAIN} --set stretch.n=5"));
    let closed = || Stdio::from(std::io::pipe().unwrap().1);
    assert_eq!(lab.command(&format!("{train} --out run")).stderr(closed()).status().unwrap().code(), Some(130));
    for words in ["train --resume run --stop-after 2", "data --domain or problems.jsonl", "completions bash"] {
        let output = lab.command(words).stdout(closed()).output().unwrap();
        assert!(output.status.success() && !text(&output.stderr).contains("error"), "{output:?}");
    }
    resumes_to_the_unbroken_run(&lab, &train);
}

#[test]
fn a_missing_python() {
    let (lab, train) = (Lab::new(), format!("{TRAIN} --set or.format=python"));
    lab.run(&format!("{train} --stop-after 1 --out run"));
    let output =
        lab.command("train --resume run").env("PATH", "").env("XDG_CACHE_HOME", lab.path("cache")).output().unwrap();
    assert!(
        output.status.code() == Some(1) && text(&output.stderr).contains("needs Python 3.10 or later"),
        "{output:?}"
    );
    resumes_to_the_unbroken_run(&lab, &train);
}

/// Every step saves and replays. A kill comes a drawn time after a drawn line of the log, or as a checkpoint is begun.
#[test]
fn fifty_kills_at_random_moments_each_end_in_the_unbroken_runs_bytes() {
    let lab = Lab::new();
    let train =
        "TRAIN --contexts problems.jsonl --steps 4 --set warmup.steps=2 --set checkpoint.every=1 --set replay.every=1";
    lab.run(&format!("{train} --out whole"));
    let mut torn = 0;
    for seed in 0..50 {
        let (run, draw) = (format!("run-{seed}"), stretch_model::mix(seed));
        let is_saving = || {
            let mut files = fs::read_dir(lab.path(&run).join("checkpoints")).into_iter().flatten().flatten();
            files.any(|file| file.file_name().to_string_lossy().ends_with(".ckpt.partial"))
        };
        // The run has a folder by its second line.
        let mut child = lab.start(&format!("{train} --out {run}"), 2 + draw as usize % 11);
        match seed % 3 {
            0 => while !is_saving() && child.try_wait().unwrap().is_none() {},
            _ => thread::sleep(Duration::from_micros((draw >> 32) % 30_000)),
        }
        child.kill().unwrap();
        child.wait().unwrap();
        torn += usize::from(is_saving());
        lab.run(&format!("train --resume {run}"));
        lab.assert_same_run("whole", &run);
    }
    println!("{torn} kills left half a checkpoint");
}
