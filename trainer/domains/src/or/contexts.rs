//! A user's own problems, as JSON lines.

use crate::read_records;
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::path::Path;

const QUESTION_KEYS: [&str; 6] = ["question", "en_question", "problem", "document", "text", "description"];
const ANSWER_KEYS: [&str; 2] = ["answer", "en_answer"];
/// Published sets write these where they have no label.
const NO_LABEL: [f64; 2] = [-9999.0, -99999.0];

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct GivenProblem {
    pub question: String,
    /// The optimum, if known.
    pub answer: Option<f64>,
}

fn label(answer: &Value) -> Result<Option<f64>> {
    let number = match answer {
        Value::Null => None,
        Value::Number(number) => number.as_f64(),
        // Such as "infeasible" or "No Best Solution".
        Value::String(text) if !text.contains(|c: char| c.is_ascii_digit()) => None,
        Value::String(text) => {
            let number = text.trim().parse().ok().filter(|number: &f64| number.is_finite());
            Some(number.with_context(|| format!("the answer {answer} is not a plain number such as 1234.5"))?)
        }
        _ => bail!("the answer {answer} is not a number"),
    };
    Ok(number.filter(|number| !NO_LABEL.contains(number)))
}

pub fn read_problems(path: &Path) -> Result<Vec<GivenProblem>> {
    read_records(path, |record| {
        let text = record.as_str().or_else(|| QUESTION_KEYS.iter().find_map(|key| record.get(key))?.as_str());
        let question =
            text.with_context(|| format!("it has no text under any of {}", QUESTION_KEYS.join(", ")))?.trim();
        ensure!(!question.is_empty(), "its question is empty");
        let answer = ANSWER_KEYS.iter().find_map(|key| record.get(key)).map(label).transpose()?.flatten();
        Ok(GivenProblem { question: question.into(), answer })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<GivenProblem>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read_problems(file.path())
    }

    #[test]
    fn files_as_people_save_them_read_alike() {
        let clean = "{\"question\": \"Café?\", \"answer\": 1.5}\n{\"id\": 1, \"question\": \"B\"}\n";
        let expected = [("Café?", Some(1.5)), ("B", None)]
            .map(|(question, answer)| GivenProblem { question: question.into(), answer });
        let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for variant in [
            clean.as_bytes(),
            &utf16,
            "\u{feff}{\"Question \": \" Café?\", \"ANSWER\": \" 1.5 \"}\r\n\r\n{\"en_question\": \"B\", \"en_answer\": -9999}".as_bytes(),
            "[\n {\"problem\": \"Café?\",\n \"answer\": 1.5},\n \"B\"\n]".as_bytes(),
        ] {
            assert_eq!(read(variant).unwrap(), expected);
        }
    }

    #[test]
    fn what_is_ambiguous_or_broken_is_named() {
        for (bytes, cause) in [
            (&b"My problems\n{\"question\": \"A\"}"[..], "line 1"),
            (b"{\"question\": \"A\"}\n{\"prompt\": \"B\"}", "record 2"),
            (b"{\"question\": \"A\", \"answer\": \"1,234\"}", "1,234"),
            (b"{\"question\": \"caf\xe9\"}", "UTF-8"),
            (b"\n", "no records"),
        ] {
            assert!(format!("{:#}", read(bytes).unwrap_err()).contains(cause), "{cause}");
        }
    }
}
