//! Data sets, by name and by path. docs/data.md lists the formats, the field names and the limits.

mod catalogue;
mod declarations;
mod delimited;
mod file;
mod json;
mod listings;
mod mathematics;
mod numbers;
mod outcomes;
mod overlap;
mod parquet;
mod problems;
mod prompt_set;
mod prompts;
mod questions;
mod renaming;
mod rows;
mod schema;
mod sets;
#[cfg(test)]
mod tests;
mod values;

pub use catalogue::{CATALOGUE, DownloadFailed, Published, locate};
pub use file::{read_json_records, read_responses, read_text};
pub use listings::{Listing, read_listings};
pub use mathematics::{DUEL_PROBLEMS, MathProblem, answer_of_row, read_math_problems};
pub use outcomes::{Outcome, read_outcomes};
pub use overlap::were_trained_on;
pub use problems::{GivenProblem, Label, read_contexts, read_labelled_problems, read_problems};
pub use prompt_set::PromptSet;
pub use prompts::{Prompting, chat_of, text_of};
pub use renaming::Renaming;
pub use values::read_values;

use sha2::{Digest, Sha256};

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}
