//! From settings to a domain. With evaluation/, this is the only place that knows the domains by name.

pub mod benchmark;
mod checks;
pub mod domain;
mod domain_file;
pub mod endpoints;
pub mod migration;
mod overlap;
pub mod paths;
pub mod plain;
pub mod presets;
pub mod records;
pub mod relevance;
pub mod tools;
mod validation;
