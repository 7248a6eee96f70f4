//! A folder with a tiny random Llama whose tokens are whole replies. Untrained, it already writes valid and
//! invalid questions and right and wrong answers, so every part of the loop has work to do.

use nix::unistd::Pid;
use safetensors::{Dtype, tensor::TensorView};
use serde_json::{Value, json};
use std::{
    fs,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Child, Command, Output, Stdio},
};
use stretch_model::mix;

/// For a test of something else that rests on the course of one seed's run.
pub const PAPERS_REWARD: &str =
    "--set stretch.solved_reward=0 --set stretch.length_power=0 --set optim.scaffolder_entropy=0";

pub const LP_REPLIES: [&str; 4] = [
    "Make three at most.\n```lp\nmax: 2x; x <= 3;\n```\n",
    "Keep it to three.\n```lp\nmax: 2y; y <= 3;\n```\n",
    "Make four at most.\n```lp\nmax: 2x; x <= 4;\n```\n",
    "Hmm. ",
];

const SETTINGS: &str = r#"
domain = "or"
backbone = "model"
device = "cpu"
stretch = { n = 4, m = 6, contexts_per_step = 2 }
optim = { lr = 0.003, scaffolder_lr_scale = 1.0 }
lora.rank = 4
replay = { every = 3, batch = 4 }
warmup.steps = 0
sampling.max_new_tokens = 3
eval.size = 7
"#;
/// The tiny model cannot restate a condition.
const OF_OR: &str = "or.audit = false\n";

pub struct Lab(tempfile::TempDir);

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

pub fn mean(values: &[Value]) -> f64 {
    values.iter().map(|value| value.as_f64().unwrap()).sum::<f64>() / values.len() as f64
}

#[track_caller]
pub fn wait_until(mut holds: impl FnMut() -> bool) {
    let pause = || std::thread::sleep(std::time::Duration::from_millis(20));
    assert!((0..6000).any(|_| holds() || (pause(), false).1), "it did not come to pass");
}

impl Lab {
    pub fn new() -> Self {
        Self::with_replies(&LP_REPLIES)
    }

    pub fn with_replies(replies: &[&str]) -> Self {
        let lab = Self(tempfile::tempdir().unwrap());
        let words = [&["<end>", "?"], replies].concat();
        let vocab: serde_json::Map<_, _> =
            words.iter().zip(0..).map(|(word, id)| (word.to_string(), json!(id))).collect();
        let end = json!({"id": 0, "content": "<end>", "special": true, "normalized": false, "single_word": false, "lstrip": false, "rstrip": false});
        lab.write(
            "model/tokenizer.json",
            json!({"added_tokens": [end], "pre_tokenizer": {"type": "Whitespace"},
            "decoder": {"type": "Fuse"}, "model": {"type": "WordLevel", "vocab": vocab, "unk_token": "?"}}),
        );
        lab.write("model/tokenizer_config.json", json!({"eos_token": "<end>", "chat_template":
            "{% for m in messages %}{{ m.role }} {{ m.content }}<end>{% endfor %}{% if add_generation_prompt %}assistant {% endif %}"}));
        lab.write("model/config.json", json!({"model_type": "llama", "num_hidden_layers": 2, "hidden_size": 16, "intermediate_size": 24,
            "num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": words.len(), "max_position_embeddings": 512}));
        lab.write_weights("model/model.safetensors", words.len(), |_| true);
        lab.write("any-domain.toml", SETTINGS);
        lab.write("tiny.toml", [SETTINGS, OF_OR].concat());
        let problems = ["Sell chairs.", "Sell some tables.", "Sell a few lamps."]
            .map(|question| json!({"question": question, "answer": 8, "program": "max: 2x; x <= 4;"}).to_string());
        lab.write("problems.jsonl", problems.join("\n"));
        let chat = json!({"messages": [{"role": "user", "content": "Go on"}, {"role": "assistant", "content": "a b <end> c"}]});
        lab.write("chats.jsonl", chat);
        lab
    }

    pub fn write_weights(&self, file: &str, vocabulary: usize, keep: impl Fn(&str) -> bool) {
        let mut shapes = vec![
            ("model.embed_tokens".into(), vec![vocabulary, 16]),
            ("lm_head".into(), vec![vocabulary, 16]),
            ("model.norm".into(), vec![16]),
        ];
        for layer in 0..2 {
            let attention = [("q", 16), ("k", 8), ("v", 8), ("o", 16)]
                .map(|(name, rows)| (format!("self_attn.{name}_proj"), vec![rows, 16]));
            let mlp = [("gate", [24, 16]), ("up", [24, 16]), ("down", [16, 24])]
                .map(|(name, shape)| (format!("mlp.{name}_proj"), shape.to_vec()));
            let norms = ["input", "post_attention"].map(|name| (format!("{name}_layernorm"), vec![16]));
            shapes.extend(
                attention
                    .into_iter()
                    .chain(mlp)
                    .chain(norms)
                    .map(|(name, shape)| (format!("model.layers.{layer}.{name}"), shape)),
            );
        }
        let bytes = |(index, (_, shape)): (usize, &(String, Vec<usize>))| -> Vec<u8> {
            let value = |i: usize| {
                if shape.len() == 1 { 1.0 } else { (mix((index << 20 | i) as u64) % 200) as f32 / 500.0 - 0.2 }
            };
            (0..shape.iter().product()).flat_map(|i| value(i).to_le_bytes()).collect()
        };
        let data: Vec<Vec<u8>> = shapes.iter().enumerate().map(bytes).collect();
        let tensors = shapes.iter().zip(&data).filter(|((name, _), _)| keep(name));
        let tensors = tensors.map(|((name, shape), data)| {
            (format!("{name}.weight"), TensorView::new(Dtype::F32, shape.clone(), data).unwrap())
        });
        fs::write(self.path(file), safetensors::serialize(tensors, None).unwrap()).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl ToString) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content.to_string()).unwrap();
    }

    pub fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.bytes(name)).unwrap()
    }

    pub fn edit_json(&self, name: &str, key: &str, value: impl Into<Value>) {
        let mut json = self.json(name);
        json[key] = value.into();
        self.write(name, json);
    }

    pub fn lines(&self, name: &str) -> Vec<Value> {
        text(&self.bytes(name)).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// One field of each line of a run's metrics.
    pub fn metric(&self, run: &str, pointer: &str) -> Vec<Value> {
        self.lines(&format!("{run}/metrics.jsonl")).iter().map(|line| line.pointer(pointer).unwrap().clone()).collect()
    }

    pub fn adapter(&self, run: &str) -> Vec<u8> {
        self.bytes(&format!("{run}/adapter/adapter_model.safetensors"))
    }

    /// `stretch` with these words. A first word of TRAIN is `stretch-train` with the tiny settings.
    pub fn command(&self, words: &str) -> Command {
        let (program, words) = match words.strip_prefix("TRAIN") {
            Some(rest) if rest.contains("--domain") => ("stretch-train", format!("--config any-domain.toml {rest}")),
            Some(rest) => ("stretch-train", format!("--config tiny.toml {rest}")),
            None => ("stretch", words.into()),
        };
        // Found from this program's place and not by a compiled-in path, so that the tests can go to a GPU host.
        let mut command = Command::new(std::env::current_exe().unwrap().parent().unwrap().with_file_name(program));
        command
            .args(words.split_whitespace())
            .current_dir(&self.0)
            .env_remove("OPENAI_API_KEY")
            .env("TMPDIR", self.path("."))
            .env("HF_HUB_OFFLINE", "1")
            .env("HF_HUB_CACHE", self.path("hub"));
        command
    }

    #[track_caller]
    pub fn exits(&self, status: i32, words: &str) -> Output {
        let output = self.command(words).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{words}\n{}", text(&output.stderr));
        output
    }

    /// Returns standard output.
    #[track_caller]
    pub fn run(&self, words: &str) -> String {
        text(&self.exits(0, words).stdout)
    }

    #[track_caller]
    pub fn says(&self, status: i32, words: &str, cause: &str) {
        let message = text(&self.exits(status, words).stderr);
        assert!(message.contains(cause), "{words}\n{message}");
    }

    #[track_caller]
    pub fn assert_same_run(&self, a: &str, b: &str) {
        assert!(self.adapter(a) == self.adapter(b), "the adapters differ");
        let scaffolder = |run: &str| fs::read(self.path(run).join("scaffolder/adapter_model.safetensors")).ok();
        assert!(scaffolder(a) == scaffolder(b), "the Scaffolders differ");
        for file in ["transcripts.jsonl", "summary.json", "warmup/adapter_model.safetensors"] {
            assert!(self.bytes(&format!("{a}/{file}")) == self.bytes(&format!("{b}/{file}")), "{file} differs");
        }
        for field in ["step", "scaffolder", "learner", "replay"] {
            let of = |run| {
                Vec::from_iter(self.lines(&format!("{run}/metrics.jsonl")).iter().map(|line| line[field].clone()))
            };
            assert_eq!(of(a), of(b));
        }
    }

    /// The processes that this lab's programs started, or are, by their command lines.
    pub fn processes(&self) -> Vec<(Pid, String)> {
        let mark = format!("HF_HUB_CACHE={}\0", self.path("hub").display());
        let of_this_lab = |entry: fs::DirEntry| {
            let read = |name| Some(String::from_utf8_lossy(&fs::read(entry.path().join(name)).ok()?).into_owned());
            // The sandbox empties its environment, and works in the lab's temporary folder.
            let is_ours =
                fs::read_link(entry.path().join("cwd")).ok()?.starts_with(&self.0) || read("environ")?.contains(&mark);
            is_ours.then_some((Pid::from_raw(entry.file_name().to_str()?.parse().ok()?), read("cmdline")?))
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(of_this_lab).collect()
    }

    #[track_caller]
    pub fn assert_no_process_is_left(&self) {
        wait_until(|| self.processes().is_empty());
    }

    /// Returns once the program has logged `lines` lines, or has ended.
    pub fn start(&self, words: &str, lines: usize) -> Child {
        let mut child = self.command(words).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        BufReader::with_capacity(1, child.stderr.as_mut().unwrap()).lines().take(lines).for_each(drop);
        child
    }
}
