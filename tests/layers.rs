//! Holds the root crate's shape, by reading its source.

use regex::Regex;
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/trainer/src");

/// By module, such as `run::job`, the code without its comments and tests.
fn modules() -> BTreeMap<String, String> {
    let mut modules = BTreeMap::new();
    add_modules(Path::new(SOURCE), &mut modules);
    modules.retain(|name, _| name != "lib" && folder(name) != "bin");
    modules
}

fn add_modules(folder: &Path, modules: &mut BTreeMap<String, String>) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            add_modules(&path, modules);
        } else if let Some(file) = path.strip_prefix(SOURCE).unwrap().to_str().unwrap().strip_suffix(".rs") {
            let text = fs::read_to_string(&path).unwrap();
            let before_tests = text.split("#[cfg(test)]\nmod tests").next().unwrap();
            let code: Vec<_> = before_tests.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
            modules.insert(file.trim_end_matches("/mod").replace('/', "::"), code.join("\n"));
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
        let mut parts: Vec<_> = module.split("::").collect();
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
    let (parent, name) = path.rsplit_once("::").unwrap_or_else(|| panic!("{path} is in no module"));
    let exports = Regex::new(r"(?m)^pub\S* use ([^;]+);").unwrap();
    let code = modules.get(parent).map_or("", String::as_str);
    let mut exported = exports.captures_iter(code).flat_map(|found| expand(&found[1]));
    match exported.find(|export| export.ends_with(&format!("::{name}"))) {
        Some(export) => home(modules, &format!("{parent}::{export}")),
        None => home(modules, parent),
    }
}

fn imports() -> BTreeMap<String, BTreeSet<String>> {
    let modules = modules();
    let of = |module: &String| {
        let homes = paths(module, &modules[module]).into_iter().map(|path| home(&modules, &path));
        homes.filter(|home| home != module).collect()
    };
    modules.keys().map(|module| (module.clone(), of(module))).collect()
}

fn folders_that_mention(pattern: &str) -> BTreeSet<String> {
    let pattern = Regex::new(pattern).unwrap();
    modules().iter().filter(|(_, code)| pattern.is_match(code)).map(|(module, _)| folder(module).into()).collect()
}

#[test]
fn a_folder_imports_only_from_those_below_it() {
    let root = fs::read_to_string(Path::new(SOURCE).join("lib.rs")).unwrap();
    let order: Vec<_> = root.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
    let depth = |module: &str| order.iter().position(|name| *name == folder(module)).unwrap();
    let imports = imports();
    assert!(imports["run::job"].contains("config::settings"), "the imports were not read");
    for (module, imported) in &imports {
        for other in imported {
            assert!(depth(module) <= depth(other), "{module} imports {other}, which is above it");
        }
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut left = imports();
    while let Some(leaf) = left.keys().find(|module| left[*module].iter().all(|other| !left.contains_key(other))) {
        left.remove(&leaf.clone());
    }
    assert!(left.is_empty(), "these are in a circle, or import from one: {:?}", left.keys());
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
    let with_signals = imports().into_iter().filter(|(_, imported)| imported.contains("support::signals"));
    for (module, _) in with_signals {
        assert!(["cli", "sweep", "duel", "ranks", "support"].contains(&folder(&module)), "{module} uses signals");
    }
}

#[test]
fn only_task_and_evaluation_tell_the_domains_apart() {
    let by_name = r"DomainName::(Or|Math|Negotiation|Grpo|File)\b|config\.(or|math|negotiation|custom|grpo)\b";
    assert_eq!(Vec::from_iter(folders_that_mention(by_name)), ["evaluation", "task"]);
}
