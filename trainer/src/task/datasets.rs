//! Finds the files of a data set for plain GRPO: a path, a set of the catalogue, or `OWNER/NAME[:CONFIG][:SPLIT]`.

use anyhow::{Result, bail, ensure};
use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};
use stretch_domains::data::{Published, locate};
use stretch_model::HubDataset;

const SPLITS: [&str; 6] = ["train", "validation", "valid", "val", "dev", "test"];
/// The first that a set has is used: some sets hold their rows in several.
const FORMATS: [&str; 3] = [".parquet", ".jsonl", ".json"];
const MAX_BYTES: u64 = 1 << 30;
const MAX_DEPTH: usize = 4;
const MAX_LISTED: usize = 20;

/// `split` is taken unless `data` names one.
pub fn files(data: &str, split: &str) -> Result<Vec<PathBuf>> {
    if Path::new(data).exists() && !Path::new(data).is_dir() {
        return Ok(vec![data.into()]);
    }
    if let Some(set) = Published::named(data).filter(|_| !Path::new(data).exists()) {
        return Ok(vec![locate(data, set.domain)?]);
    }
    let mut words: Vec<&str> = data.split(':').collect();
    let id = words.remove(0);
    if !words.iter().any(|word| word.split('_').any(|part| SPLITS.contains(&part))) {
        words.push(split);
    }
    if Path::new(id).is_dir() {
        return in_folder(Path::new(id), &words);
    }
    let is_a_files_name = FORMATS.iter().chain(&[".csv", ".tsv"]).any(|format| id.to_lowercase().ends_with(format));
    let is_an_id = id.split('/').count() == 2 && !id.starts_with(['.', '/']) && !is_a_files_name;
    ensure!(is_an_id, "cannot read {data}: there is no such file, and a hub data set is named OWNER/NAME");
    let hub = HubDataset::new(id)?;
    match hub.offline_folder()? {
        Some(folder) => in_folder(&folder, &words),
        None => choose(id, hub.files()?, &words)?.iter().map(|file| hub.download(file)).collect(),
    }
}

fn in_folder(folder: &Path, words: &[&str]) -> Result<Vec<PathBuf>> {
    let chosen = choose(&folder.display().to_string(), list(folder, "", MAX_DEPTH)?, words)?;
    Ok(chosen.iter().map(|file| folder.join(file)).collect())
}

/// Each file's path after `prefix`, and its size.
fn list(folder: &Path, prefix: &str, depth: usize) -> Result<Vec<(String, u64)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
        match fs::metadata(entry.path()) {
            Ok(found) if found.is_file() => files.push((name, found.len())),
            Ok(found) if found.is_dir() && depth > 0 => {
                files.extend(list(&entry.path(), &format!("{name}/"), depth - 1)?)
            }
            _ => {}
        }
    }
    Ok(files)
}

/// As a folder, or as a part of the file's name.
fn holds_word(path: &str, word: &str) -> bool {
    let (folders, name) = path.rsplit_once('/').unwrap_or(("", path));
    let spaced = |text: &str| format!(" {} ", text.replace(['-', '_', '.'], " "));
    folders.split('/').any(|folder| folder == word) || spaced(name).contains(&spaced(word))
}

/// Without the number of its shard.
fn series(path: &str) -> String {
    let (folders, name) = path.rsplit_once('/').unwrap_or(("", path));
    format!(
        "{folders}/{}",
        name.split(['-', '.']).next().unwrap_or(name).trim_end_matches(|c: char| c.is_ascii_digit())
    )
}

/// The shards, in order, of the one series whose paths hold all the `words`.
fn choose(id: &str, mut files: Vec<(String, u64)>, words: &[&str]) -> Result<Vec<String>> {
    files.retain(|(path, _)| FORMATS.iter().any(|format| path.ends_with(format)));
    files.sort();
    let listed = |files: &[(String, u64)]| {
        let all: BTreeSet<String> = files.iter().map(|(path, _)| series(path)).collect();
        Vec::from_iter(all.into_iter().take(MAX_LISTED))
    };
    for format in FORMATS {
        let mut found = files.clone();
        found.retain(|(path, _)| path.ends_with(format) && words.iter().all(|word| holds_word(path, word)));
        match &listed(&found)[..] {
            [] => continue,
            [_] => {}
            several => bail!("{id} has several such sets: {}. Choose one as {id}:CONFIG", several.join(", ")),
        }
        let bytes: u64 = found.iter().map(|(_, size)| size).sum();
        ensure!(bytes <= MAX_BYTES, "{id} is past the limit of {} MiB; save a part of it as a file", MAX_BYTES >> 20);
        return Ok(found.into_iter().map(|(path, _)| path).collect());
    }
    bail!("{id} has no Parquet or JSON file of {}. It has: {}", words.join(" and "), listed(&files).join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shards_of_one_split_are_chosen_and_a_doubt_is_an_error() {
        let paths = [
            "README.md",
            "main/train-00001-of-00002.parquet",
            "main/train-00000-of-00002.parquet",
            "main/train.jsonl",
            "main/test-00000-of-00001.parquet",
            "socratic/train-00000-of-00001.parquet",
            "pretrained/data.parquet",
        ];
        let chosen = |words: &[&str]| choose("a/b", paths.map(|path| (path.into(), 1)).into(), words);
        assert_eq!(chosen(&["main", "train"]).unwrap(), [paths[2], paths[1]]);
        assert_eq!(chosen(&["test"]).unwrap(), [paths[4]]);
        assert!(chosen(&["train"]).unwrap_err().to_string().contains("main/train, socratic/train"));
        assert!(chosen(&["validation"]).unwrap_err().to_string().contains("main/test"));
    }
}
