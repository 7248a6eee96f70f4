//! What every method shares: the update, the schedule and the logs. plain.rs is the shortest step that uses them.

pub mod metrics;
pub mod plain;
pub mod round;
pub mod schedule;
pub mod transcript;
pub mod update;
