//! Finds the code in a reply, as models write replies.

use super::{Format, lp::Lp};

struct Block {
    language: String,
    code: String,
}

/// A block that was cut off runs to the end.
fn blocks(reply: &str) -> impl DoubleEndedIterator<Item = Block> + use<> {
    let block = |text: &str| {
        let (language, code) = text.split_once('\n').unwrap_or(("", text));
        Block { language: language.trim().to_lowercase(), code: unindented(code) }
    };
    reply.split("```").skip(1).step_by(2).map(block).collect::<Vec<_>>().into_iter()
}

/// A block inside a list item is indented as a whole.
fn unindented(block: &str) -> String {
    let indent = |line: &str| line.len() - line.trim_start_matches([' ', '\t']).len();
    let common = block.lines().filter(|line| !line.trim().is_empty()).map(indent).min().unwrap_or(0);
    block.trim_end().lines().map(|line| &line[common.min(indent(line))..]).collect::<Vec<_>>().join("\n")
}

fn signs_of_a_model(code: &str, format: Format) -> usize {
    match format {
        Format::Python => ["LpProblem(", "olve("].iter().filter(|sign| code.contains(**sign)).count(),
        Format::Lp => usize::from(code.contains(';')) + usize::from(Lp::parse(code).is_ok()),
    }
}

/// The text before the first fenced block, and the last block that holds a whole model, or else the last.
pub(super) fn split(reply: &str, format: Format) -> (&str, Option<String>) {
    let code = blocks(reply).map(|block| block.code).max_by_key(|code| signs_of_a_model(code, format));
    (reply.split("```").next().unwrap_or_default().trim(), code)
}

/// The code of an answer, which may also be bare code.
pub(super) fn code_of(reply: &str, format: Format) -> String {
    let answer = reply.rsplit_once("</think>").map(|(_, answer)| answer);
    let answer = answer.filter(|answer| signs_of_a_model(answer, format) > 0).unwrap_or(reply);
    match format {
        Format::Lp => split(answer, format).1.unwrap_or_else(|| answer.into()),
        Format::Python => {
            let is_shell = |line: &&str| {
                let command = line.trim_start_matches(['!', '%', '$', ' ']);
                ["pip install", "pip3 install", "python -m pip "].iter().any(|start| command.starts_with(start))
            };
            program(answer).lines().filter(|line| !is_shell(line)).collect::<Vec<_>>().join("\n")
        }
    }
}

fn program(answer: &str) -> String {
    let fenced = match answer.contains("```") {
        true => answer.into(),
        false => answer.replace("<python>", "```python\n").replace("</python>", "\n```"),
    };
    let is_python = |block: &Block| block.language.starts_with("py");
    let any_labelled = blocks(&fenced).any(|block| is_python(&block));
    let parts: Vec<String> = blocks(&fenced)
        .filter(|block| {
            is_python(block)
                || signs_of_a_model(&block.code, Format::Python) == 2
                || !any_labelled && looks_like_code(block)
        })
        .map(|block| block.code)
        .collect();
    let imports = |code: &str| code.contains("import pulp") || code.contains("from pulp");
    let is_whole = |code: &String| imports(code) && signs_of_a_model(code, Format::Python) == 2;
    let Some(whole) = parts.iter().rposition(is_whole) else {
        // A program explained step by step.
        return if parts.is_empty() { answer.into() } else { parts.join("\n") };
    };
    // A block that only defines functions needs the later ones, which call them.
    let names = parts[whole].lines().filter_map(|line| Some(line.strip_prefix("def ")?.split_once('(')?.0));
    let uncalled: Vec<String> =
        names.map(|name| format!("{name}(")).filter(|call| parts[whole].matches(call).count() == 1).collect();
    let caller = parts.iter().skip(whole + 1).position(|code| uncalled.iter().any(|call| code.contains(call)));
    parts[whole..=caller.map_or(whole, |later| whole + 1 + later)].join("\n")
}

/// Among blocks that name no language, tells code from the output shown after it.
fn looks_like_code(block: &Block) -> bool {
    block.language.is_empty()
        && ["import ", "Lp", "+=", "olve(", " = [", " = {", "()"].iter().any(|sign| block.code.contains(sign))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROGRAM: &str = "import pulp\nm = pulp.LpProblem()\nm.solve()";

    #[test]
    fn the_program_is_found_however_a_model_lays_out_its_reply() {
        for reply in [
            PROGRAM.to_string(),
            format!("```bash\npip install pulp\n```\nThen:\n```Python\n{PROGRAM}\n```\nIt prints:\n```\nx = 3\n```"),
            format!("```python\n!pip install pulp\n{PROGRAM}\n```\n```python\nOptimal: 3\n```"),
            format!("```python\n{PROGRAM} # draft\n```\nBetter:\n```py\n{PROGRAM}"),
            format!("<think>an odd ``` fence</think>\n```python\n{PROGRAM}\n```"),
            format!("<model>max x</model><python>{PROGRAM}</python>"),
            "```python\nimport pulp\n```\n```text\nmax x\n```\n```python\nm = pulp.LpProblem()\nm.solve()\n```".into(),
            "```\nimport pulp\nm = pulp.LpProblem()\n```\n```\nm.solve()\n```\nOutput:\n```\nx = 3\n```".into(),
            format!("1. Run this:\r\n   ```python\r\n   {}\r\n   ```", PROGRAM.replace('\n', "\r\n   ")),
        ] {
            assert_eq!(code_of(&reply, Format::Python), PROGRAM, "{reply}");
        }
    }

    #[test]
    fn a_function_keeps_the_block_that_calls_it() {
        let definition = "import pulp\ndef main():\n    pulp.LpProblem().solve()";
        let reply =
            format!("```python\n{definition}\n```\nCall it:\n```python\nmain()\n```\n```python\nOptimal: 3\n```");
        assert_eq!(code_of(&reply, Format::Python), format!("{definition}\nmain()"));
    }
}
