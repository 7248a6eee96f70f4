use crate::support::{Lab, text};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use std::{collections::HashMap, fs};

const SWEEP: &str = "sweep sweep.toml --out out";
const BOTH: &str = "ablations = ['full', 'static']\nseeds = [1, 2]";

/// A lab whose sweep.toml has the tiny settings between `head` and `tables`.
fn lab(head: &str, tables: &str) -> Lab {
    let lab = Lab::new();
    let tiny = text(&lab.bytes("tiny.toml")).replace("warmup.steps = 0", "warmup.steps = 2");
    lab.write("tiny.toml", format!("contexts = 'problems.jsonl'\nbudget_tokens = 400\n{tiny}"));
    lab.write("sweep.toml", format!("{head}\n{}\n{tables}", text(&lab.bytes("tiny.toml"))));
    lab
}

fn rows(lab: &Lab) -> Vec<HashMap<String, String>> {
    csv::Reader::from_path(lab.path("out/results.csv")).unwrap().deserialize().map(Result::unwrap).collect()
}

#[test]
fn a_sweeps_runs_share_a_warm_up_and_equal_runs_made_alone() {
    let lab = lab("ablations = ['full', 'static', 'sft-frozen-scaffolder']\nseeds = [1, 2]", "");
    let log = text(&lab.exits(0, &format!("{SWEEP} --jobs 2")).stderr);
    assert_eq!(log.matches("warm-up 2/2").count(), 2);
    for (ablation, seed) in [("full", 1), ("static", 2), ("sft-frozen-scaffolder", 2)] {
        lab.run(&format!("TRAIN --ablation {ablation} --seed {seed} --out {ablation}"));
        lab.assert_same_run(ablation, &format!("out/{ablation}/seed-{seed}"));
    }
}

#[test]
fn the_table_has_means_and_paired_differences_with_their_intervals() {
    let lab = lab("ablations = ['full', 'static']\nseeds = [1, 2, 3]", "");
    lab.run(&format!("{SWEEP} --set budget_tokens=1"));
    for (arm, accuracies) in [("full", [0.5, 0.7, 0.9]), ("static", [0.4, 0.5, 0.6])] {
        for (seed, accuracy) in (1..).zip(accuracies) {
            let file = format!("out/{arm}/seed-{seed}/summary.json");
            let mut summary = lab.json(&file);
            let last = &mut summary["heldout"]["final"];
            last["accuracy"] = accuracy.into();
            last["n"] = 10.into();
            last["outcomes"] = format!("{:0<10}", "1".repeat((10.0 * accuracy) as usize)).into();
            lab.write(&file, summary);
        }
    }
    let table = lab.run(&format!("{SWEEP} --set budget_tokens=1"));
    // 4.303 standard errors, of 0.2 / sqrt(3) and of 0.1 / sqrt(3), beside 1.96 of the problems': 0.128 and 0.104.
    assert!(
        ["70.0 ± 55.7", "+20.0 ± 32.1", "50.0, 70.0, 90.0", "control"].iter().all(|cell| table.contains(cell)),
        "{table}"
    );
    assert!(table.starts_with(&text(&lab.bytes("out/results.md"))));
    let rows = rows(&lab);
    for (column, expected) in [("final", 0.7), ("difference", 0.2), ("difference_low", -0.1213), ("pairs", 3.0)] {
        assert!((rows[0][column].parse::<f64>().unwrap() - expected).abs() < 1e-4, "{column}");
    }
    assert_eq!(rows[1]["difference"], "");
}

#[test]
fn a_grid_and_named_arms_get_their_own_settings_and_controls() {
    let tables = "[grid]\noptim.lr = [0.01, 0.02]\n[arms.tuned]\nablation = 'azr'\nstretch.n = 3";
    let lab = lab("ablations = ['tuned', 'target-0.2', 'static']\nseeds = [5]", tables);
    lab.run(&format!("{SWEEP} --set budget_tokens=1"));
    let settings = text(&lab.bytes("out/tuned,optim.lr=0.02/seed-5/config.toml"));
    assert!(["lr = 0.02", "n = 3", "reward = \"failure\"", "seed = 5"].iter().all(|line| settings.contains(line)));
    let rows = rows(&lab);
    assert_eq!(
        (rows.len(), &*rows[4]["arm"], &*rows[4]["control"]),
        (6, "target-0.2,optim.lr=0.02", "static,optim.lr=0.02")
    );
    assert_eq!(fs::read_dir(lab.path("out/warmups")).unwrap().count(), 1);
}

#[test]
fn a_sweep_that_is_killed_or_interrupted_resumes_without_repeating_a_finished_run() {
    let lab = lab(BOTH, "");
    let lines = text(&lab.exits(0, "sweep sweep.toml --out whole").stderr).lines().count();
    for (signal, status) in [(Signal::SIGKILL, None), (Signal::SIGINT, Some(130))] {
        let mut sweep = lab.start(SWEEP, lines * 2 / 5);
        kill(Pid::from_raw(sweep.id() as i32), signal).unwrap();
        assert_eq!(sweep.wait().unwrap().code(), status);
        // Its runs die with it, and so free their locks.
        for run in ["full/seed-1", "static/seed-1", "full/seed-2", "static/seed-2"] {
            fs::File::open(lab.path(&format!("out/{run}/.lock"))).unwrap().lock().unwrap();
        }
        let log = text(&lab.exits(0, SWEEP).stderr);
        assert!(!log.contains("[full/seed-1]") && log.contains("[static/seed-2]"), "{log}");
        for run in ["static/seed-1", "full/seed-2", "static/seed-2"] {
            lab.assert_same_run(&format!("whole/{run}"), &format!("out/{run}"));
        }
        fs::remove_dir_all(lab.path("out")).unwrap();
    }
}

#[test]
fn a_failed_run_is_reported_and_can_be_mended_while_the_others_finish() {
    let tables = "[arms.full]\nstretch.scaffolder = 'external'\nscaffolder = { base_url = 'http://127.0.0.1:9', model = 'm', api_key_env = 'NO_SUCH_KEY' }";
    let lab = lab(BOTH, tables);
    let output = lab.exits(1, SWEEP);
    assert!(
        text(&output.stdout).contains("failed, failed")
            && text(&lab.bytes("out/report.html")).contains("api_key_env names is not set")
    );
    assert_eq!(
        rows(&lab).iter().map(|row| format!("{} {}", row["finished"], row["failed"])).collect::<Vec<_>>(),
        ["0 2", "2 0"]
    );
    lab.write("sweep.toml", text(&lab.bytes("sweep.toml")).replace(tables, ""));
    lab.says(0, SWEEP, "2 of 4 runs are still to do");
    assert_eq!(rows(&lab)[0]["pairs"], "2");
}

#[test]
fn a_sweep_can_grow_and_move_but_its_finished_runs_cannot_change() {
    let lab = lab(BOTH, "");
    lab.run("sweep sweep.toml --out first --ablations full --seeds 1");
    fs::rename(lab.path("first"), lab.path("out")).unwrap();
    lab.says(2, &format!("{SWEEP} --set optim.lr=0.5"), "optim.lr = 0.003");
    lab.says(0, &format!("{SWEEP} --ablations static --seeds 1 --set checkpoint.every=3"), "1 of 1 runs");
    assert_eq!(rows(&lab)[0]["pairs"], "1");
}

#[test]
fn a_bad_sweep_is_refused_before_anything_is_written() {
    let wide = format!("[grid]\nstretch.n = {0:?}\nstretch.m = {0:?}", Vec::from_iter(2..40));
    for (head, tables, cause) in [
        ("seeds = [1]", "", "needs `ablations"),
        ("ablations = ['full']", "", "needs `seeds"),
        ("ablations = ['ful']\nseeds = [1]", "", "unknown ablation `ful`"),
        ("ablations = ['full']\nseeds = [1, 1]", "", "seed 1 comes twice"),
        ("ablations = ['full']\nseeds = [-1]", "", "-1"),
        ("ablations = ['full']\nseeds = [1]\ncontrol = 'other'", "", "control `other`"),
        ("ablations = ['../x']\nseeds = [1]", "[arms.'../x']", "an arm's name"),
        ("ablations = ['warmups']\nseeds = [1]", "[arms.warmups]", "rename that arm"),
        (BOTH, "[arms.statik]", "not listed"),
        (BOTH, "[grid]\noptim.lr = 0.1", "must be a list"),
        (BOTH, "[grid]\noptim.lr = [0.1, 0.1]", "comes twice"),
        (BOTH, "[grid]\nlr = [0.1]", "did you mean `optim.lr`"),
        (BOTH, "[grid]\nstretch.m = [4, 1]", "stretch.m must be at least 2"),
        (BOTH, &wide, "limit of 1000"),
    ] {
        let lab = lab(head, tables);
        lab.says(2, SWEEP, cause);
        assert!(!lab.path("out").exists());
    }
    lab(BOTH, "").says(2, "report model", "neither a run nor a sweep");
}

#[test]
fn the_shipped_sweeps_are_valid() {
    let lab = Lab::new();
    for (file, runs) in
        [(include_str!("../configs/sweeps/cpu.toml"), 12), (include_str!("../configs/sweeps/paper-ablations.toml"), 36)]
    {
        lab.write("sweep.toml", file);
        let local = "--set backbone=model --set device=cpu --set contexts= --set judge.model=m --set judge.base_url=http://127.0.0.1:9";
        assert_eq!(lab.run(&format!("{SWEEP} --dry-run {local}")).lines().count(), runs);
    }
}

#[test]
fn the_labs_models_solve_short_questions_and_no_long_ones() {
    let lab = Lab::new();
    std::os::unix::fs::symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/lab"), lab.path("lab")).unwrap();
    for (file, [short, long]) in [
        (include_str!("../configs/sweeps/lab.toml"), ["04 letters", "23 letters"]),
        (include_str!("../configs/sweeps/lab-chains.toml"), ["03 links", "42 links"]),
    ] {
        lab.write("sweep.toml", file);
        let out = &short[3..];
        let brief = "--set budget_tokens=1 --set eval.during=0 --set eval.size=120";
        lab.run(&format!("sweep sweep.toml --ablations full --seeds 1 {brief} --out {out}"));
        let by_kind = &lab.json(&format!("{out}/full/seed-1/summary.json"))["heldout"]["base"]["by_kind"];
        assert!(by_kind[short].as_f64().unwrap() > 0.5 && by_kind[long] == 0.0, "{by_kind}");
    }
}
