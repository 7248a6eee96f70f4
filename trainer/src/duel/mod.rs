//! MathDuels on real players, and its folder. The tournament itself is in the arena crate; docs/duels.md has the rules.

mod file;
mod folder;
mod host;
mod leaderboard;
mod local;
mod manifest;
mod page;
mod player;
mod problems;
mod record;
mod toml_tables;

pub use file::DuelFile;
pub use folder::{DuelFolder, Mode};
pub use host::Players;
pub use leaderboard::{as_csv, as_text};
pub use manifest::is_duel;
pub use record::Record;
