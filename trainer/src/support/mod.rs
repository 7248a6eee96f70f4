//! What any part may need. It knows nothing of self-play.

pub mod allocator;
pub mod exit;
pub mod files;
pub mod keys;
pub mod log_file;
pub mod output;
pub mod progress;
pub mod signals;
pub mod stage;
pub mod statistics;
pub mod stop;
pub mod stopwatch;
