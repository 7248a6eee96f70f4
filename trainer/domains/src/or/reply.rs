//! Finds the code in a reply, as models write replies.

use super::{Format, lp::Lp};
use regex::{Captures, Regex};
use std::collections::BTreeSet;

patterns! {
    /// What stands before a fence, its language, and what follows.
    BACKTICKS = r"^(.*?)```+[ ]*(?:([A-Za-z][\w+-]*)\s*$|(?:(python|lp)\s)?(.*))";
    /// Tildes also rule off comments and output, so they are a fence only on a line of their own.
    TILDES = r"^(\s*)~~~+[ ]*([A-Za-z][\w+-]*)?()()\s*$";
    STRING_OR_COMMENT = r#"(?s)""".*?("""|\z)|\x27{3}.*?(\x27{3}|\z)|"(\\.|[^"\\\n])*"|\x27(\\.|[^\x27\\\n])*\x27|#[^\n]*"#;
    SOLVES = r"(?m)^[^#\n]*[sS]olve\(";
    NAMES_PROBLEM = r"(?m)^(\w+)\s*=\s*(?:\w+\.)?LpProblem\(";
    HAS_OBJECTIVE = r"(?i)\b(max|min)(imi[sz]e)?\s*:";
    IMPORTS_PULP = r"(?m)^\s*(import .*\bpulp\b|from pulp\b)";
    STATEMENT = r"^\s*(#|import |from |def |class |for |if |with |[\w.\[\], ]+[+-]?=|[\w.]+\()";
    BINDS = r"(?m)^(?:def |class )(\w+)|^\s*(\w+)\s*=[^=]";
    DEFINES = r"(?m)^(?:def|class) (\w+)";
    /// Not attributes.
    NAMES = r"(?:^|[^.\w])([A-Za-z_]\w*)";
    INSTALLS = r"^\s*([!%]\w|(\$ )?(pip3?|conda|python3? -m pip) install)";
}

struct Block {
    language: String,
    code: String,
    /// False if the reply was cut off within it.
    closed: bool,
}

/// Whether what follows this start of a line is within a string or a comment.
fn leaves_text_open(start: &str) -> bool {
    let is_comment = STRING_OR_COMMENT.find_iter(start).any(|found| found.as_str().starts_with('#'));
    is_comment || STRING_OR_COMMENT.replace_all(start, "").contains('"')
}

/// A notebook's commands go. Within brackets or a string, or after a backslash, such a line is Python.
fn without_installs(code: &str) -> String {
    let mut kept = String::new();
    for line in code.lines() {
        if !INSTALLS.is_match(line) || is_unfinished(&kept) {
            kept.extend([line, "\n"]);
        }
    }
    kept.pop();
    kept
}

fn is_unfinished(code: &str) -> bool {
    let is_in_string = ["\"\"\"", "'''"].iter().any(|quotes| code.matches(quotes).count() % 2 == 1);
    let bare = STRING_OR_COMMENT.replace_all(code, "");
    is_in_string
        || code.ends_with("\\\n")
        || bare.matches(['(', '[', '{']).count() > bare.matches([')', ']', '}']).count()
}

fn blocks(reply: &str) -> Vec<Block> {
    let (mut all, mut open) = (Vec::new(), None::<Block>);
    let mut pattern = &BACKTICKS;
    for line in reply.lines() {
        // Only its own kind of fence ends a block.
        if open.is_none() {
            pattern = if TILDES.is_match(line) { &TILDES } else { &BACKTICKS };
        }
        let is_quoted = |fence: &Captures| open.is_some() && leaves_text_open(&fence[1]);
        let Some(fence) = pattern.captures(line).filter(|fence| !is_quoted(fence)) else {
            open.iter_mut().for_each(|block| block.code.extend([line, "\n"]));
            continue;
        };
        let part = |index| fence.get(index).map_or("", |part| part.as_str());
        let (before, language, rest) = (part(1), [part(2), part(3)].concat().to_lowercase(), part(4));
        // Prose may speak of a fence, and a fence with a language opens a block even within another.
        let opens =
            if open.is_some() { !language.is_empty() } else { before.trim().is_empty() || rest.trim().is_empty() };
        all.extend(open.take().map(|block| Block { code: block.code + before, closed: true, ..block }));
        match rest.split_once("```") {
            _ if !opens => {}
            Some((code, _)) => all.push(Block { language, code: code.into(), closed: true }),
            None => open = Some(Block { language, code: format!("{rest}\n"), closed: false }),
        }
    }
    all.into_iter()
        .chain(open)
        .map(|block| Block { code: unindented(block.code.trim_start_matches('\n')), ..block })
        .collect()
}

/// A block inside a list item is indented as a whole.
pub(super) fn unindented(block: &str) -> String {
    let indent = |line: &str| line.len() - line.trim_start_matches([' ', '\t']).len();
    let common = block.lines().filter(|line| !line.trim().is_empty()).map(indent).min().unwrap_or(0);
    block.trim_end().lines().map(|line| &line[common.min(indent(line))..]).collect::<Vec<_>>().join("\n")
}

fn signs_of_a_model(code: &str, format: Format) -> usize {
    match format {
        Format::Python => usize::from(code.contains("LpProblem(")) + usize::from(SOLVES.is_match(code)),
        Format::Lp => usize::from(code.contains(';')) + usize::from(Lp::parse(code).is_ok()),
    }
}

/// Whether it is a whole program, and not lines to add to one.
pub(super) fn states_a_problem(code: &str, format: Format) -> bool {
    match format {
        Format::Python => code.contains("LpProblem("),
        Format::Lp => HAS_OBJECTIVE.is_match(code),
    }
}

/// A whole program that may lack its import and its last call. A problem that a function makes is left alone.
pub(super) fn with_solve(code: String, format: Format) -> String {
    match NAMES_PROBLEM.captures_iter(&code).last().filter(|_| format == Format::Python) {
        Some(problem) => format!("from pulp import *\n{code}\n{}.solve()", &problem[1]),
        None => code,
    }
}

/// The last block that holds a whole model, or else the last.
fn likeliest_block(reply: &str, format: Format) -> Option<String> {
    blocks(reply).into_iter().map(|block| block.code).max_by_key(|code| signs_of_a_model(code, format))
}

/// The code of an answer, which may also be bare code.
pub(crate) fn code_of(answer: &str, format: Format) -> String {
    match format {
        Format::Lp => likeliest_block(answer, format).unwrap_or_else(|| answer.into()),
        Format::Python => program(&answer.replace("<python>", "\n```python\n").replace("</python>", "\n```\n")),
    }
}

fn names<'a>(pattern: &Regex, code: &'a str) -> BTreeSet<&'a str> {
    pattern.captures_iter(code).filter_map(|found| Some(found.iter().skip(1).flatten().next()?.as_str())).collect()
}

/// The block that states the model, with the earlier ones that it needs, and the later ones that solve or call it.
fn program(answer: &str) -> String {
    let is_code = |block: &Block| {
        let is_python = block.language.starts_with("py") || block.language.is_empty();
        is_python && STATEMENT.is_match(&block.code) || signs_of_a_model(&block.code, Format::Python) == 2
    };
    let parts: Vec<Block> = blocks(answer)
        .into_iter()
        .map(|block| Block { code: without_installs(&block.code), ..block })
        .filter(is_code)
        .collect();
    let rank = |index: &usize| {
        let Block { code, closed, .. } = &parts[*index];
        (code.contains("LpProblem("), SOLVES.is_match(code), *closed)
    };
    let Some(main) = (0..parts.len()).max_by_key(rank) else {
        let lines = answer.lines().skip_while(|line| !STATEMENT.is_match(line));
        return without_installs(&lines.collect::<Vec<_>>().join("\n"));
    };

    let (mut code, mut later) = (parts[main].code.clone(), parts[main + 1..].iter());
    if !SOLVES.is_match(&code) {
        let steps = parts[main + 1..].iter().rposition(|part| SOLVES.is_match(&part.code)).map_or(0, |last| last + 1);
        later.by_ref().take(steps).for_each(|part| code.extend(["\n", &part.code]));
    }
    // Functions and classes that nothing outside them uses wait for a later block to call them.
    let outside: Vec<&str> =
        code.lines().filter(|line| !line.starts_with([' ', '\t']) && !DEFINES.is_match(line)).collect();
    let (outside, defined) = (outside.join("\n"), names(&DEFINES, &code));
    let uses_them = |text: &str| text.contains("__main__") || !defined.is_disjoint(&names(&NAMES, text));
    if let Some(caller) =
        later.find(|part| uses_them(&part.code) && !DEFINES.is_match(&part.code)).filter(|_| !uses_them(&outside))
    {
        code.extend(["\n", &caller.code]);
    }
    for earlier in parts[..main].iter().rev() {
        let missing = &names(&NAMES, &code) - &names(&BINDS, &code);
        let lacks_pulp = !IMPORTS_PULP.is_match(&code) && IMPORTS_PULP.is_match(&earlier.code);
        if lacks_pulp || !missing.is_disjoint(&names(&BINDS, &earlier.code)) {
            code = format!("{}\n{code}", earlier.code);
        }
    }
    code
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
            format!("```python\n{PROGRAM} # draft\n```\nBetter:\n```py\n{PROGRAM}\n```"),
format!("```python\n{PROGRAM}"),
            format!("Here is the code:\n{PROGRAM}"),
            format!("It goes in a ```python block.\n~~~python\n{PROGRAM}\n~~~"),
            format!("````markdown\n```python {PROGRAM}```\n````"),
            format!("```python\n{PROGRAM}\n```\nAgain:\n```python\n{PROGRAM}\nprint(f'x"),
            format!("```python\nx + y <= 3\n```\n```python\n{PROGRAM}\n```\nThis line solves it:\n```python\nm.solve()\n```"),
            "```python\nimport pulp\nm = pulp.LpProblem()\n```\n```python\nm.solve()\n```\n```python\nplan = [3.0]\n```".into(),
            format!("<model>max x</model><python>{PROGRAM}</python>"),
            "```python\nimport pulp\n```\n```text\nmax x\n```\n```python\nm = pulp.LpProblem()\nm.solve()\n```".into(),
            "```\nimport pulp\nm = pulp.LpProblem()\n```\n```\nm.solve()\n```\nOutput:\n```\nx = 3\n```".into(),
            format!("1. Run this:\r\n   ```python\r\n   {}\r\n   ```", PROGRAM.replace('\n', "\r\n   ")),
        ] {
            assert_eq!(code_of(&reply, Format::Python), PROGRAM, "{reply}");
        }
    }

    #[test]
    fn what_only_looks_like_a_fence_or_a_notebooks_command_stays() {
        for lines in [
            "# ~~~~~~~~ results ~~~~~~~~",
            "print('~~~')",
            "print(\"\"\"\n~~~~~\n%d done\n\"\"\")",
            "print(\"```\")",
            "# as in ``` blocks",
            "print('%d and %d'\n      %(1,\n 7\n   %n))",
            "y = 7 \\\n    %n",
        ] {
            let program = format!("{PROGRAM}\n{lines}\nprint()");
            assert_eq!(code_of(&format!("```python\n%pip install pulp\n{program}\n```"), Format::Python), program);
        }
    }

    #[test]
    fn a_block_has_fences_of_either_kind() {
        for fence in ["```", "~~~"] {
            let reply = format!("At most ~3 rugs.\n{fence}lp\nx <= 3;\n{fence}");
            assert_eq!(code_of(&reply, Format::Lp), "x <= 3;");
        }
    }

    #[test]
    fn a_function_keeps_the_blocks_that_feed_and_call_it() {
        let definition = "import pulp\ndef solve():\n    pulp.LpProblem(name).solve()";
        let reply = format!(
            "```\nname = 1\n```\n```python\n{definition}\n```\nCall it:\n```python\nsolve()\n```\n```python\nOptimal: 3\n```"
        );
        assert_eq!(code_of(&reply, Format::Python), format!("name = 1\n{definition}\nsolve()"));
    }
}
