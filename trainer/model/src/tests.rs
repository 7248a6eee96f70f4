//! The sampler, the loss and the optimiser together, on a tiny random model with a non-zero adapter.

use crate::{base::uniform, *};
use serde_json::json;
use std::sync::Arc;

pub const LIMITS: Limits = Limits {
    micro_batch_tokens: 1000,
    group_tokens: 1000,
    kept_tokens: 1000,
    cache_tokens: 1000,
    states: 100,
    rows: 100,
    reused_tokens: 1000,
    head_rows: 1000,
};
pub const LORA: LoraShape = LoraShape { rank: 3, alpha: 6.0 };
pub const GRPO: Loss = Loss { temperature: 0.7, clip: [0.2; 2], ..Loss::SUPERVISED };
pub const SAMPLING: Sampling = Sampling {
    temperature: 0.7,
    max_new_tokens: 6,
    stop_tokens: &[1, 2, 3, 4, 5, 6],
    retain: Retain::Nothing,
    cut: Cut::NONE,
};

pub fn architecture() -> Architecture {
    Architecture::from_json(&json!({"model_type": "qwen2", "num_hidden_layers": 2, "hidden_size": 32, "head_dim": 8,
        "intermediate_size": 43, "num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 50,
        "max_position_embeddings": 64}))
    .unwrap()
}

pub fn weights() -> Vec<f32> {
    uniform(5, LORA.parameters(&architecture()), 0.2)
}

pub fn policy_with(engine: Engine, limits: Limits, weights: Vec<f32>) -> Policy {
    let base = Base { tokens: 47, ..Base::random(engine, architecture()).unwrap() };
    Policy::new(Arc::new(base), Some(Adapter::from_values(&architecture(), LORA, weights).unwrap()), limits).unwrap()
}

pub fn policy(limits: Limits) -> Policy {
    policy_with(Engine::cpu(Precision::F32), limits, weights())
}

pub fn requests() -> Vec<Request> {
    [(3, 4), (40, 3), (1, 1)]
        .map(|(length, answers)| Request::new((7..7 + length).collect(), (0..answers).collect()))
        .into()
}

pub fn sampled_examples(policy: &Policy) -> Vec<Example> {
    examples_by(policy, &SAMPLING)
}

pub fn examples_by(policy: &Policy, sampling: &Sampling) -> Vec<Example> {
    let traces = policy.sample(&requests(), sampling).unwrap();
    let continuation = |(i, trace): (usize, Trace)| Continuation {
        ids: trace.ids,
        weight: i as f32 - 1.5,
        sampled: Some(Sampled::on_policy(trace.logprobs)),
        given: trace.given,
    };
    let example = |(request, traces): (Request, Vec<Trace>)| Example {
        prompt: request.prompt,
        continuations: traces.into_iter().enumerate().map(continuation).collect(),
    };
    requests().into_iter().zip(traces).map(example).collect()
}

pub fn flat(gradient: &Gradient) -> Vec<f32> {
    gradient.values().unwrap()
}

#[track_caller]
pub fn assert_near(actual: &[f32], expected: &[f32], share: f32) {
    let largest = expected.iter().fold(0.0f32, |top, x| top.max(x.abs()));
    assert!(largest > 0.0 && actual.len() == expected.len());
    for (a, e) in actual.iter().zip(expected) {
        assert!((a - e).abs() <= share * largest, "{a} against {e}, where the largest is {largest}");
    }
}

#[test]
fn sampler_and_trainer_agree_on_a_ragged_batch() {
    let policy = policy(LIMITS);
    let traces = policy.sample(&requests(), &Sampling { temperature: 1.0, ..SAMPLING }).unwrap();
    assert!(traces.iter().flatten().any(|trace| trace.stopped) && traces.iter().flatten().any(|trace| !trace.stopped));
    for (request, traces) in requests().iter().zip(traces) {
        for trace in traces {
            let alone = policy.logprobs(&request.prompt, &trace.ids).unwrap();
            assert!(alone.iter().zip(&trace.logprobs).all(|(a, b)| (a - b).abs() < 1e-4));
        }
    }
    assert!(policy.gradient(&sampled_examples(&policy), &GRPO).unwrap().logprob_gap < 1e-5);
}

#[test]
fn a_dialogue_trains_what_its_turns_would_train_apart_and_nothing_that_it_was_told() {
    let (policy, prompt) = (policy(LIMITS), vec![7, 8, 9]);
    let (mut dialogue, mut apart) = (Trace::default(), Vec::new());
    let continuation = |trace: &Trace| Continuation {
        ids: trace.ids.clone(),
        weight: 0.5,
        sampled: Some(Sampled::on_policy(trace.logprobs.clone())),
        given: trace.given.clone(),
    };
    for (told, key) in [&[][..], &[20, 21, 1], &[22]].into_iter().zip(0..) {
        let so_far = [&prompt, &dialogue.ids, told].concat();
        let turn = policy.sample(&[Request::new(so_far.clone(), vec![key])], &SAMPLING).unwrap().remove(0).remove(0);
        apart.push(Example { prompt: so_far, continuations: vec![continuation(&turn)] });
        dialogue.extend(told, turn);
    }
    // With a twin that differs in its last token, all the rest is shared.
    let mut twin = Continuation { weight: 0.0, sampled: None, ..continuation(&dialogue) };
    *twin.ids.last_mut().unwrap() = 46;
    let [joined, apart] = [vec![Example { prompt, continuations: vec![twin, continuation(&dialogue)] }], apart]
        .map(|examples| policy.gradient(&examples, &GRPO).unwrap());
    assert_eq!([joined.tokens, apart.tokens], [2, 1].map(|copies| copies * (dialogue.ids.len() - 4)));
    assert_near(&flat(&joined).iter().map(|x| 2.0 * x).collect::<Vec<_>>(), &flat(&apart), 1e-4);
    assert!(joined.logprob_gap < 1e-5);
}

#[test]
fn answers_do_not_depend_on_what_shares_the_batch() {
    let together = policy(LIMITS).sample(&requests(), &SAMPLING).unwrap();
    assert_eq!(policy(Limits { cache_tokens: 1, ..LIMITS }).sample(&requests(), &SAMPLING).unwrap(), together);
    assert_eq!(policy(Limits { micro_batch_tokens: 1, ..LIMITS }).sample(&requests(), &SAMPLING).unwrap(), together);
}

#[test]
fn waiting_prompts_take_the_rows_of_finished_ones_while_a_long_answer_goes_on() {
    let requests: Vec<Request> = (0..30).map(|i| Request::new((7..8 + i % 9).collect(), vec![i.into()])).collect();
    let sampling = Sampling { max_new_tokens: 30, ..SAMPLING };
    let together = policy(LIMITS).sample(&requests, &sampling).unwrap();
    let mut order = Vec::new();
    let done = |index: usize, traces| {
        assert_eq!(traces, together[index]);
        order.push(index);
    };
    let cramped = policy(Limits { rows: 3, cache_tokens: 400, ..LIMITS });
    cramped.stream(&requests, &sampling, &mut ByRequest::new(&requests, done)).unwrap();
    assert!(order.len() == 30 && order.windows(2).any(|pair| pair[0] >= pair[1] + 3), "{order:?}");
}

#[test]
fn the_samplers_activations_give_the_gradient_of_a_second_pass_and_never_outlive_the_weights() {
    let keep = Sampling { retain: Retain::Activations, ..SAMPLING };
    let size = StepSize::at(1e-2);
    for (precision, tolerance) in [(Precision::F32, 1e-5), (Precision::Bf16, 2e-2)] {
        // Room for all, for the first request alone, and for none; and a cache that makes the others wait.
        for (reused_tokens, reused_examples) in [(1000, 3), (30, 1), (0, 0)] {
            let mut policy =
                policy_with(Engine::cpu(precision), Limits { reused_tokens, cache_tokens: 1, ..LIMITS }, weights());
            let examples = examples_by(&policy, &keep);
            let [reused, again] = [(); 2].map(|()| policy.gradient(&examples, &GRPO).unwrap());
            let expected = examples[..reused_examples].iter().flat_map(|e| &e.continuations).map(|c| c.ids.len()).sum();
            assert_eq!((reused.reused_tokens, again.reused_tokens), (expected, 0));
            assert_near(&flat(&reused), &flat(&again), tolerance);

            examples_by(&policy, &keep);
            Optimiser::new(&policy).unwrap().step(&mut policy, &again, size).unwrap();
            assert_eq!(policy.gradient(&examples, &GRPO).unwrap().reused_tokens, 0);
        }
    }
}

#[test]
fn a_group_draws_different_answers_and_never_a_padding_token() {
    let request = Request::new(vec![9], (0..8).collect());
    let uniform =
        Sampling { temperature: 1e6, max_new_tokens: 50, stop_tokens: &[], retain: Retain::Nothing, cut: Cut::NONE };
    let traces = policy(LIMITS).sample(&[request], &uniform).unwrap().remove(0);
    assert_eq!(traces.iter().map(|trace| &trace.ids).collect::<std::collections::HashSet<_>>().len(), 8);
    assert_eq!(traces.iter().flat_map(|trace| &trace.ids).max(), Some(&46));
    assert!(traces.iter().flat_map(|trace| &trace.logprobs).all(|logprob| (logprob + 47f32.ln()).abs() < 1e-4));
}

#[test]
fn any_stop_token_ends_an_answer_even_as_the_last_one_allowed() {
    let (policy, request) = (policy(LIMITS), [Request::new(vec![9], vec![1])]);
    let sample = |max_new_tokens, stop_tokens: &[u32]| {
        policy
            .sample(
                &request,
                &Sampling { temperature: 1.0, max_new_tokens, stop_tokens, retain: Retain::Nothing, cut: Cut::NONE },
            )
            .unwrap()
            .remove(0)
            .remove(0)
    };
    let cut = sample(3, &[]);
    assert!(cut.ids.len() == 3 && !cut.stopped && cut.ids[0] != cut.ids[1]);
    for limit in [2, 3] {
        let trace = sample(limit, &[49, cut.ids[1]]);
        assert_eq!((&trace.ids[..], trace.stopped), (&cut.ids[..2], true));
    }
}

#[test]
fn the_gradient_does_not_depend_on_batches_chunks_or_recomputation() {
    let examples = sampled_examples(&policy(LIMITS));
    let gradient = |limits| flat(&policy(limits).gradient(&examples, &GRPO).unwrap());
    assert_eq!(gradient(Limits { kept_tokens: 0, ..LIMITS }), gradient(LIMITS));
    let in_bf16 = |limits| {
        flat(&policy_with(Engine::cpu(Precision::Bf16), limits, weights()).gradient(&examples, &GRPO).unwrap())
    };
    assert_eq!(in_bf16(Limits { kept_tokens: 0, ..LIMITS }), in_bf16(LIMITS));
    assert_eq!(gradient(Limits { head_rows: 3, ..LIMITS }), gradient(LIMITS));
    assert_near(&gradient(Limits { micro_batch_tokens: 1, ..LIMITS }), &gradient(LIMITS), 1e-5);
    assert_near(&gradient(Limits { group_tokens: 12, ..LIMITS }), &gradient(LIMITS), 1e-5);
}

#[test]
fn the_loss_is_a_mean_over_tokens_not_over_batches() {
    let policy = policy(Limits { micro_batch_tokens: 1, ..LIMITS });
    // On policy a token's loss is minus its advantage.
    let example = |ids: Vec<u32>, loss: f32| Example {
        continuations: vec![Continuation {
            sampled: Some(Sampled::on_policy(policy.logprobs(&[9], &ids).unwrap())),
            ids,
            weight: -loss,
            given: vec![],
        }],
        prompt: vec![9],
    };
    let gradient =
        policy.gradient(&[example(vec![8], 1.0), example(vec![8, 9, 10], 3.0)], &Loss { temperature: 1.0, ..GRPO });
    assert!((gradient.unwrap().loss - 2.5).abs() < 1e-6);
}

#[test]
fn shared_prompts_and_repeated_answers_give_the_gradient_of_separate_sequences() {
    let policy = policy(LIMITS);
    let mut shared = sampled_examples(&policy);
    shared[0].continuations.extend_from_within(..2);
    let branch = |(ids, weight): (&[u32], f32)| Continuation { ids: ids.into(), weight, sampled: None, given: vec![] };
    let alike = [(&[8, 9, 10, 11, 12][..], 1.0), (&[8, 9, 10], -0.3), (&[8, 9, 13, 14], 2.0)];
    shared.push(Example { prompt: vec![7, 7], continuations: alike.map(branch).into() });
    let alone = |example: &Example| -> Vec<Example> {
        example
            .continuations
            .iter()
            .map(|c| Example { prompt: example.prompt.clone(), continuations: vec![c.clone()] })
            .collect()
    };
    let separate: Vec<Example> = shared.iter().flat_map(alone).collect();
    assert_near(
        &flat(&policy.gradient(&shared, &GRPO).unwrap()),
        &flat(&policy.gradient(&separate, &GRPO).unwrap()),
        1e-5,
    );
}

#[test]
fn the_gradient_is_the_slope_of_the_loss_in_grpo_and_under_dropout() {
    let sampled = sampled_examples(&policy(LIMITS));
    let supervised = [Example::supervised(vec![7, 8, 9], vec![10, 11, 12])];
    let dropout = Loss { dropout: Some(Dropout { rate: 0.3, key: 4 }), ..Loss::SUPERVISED };
    for (examples, loss) in [(&sampled[..], GRPO), (&supervised, dropout)] {
        let gradient = flat(&policy(Limits { kept_tokens: 0, ..LIMITS }).gradient(examples, &loss).unwrap());
        let norm = gradient.iter().map(|g| g * g).sum::<f32>().sqrt();
        let loss_at = |step: f32| {
            let moved = weights().iter().zip(&gradient).map(|(w, g)| w + step * g / norm).collect();
            policy_with(Engine::cpu(Precision::F32), LIMITS, moved).gradient(examples, &loss).unwrap().loss
        };
        assert!(((loss_at(2e-3) - loss_at(-2e-3)) / 4e-3 / f64::from(norm) - 1.0).abs() < 2e-3);
    }
}

#[test]
fn a_snapshot_stays_put_and_a_non_finite_gradient_takes_no_step() {
    let mut policy = policy(LIMITS);
    let (snapshot, mut optimiser) = (policy.snapshot().unwrap(), Optimiser::new(&policy).unwrap());
    let size = StepSize { weight_decay: 0.1, ..StepSize::at(1e-3) };
    for (weight, taken) in [(f32::NAN, false), (f32::INFINITY, false), (1.0, true)] {
        let example = Example {
            prompt: vec![7],
            continuations: vec![Continuation { ids: vec![8], weight, sampled: None, given: vec![] }],
        };
        let gradient = policy.gradient(&[example], &Loss::SUPERVISED).unwrap();
        assert_eq!(optimiser.step(&mut policy, &gradient, size).unwrap().taken, taken);
        assert_eq!(policy.adapter().unwrap().values().unwrap() != weights(), taken);
        assert_eq!(optimiser.steps(), u64::from(taken));
    }
    assert_eq!(snapshot.adapter().unwrap().values().unwrap(), weights());
}

/// Sampling, the gradient and the optimiser, through the CUDA kernels: emulated, and on a GPU if there is one.
#[test]
fn a_training_step_on_the_cuda_path_matches_the_cpu() {
    let cpu = policy(LIMITS);
    let (examples, loss) =
        (sampled_examples(&cpu), Loss { dropout: Some(Dropout { rate: 0.01, key: 1 }), clip: [0.9; 2], ..GRPO });
    let expected = flat(&cpu.gradient(&examples, &loss).unwrap());
    for (precision, tolerance) in [(Precision::F32, 1e-4), (Precision::Bf16, 5e-2)] {
        for (fast, engine) in [true, false].into_iter().flat_map(|fast| {
            Engine::all_for_cuda_kernels(precision).unwrap().into_iter().map(move |engine| (fast, engine))
        }) {
            let engine = engine.with_fast_paths(if fast { FastPaths::default() } else { FastPaths::NONE });
            let mut policy = policy_with(engine, Limits { rows: 5, ..LIMITS }, weights());
            assert!(cpu.gradient(&sampled_examples(&policy), &GRPO).unwrap().logprob_gap < f64::from(tolerance));
            let gradient = policy.gradient(&examples, &loss).unwrap();
            assert_near(&flat(&gradient), &expected, tolerance);
            let size = StepSize::at(1e-3);
            Optimiser::new(&policy).unwrap().step(&mut policy, &gradient, size).unwrap();
            assert!(policy.gradient(&examples, &loss).unwrap().loss < gradient.loss);
        }
    }
}

#[test]
fn a_graph_draws_what_the_cpu_draws_across_several_looks_at_its_rows() {
    let (requests, sampling) =
        ([Request::new(vec![9, 8], vec![1, 2])], Sampling { max_new_tokens: 19, stop_tokens: &[], ..SAMPLING });
    let ids = |policy: Policy| -> Vec<_> {
        policy.sample(&requests, &sampling).unwrap().remove(0).into_iter().map(|trace| trace.ids).collect()
    };
    for engine in Engine::all_for_cuda_kernels(Precision::F32).unwrap() {
        assert_eq!(ids(policy_with(engine, LIMITS, weights())), ids(policy(LIMITS)));
    }
}

#[test]
fn a_decode_step_on_a_cpu_allocates_nothing() {
    // One thread, so that its count is the whole count.
    rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap().install(|| {
        let policy = policy_with(Engine::cpu(Precision::Bf16), Limits { cache_tokens: 2000, ..LIMITS }, weights());
        let allocations = |max_new_tokens| {
            let sampling = Sampling { max_new_tokens, stop_tokens: &[], retain: Retain::Activations, ..SAMPLING };
            allocation_counter::measure(|| drop(policy.sample(&requests(), &sampling).unwrap())).count_total
        };
        // The first call grows the thread's scratch memory.
        allocations(100);
        assert_eq!(allocations(100), allocations(3));
    });
}
