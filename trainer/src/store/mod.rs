//! What a run keeps on disk. docs/runs.md describes each file.

pub mod checkpoint;
pub mod fingerprints;
pub mod layout;
pub mod logs;
pub mod run_folder;
mod snapshot;
pub mod summary;
