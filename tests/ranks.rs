//! What needs no MPI, and what the tests of both back ends share.

use crate::support::{Lab, text};
use serde_json::Value;

/// Two contexts a step, so that a third rank has none; replay's batches of four split unevenly.
pub const RUN: &str = "TRAIN --contexts problems.jsonl --steps 6 --set warmup.steps=2 --set precision=f32";

/// The adapter, and both moments for each of the Scaffolder, the Learner and replay.
fn arrays(lab: &Lab, run: &str) -> Vec<Vec<f64>> {
    let bytes = lab.bytes(&format!("{run}/checkpoints/step-{:06}.ckpt", lab.metric(run, "/step").len()));
    let (header, data) = bytes.split_at(bytes.iter().position(|byte| *byte == b'\n').unwrap() + 1);
    let length = serde_json::from_slice::<Value>(header).unwrap()["parameters"].as_u64().unwrap() as usize;
    let values: Vec<f64> = data.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes).into()).collect();
    values.chunks_exact(length).map(Vec::from).collect()
}

/// Adam's first moment is a running mean of the gradients, so it compares them number by number.
#[track_caller]
pub fn assert_same_training(lab: &Lab, one: &str, other: &str) {
    for file in ["transcripts.jsonl", "summary.json"] {
        let [one, other] = [one, other].map(|run| text(&lab.bytes(&format!("{run}/{file}"))));
        assert!(one == other, "{file} differs");
    }
    let norm = |values: &mut dyn Iterator<Item = f64>| values.fold(0.0, f64::hypot);
    for (index, (expected, found)) in arrays(lab, one).into_iter().zip(arrays(lab, other)).enumerate() {
        let (error, size) =
            (norm(&mut expected.iter().zip(found).map(|(a, b)| a - b)), norm(&mut expected.into_iter()));
        println!("{other}, array {index}: off by {:.1e}", error / size);
        assert!(error <= 1e-4 * size, "array {index} of {other} is off by {error} in {size}");
    }
    for field in ["/scaffolder/gradient_norm", "/learner/gradient_norm", "/learner/trained_tokens", "/replay/loss"] {
        for (a, b) in lab.metric(one, field).iter().zip(lab.metric(other, field)) {
            let [a, b] = [a, &b].map(|value| value.as_f64().unwrap_or(0.0));
            assert!((a - b).abs() <= 1e-4 * a, "{field}: {a} and {b}");
        }
    }
}

#[test]
fn ranks_that_cannot_join_each_other_write_nothing() {
    let lab = Lab::new();
    let mut launches = vec![("WORLD_SIZE", "RANK", "need GPUs")];
    if !cfg!(feature = "mpi") {
        launches.push(("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "--features mpi"));
        launches.push(("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "--features mpi"));
    }
    for ((size, rank, cause), number) in launches.into_iter().flat_map(|launch| [(launch, "0"), (launch, "1")]) {
        let output = lab.command(&format!("{RUN} --out run")).env(size, "2").env(rank, number).output().unwrap();
        assert!(output.status.code() == Some(2) && text(&output.stderr).contains(cause), "{}", text(&output.stderr));
        assert!(!lab.path("run").exists());
    }
}

#[test]
fn a_large_backbone_takes_eight_contexts_for_each_gpu_unless_told_otherwise() {
    let lab = Lab::new();
    for (key, value) in [("hidden_size", 4096), ("num_attention_heads", 32), ("intermediate_size", 45000)] {
        lab.edit_json("model/config.json", key, value);
    }
    for (more, expected) in [("", 16), ("--set stretch.contexts_per_step=5", 5)] {
        let settings = "--backbone model --set sampling.max_new_tokens=64";
        let config = lab.run(&format!("train --domain or {settings} --gpus 2 --dry-run {more}"));
        assert!(config.contains(&format!("contexts_per_step = {expected}\n")), "{config}");
    }
}

#[test]
#[ignore = "needs two GPUs; scripts/gpu-check runs it"]
fn two_gpus_train_as_one_does() {
    let lab = Lab::new();
    for gpus in [1, 2] {
        lab.run(&format!("{RUN} --gpus {gpus} --out on-{gpus}"));
    }
    assert_eq!(lab.metric("on-2", "/tokens_by_rank")[0].as_array().unwrap().len(), 2);
    assert_same_training(&lab, "on-1", "on-2");
}
