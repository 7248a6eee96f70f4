//! What each family adds, in the sampler, in the update and on the CUDA path. tests/parity compares with transformers.

use crate::{
    base::{MixerWeights, uniform},
    sampler::tests::{converse, counted},
    tests::*,
    *,
};
use serde_json::{Value, json};
use std::sync::Arc;

const FAMILIES: [&str; 7] = ["qwen3", "smollm3", "mistral", "gemma3_text", "olmo3", "phi3", "qwen3_5_text"];
/// The answers to the longest of `requests()` outgrow it.
const SHORT_CONTEXT: usize = 42;

fn policy_of(family: &str, engine: Engine, limits: Limits) -> Policy {
    let mut config = json!({"model_type": family, "num_hidden_layers": 2, "hidden_size": 32, "head_dim": 8,
        "intermediate_size": 43, "num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 50,
        "max_position_embeddings": 999, "no_rope_layers": [0, 1], "sliding_window": 5, "sliding_window_pattern": 2,
        "query_pre_attn_scalar": 4, "full_attention_interval": 2, "linear_num_key_heads": 1,
        "linear_num_value_heads": 2, "linear_key_head_dim": 8, "linear_value_head_dim": 12});
    if family == "phi3" {
        config["sliding_window"] = Value::Null;
        config["partial_rotary_factor"] = 0.5.into();
        config["original_max_position_embeddings"] = SHORT_CONTEXT.into();
        config["rope_scaling"] = json!({"type": "longrope", "short_factor": [1, 1], "long_factor": [3, 9]});
    }
    let architecture = Architecture::from_json(&config).unwrap();
    let adapter = Adapter::from_values(&architecture, LORA, uniform(5, LORA.parameters(&architecture), 0.2)).unwrap();
    let mut base = Base { tokens: 47, ..Base::random(engine, architecture).unwrap() };
    // With random rates a state would be forgotten too soon for a wrong one to show.
    for layer in &mut base.layers {
        if let MixerWeights::DeltaNet(net) = &mut layer.mixer {
            net.decay = (&net.decay / 50.0).unwrap();
        }
    }
    Policy::new(Arc::new(base), Some(adapter), limits).unwrap()
}

fn on_cpu(family: &str, limits: Limits) -> Policy {
    policy_of(family, Engine::cpu(Precision::F32), limits)
}

#[test]
fn the_sampler_the_update_and_the_cuda_path_agree() {
    for family in FAMILIES {
        let cpu = on_cpu(family, LIMITS);
        let examples = examples_by(&cpu, &Sampling { retain: Retain::Activations, ..SAMPLING });
        let [reused, computed] = [(); 2].map(|()| cpu.gradient(&examples, &GRPO).unwrap());
        assert!(computed.logprob_gap < 1e-5 && reused.reused_tokens > 0, "{family}");
        assert_near(&flat(&reused), &flat(&computed), 1e-4);
        let recomputed = on_cpu(family, Limits { kept_tokens: 0, ..LIMITS }).gradient(&examples, &GRPO).unwrap();
        assert_eq!(flat(&recomputed), flat(&computed), "{family}");
        for engine in Engine::all_for_cuda_kernels(Precision::F32).unwrap() {
            let gpu = policy_of(family, engine, Limits { rows: 8, states: 11, ..LIMITS });
            assert!(cpu.gradient(&sampled_examples(&gpu), &GRPO).unwrap().logprob_gap < 1e-4, "{family}");
            assert_near(&flat(&gpu.gradient(&examples, &GRPO).unwrap()), &flat(&computed), 1e-4);
        }
    }
}

#[test]
fn a_shared_prompt_gives_the_gradient_of_separate_sequences() {
    let sampling = Sampling { max_new_tokens: 70, stop_tokens: &[1], ..SAMPLING };
    let off_policy = Loss { temperature: 0.71, clip: [0.9; 2], per_sequence: true, ..GRPO };
    for family in FAMILIES {
        let examples = examples_by(&on_cpu(family, LIMITS), &sampling);
        let gradient =
            |group_tokens| on_cpu(family, Limits { group_tokens, ..LIMITS }).gradient(&examples, &off_policy);
        assert_near(&flat(&gradient(1000).unwrap()), &flat(&gradient(1).unwrap()), 1e-4);
    }
}

#[test]
fn an_answer_is_the_same_however_few_pages_and_states_the_cache_has() {
    let sampling = Sampling { max_new_tokens: 300, stop_tokens: &[], ..SAMPLING };
    let roomy = Limits { cache_tokens: 10_000, ..LIMITS };
    for family in ["gemma3_text", "phi3", "qwen3_5_text"] {
        let (expected, effort) = counted(&on_cpu(family, roomy), &requests(), &sampling);
        // Each prompt is read once, unless the angles change.
        assert_eq!(effort.read_tokens == 2 + 39, family != "phi3");
        for limits in
            [Limits { states: 0, ..roomy }, Limits { states: 4, ..roomy }, Limits { cache_tokens: 704, ..roomy }]
        {
            assert!(counted(&on_cpu(family, limits), &requests(), &sampling).0 == expected, "{family} {limits:?}");
        }
    }
}

#[test]
fn a_dialogue_keeps_its_state_between_messages_and_goes_the_same_without_it() {
    let sampling =
        Sampling { temperature: 1.0, max_new_tokens: 40, stop_tokens: &[], retain: Retain::Cache, ..SAMPLING };
    let roomy = Limits { cache_tokens: 4000, ..LIMITS };
    for family in ["mistral", "phi3", "qwen3_5_text"] {
        let (dialogues, read_tokens) = converse(&on_cpu(family, roomy), &sampling);
        assert_eq!(read_tokens, 69 + 2 * 4 * 3, "{family}");
        let (again, more_tokens) =
            converse(&on_cpu(family, Limits { cache_tokens: 600, states: 3, ..roomy }), &sampling);
        assert!(again == dialogues && more_tokens > read_tokens, "{family}");
    }
}

/// Ends each answer after so many tokens, as a stop string would.
struct EndsAfter(usize, Vec<u32>);

impl Listener for EndsAfter {
    fn hear(&mut self, _: Place, trace: Trace) -> anyhow::Result<()> {
        self.1 = trace.ids;
        Ok(())
    }

    fn is_complete(&self, ids: &[u32]) -> bool {
        ids.len() == self.0
    }
}

#[test]
fn a_state_that_has_read_other_tokens_never_serves_the_next_message() {
    let sampling =
        Sampling { temperature: 1.0, max_new_tokens: 5, stop_tokens: &[], retain: Retain::Cache, ..SAMPLING };
    let engines = Engine::all_for_cuda_kernels(Precision::F32).unwrap();
    for engine in engines.into_iter().chain([Engine::cpu(Precision::F32)]) {
        let policy = policy_of("qwen3_5_text", engine, Limits { rows: 8, states: 9, ..LIMITS });
        // A GPU draws past the end, or repeats a finished row's step. Or the chat comes back with its reply rewritten.
        for (length, kept) in [(3, 3), (5, 5), (5, 3)] {
            let first = Request::new(vec![9, 8, 7], vec![length as u64 + kept as u64]);
            let mut reply = EndsAfter(length, Vec::new());
            policy.stream(std::slice::from_ref(&first), &sampling, &mut reply).unwrap();
            let next = [Request { so_far: [&reply.1[..kept], &[20, 21, 22]].concat(), ..first }];
            let answer = policy.sample(&next, &Sampling { max_new_tokens: 1, ..sampling }).unwrap().concat().remove(0);
            assert_near(&answer.logprobs, &policy.logprobs(&next[0].context(), &answer.ids).unwrap(), 1e-4);
        }
    }
}

#[test]
fn a_decode_step_on_a_cpu_allocates_nothing_in_any_family() {
    rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap().install(|| {
        for family in ["gemma3_text", "olmo3", "qwen3_5_text"] {
            let policy = on_cpu(family, Limits { cache_tokens: 2000, ..LIMITS });
            let allocations = |max_new_tokens| {
                let sampling = Sampling { max_new_tokens, stop_tokens: &[], retain: Retain::Activations, ..SAMPLING };
                allocation_counter::measure(|| drop(policy.sample(&requests(), &sampling).unwrap())).count_total
            };
            allocations(50);
            assert_eq!(allocations(50), allocations(3), "{family}");
        }
    });
}
