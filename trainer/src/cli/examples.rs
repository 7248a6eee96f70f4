//! The examples at the end of each command's `--help`.

use clap::Command;

const EXAMPLES: [&str; 25] = [
    "train --domain or",
    "train --domain or --backbone qwen2.5-7b --set stretch.m=16 --out runs/large",
    "train --domain mine.py --steps 100",
    "train --resume runs/or-1",
    "new-domain mine",
    "probe --domain or --backbone smollm2-360m",
    "fetch --domain or --backbone qwen2.5-7b --contexts nl4opt-train",
    "sweep sweep.toml --seeds 1,2,3 --out comparison",
    "report runs/or-1",
    "export runs/or-1 --out my-adapter",
    "export runs/or-1 --merge --out my-model",
    "generate --run runs/or-1 --prompt Hello",
    "score --backbone smollm2-135m --data chats.jsonl",
    "sft --backbone smollm2-135m --data chats.jsonl --steps 50 --batch 4 --lr 1e-3 --out tuned",
    "data --list",
    "data --domain or mine.csv --field question=task",
    "eval --domain or --data complexor --run runs/or-1 --out scores",
    "eval --domain mine.py --run runs/mine-1 --out scores",
    "eval --compare before after",
    "duel duel.toml --out duel",
    "rank attempts.csv --json",
    "bench --backbone smollm2-135m --n 8 --m 8 --json",
    "doctor",
    "doctor --config runs/or-1/config.toml",
    "completions bash",
];

fn listed<'a>(examples: impl IntoIterator<Item = &'a str>) -> String {
    examples.into_iter().fold("Examples:".into(), |text, example| text + "\n  stretch " + example)
}

pub fn add_to(program: Command) -> Command {
    let with_own = |command: Command| {
        let own = listed(EXAMPLES.into_iter().filter(|example| example.split(' ').next() == Some(command.get_name())));
        command.after_help(own)
    };
    program.mut_subcommands(with_own).after_help(listed(["doctor", "train --domain or", "new-domain mine"]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::CommandFactory;

    #[test]
    fn every_command_has_an_example_and_every_example_parses() {
        let program = super::super::Command::command();
        let parsed = EXAMPLES.map(|example| {
            let matches = program.clone().try_get_matches_from(["stretch"].into_iter().chain(example.split(' ')));
            matches.unwrap().subcommand_name().unwrap().to_string()
        });
        assert!(program.get_subcommands().all(|command| parsed.iter().any(|name| name == command.get_name())));
    }
}
