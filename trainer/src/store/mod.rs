//! What a run keeps on disk. docs/runs.md describes each file.

pub mod checkpoint;
pub mod layout;
pub mod logs;
pub mod run_folder;
pub mod summary;
