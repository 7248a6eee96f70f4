//! MathDuels on real players, and its folder. The tournament itself is in the arena crate; docs/duels.md has the rules.

mod file;
mod folder;
mod host;
mod leaderboard;
mod page;

pub use file::DuelFile;
pub use folder::{DuelFolder, Record, is_duel};
pub use host::Players;
pub use leaderboard::{as_csv, as_text};
