//! Holds the crates' shape, by reading their source.

use regex::Regex;
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/trainer/src");

const LOWER_CRATES: [&str; 4] = ["kernels", "trainer/model", "trainer/domains", "trainer/arena"];

/// By module, such as `run::job`, the code without its comments and tests. The crate's root is the empty name.
fn modules(source: &str) -> BTreeMap<String, String> {
    let mut modules = BTreeMap::new();
    add_modules(source, Path::new(source), &mut modules);
    modules.retain(|name, _| folder(name) != "bin" && !name.ends_with("tests"));
    modules
}

fn add_modules(source: &str, folder: &Path, modules: &mut BTreeMap<String, String>) {
    let start_of_tests = Regex::new(r"#\[cfg\(test\)\]\n(pub\S* )?mod tests \{").unwrap();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            add_modules(source, &path, modules);
        } else if let Some(file) = path.strip_prefix(source).unwrap().to_str().unwrap().strip_suffix(".rs") {
            let text = fs::read_to_string(&path).unwrap();
            let before_tests = start_of_tests.split(&text).next().unwrap();
            let code: Vec<_> = before_tests.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
            let name = if file == "lib" { "" } else { file.trim_end_matches("/mod") };
            modules.insert(name.replace('/', "::"), code.join("\n"));
        }
    }
}

fn folder(module: &str) -> &str {
    module.split("::").next().unwrap()
}

/// `a::{b, c::{d}}` gives `a::b` and `a::c::d`.
fn expand(tree: &str) -> Vec<String> {
    let Some((prefix, rest)) = tree.trim().split_once('{') else {
        return tree.split_whitespace().take(1).map(String::from).collect();
    };
    let mut depth = 0;
    let is_outer_comma = |c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        c == ',' && depth == 0
    };
    let branches = rest.strip_suffix('}').unwrap().split(is_outer_comma);
    branches.flat_map(expand).map(|path| format!("{prefix}{path}")).collect()
}

/// The paths within the crate that a module names, from the crate's root.
fn paths(module: &str, code: &str) -> Vec<String> {
    let named = Regex::new(r"\buse ((?:crate|super)::[^;]+);|\b((?:crate|super)(?:::\w+)+)").unwrap();
    let trees = named.captures_iter(code).map(|found| found.get(1).or(found.get(2)).unwrap().as_str());
    let from_root = |path: String| {
        let mut parts: Vec<_> = module.split_terminator("::").collect();
        for part in path.split("::") {
            match part {
                "crate" => parts.clear(),
                "super" => drop(parts.pop()),
                "self" => {}
                name => parts.push(name),
            }
        }
        parts.join("::")
    };
    trees.flat_map(expand).map(from_root).collect()
}

/// The module that defines the item at `path`, through any `pub use` on the way.
fn home(modules: &BTreeMap<String, String>, path: &str) -> String {
    if modules.contains_key(path) {
        return path.into();
    }
    let (parent, name) = path.rsplit_once("::").unwrap_or(("", path));
    let exports = Regex::new(r"(?m)^pub\S* use ([^;]+);").unwrap();
    let code = modules.get(parent).map_or("", String::as_str);
    let mut exported = exports.captures_iter(code).flat_map(|found| expand(&found[1]));
    match exported.find(|export| export.ends_with(&format!("::{name}"))) {
        Some(export) => home(modules, format!("{parent}::{export}").trim_start_matches("::")),
        None => home(modules, parent),
    }
}

fn imports(source: &str) -> BTreeMap<String, BTreeSet<String>> {
    let modules = modules(source);
    let of = |module: &String| {
        let homes = paths(module, &modules[module]).into_iter().map(|path| home(&modules, &path));
        homes.filter(|home| home != module).collect()
    };
    modules.keys().filter(|module| !module.is_empty()).map(|module| (module.clone(), of(module))).collect()
}

fn folders_that_mention(pattern: &str) -> BTreeSet<String> {
    let pattern = Regex::new(pattern).unwrap();
    modules(SOURCE).iter().filter(|(_, code)| pattern.is_match(code)).map(|(module, _)| folder(module).into()).collect()
}

#[test]
fn a_folder_imports_only_from_those_below_it() {
    let root = fs::read_to_string(Path::new(SOURCE).join("lib.rs")).unwrap();
    let order: Vec<_> = root.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
    let depth = |module: &str| order.iter().position(|name| *name == folder(module)).unwrap();
    let imports = imports(SOURCE);
    assert!(imports["run::job"].contains("config::settings"), "the imports were not read");
    for (module, imported) in &imports {
        for other in imported {
            assert!(depth(module) <= depth(other), "{module} imports {other}, which is above it");
        }
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let lower = LOWER_CRATES.map(|folder| format!("{}/{folder}/src", env!("CARGO_MANIFEST_DIR")));
    let mut circles = Vec::new();
    for source in lower.iter().map(String::as_str).chain([SOURCE]) {
        let mut left = imports(source);
        assert!(left.values().any(|imported| !imported.is_empty()), "the imports of {source} were not read");
        loop {
            let is_on_a_circle = |module: &String| {
                let imports_one = left[module].iter().any(|other| left.contains_key(other));
                imports_one && left.values().any(|imported| imported.contains(module))
            };
            let Some(outside) = left.keys().find(|module| !is_on_a_circle(module)).cloned() else { break };
            left.remove(&outside);
        }
        for (module, imported) in &left {
            circles.push(format!(
                "{module}: {:?}",
                Vec::from_iter(imported.iter().filter(|other| left.contains_key(*other)))
            ));
        }
    }
    assert!(circles.is_empty(), "these import each other:\n{}", circles.join("\n"));
}

#[test]
fn only_lib_rs_lies_outside_a_folder() {
    let entries = fs::read_dir(SOURCE).unwrap().map(|entry| entry.unwrap());
    let files: Vec<_> = entries.filter(|entry| entry.path().is_file()).map(|entry| entry.file_name()).collect();
    assert_eq!(files, ["lib.rs"]);
}

#[test]
fn a_run_needs_neither_clap_nor_signals() {
    assert_eq!(Vec::from_iter(folders_that_mention(r"\bclap\b")), ["cli"]);
    let with_signals = imports(SOURCE).into_iter().filter(|(_, imported)| imported.contains("support::signals"));
    for (module, _) in with_signals {
        assert!(["cli", "sweep", "duel", "ranks", "support"].contains(&folder(&module)), "{module} uses signals");
    }
}

#[test]
fn only_task_and_evaluation_tell_the_domains_apart() {
    let by_name = r"DomainName::(Or|Math|Negotiation|Grpo|File)\b|config\.(or|math|negotiation|custom|grpo)\b";
    assert_eq!(Vec::from_iter(folders_that_mention(by_name)), ["evaluation", "task"]);
}
