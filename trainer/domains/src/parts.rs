//! A Scaffolder's reply in marked parts: a labelled paragraph for the Learner, and then a fenced program.
//!
//! Chat models talk around what they were asked for. Only the paragraph under the label can reach the Learner.

use crate::Rejection;

patterns! {
    /// A line that starts with a label, in any Markdown dress: the label, and what follows it.
    LABELLED = r"^[\s>#*_-]*([A-Za-z][A-Za-z ]{0,30}?)[*_ ]*:[*_]*(.*)";
    FENCE = r"```|~~~";
    /// A program in a closed block. The language's name is left out.
    BLOCK = r"(?s)```+[^\n]*\n(.*?)```|~~~+[^\n]*\n(.*?)\n\s*~~~";
    /// Words about the exercise, which have no place within it.
    CHATTER = r"(?ix) \b( code | program | pulp | python | idea | hint | rewritten | here(\ is|\ are|['’]s)
        | (modified|updated|revised|original|new|harder)\ (problem|model|version) | (best|optimal)\ (plan|value|solution) )\b
        | ^(sure|certainly|okay|of\ course)\b";
}

pub(crate) struct Parts<'a> {
    pub paragraph: String,
    /// All that follows it.
    rest: &'a str,
}

/// What follows `label`, if the line starts with that.
fn after_label<'a>(line: &'a str, label: &str) -> Option<&'a str> {
    let found = LABELLED.captures(line)?;
    found[1].eq_ignore_ascii_case(label).then_some(found.get(2)?.as_str())
}

/// The rest of the first line that starts with `label`.
pub(crate) fn labelled_line<'a>(reply: &'a str, label: &str) -> Option<&'a str> {
    reply.lines().find_map(|line| after_label(line, label)).map(|line| line.trim().trim_matches(['`', '*']))
}

fn invalid<T>(why: impl Into<String>) -> Result<T, Rejection> {
    Err(Rejection::Invalid(why.into()))
}

/// `context` is what the Scaffolder was given. Its own words are no chatter.
pub(crate) fn check_for_chatter(paragraph: &str, context: &str) -> Result<(), Rejection> {
    let chatter = |text| CHATTER.find_iter(text).map(|words| words.as_str().to_lowercase());
    match chatter(paragraph).find(|words| !chatter(context).any(|own| own == *words)) {
        Some(words) => invalid(format!("it speaks of the exercise (\"{words}\")")),
        None if paragraph.ends_with(':') => invalid("its paragraph only announces something"),
        None => Ok(()),
    }
}

impl<'a> Parts<'a> {
    /// The paragraph ends at an empty line, a fence, another label, or a line that announces something.
    pub fn read(reply: &'a str, label: &str, context: &str) -> Result<Self, Rejection> {
        let mut lines = reply.split_inclusive('\n');
        let mut end = 0;
        let first = lines.by_ref().find_map(|line| {
            end += line.len();
            after_label(line, label)
        });
        let Some(first) = first else { return invalid(format!("it has no `{label}:`")) };
        let text = &reply[reply[..end].trim_end_matches('\n').len() - first.len()..];
        let (prose, rest) = text.split_at(FENCE.find(text).map_or(text.len(), |fence| fence.start()));

        let mut lines = prose.trim().lines().map(str::trim);
        let goes_on = |line: &&str| !line.is_empty() && !line.ends_with(':') && !LABELLED.is_match(line);
        let first = lines.next();
        let paragraph = first.into_iter().chain(lines.take_while(goes_on)).collect::<Vec<_>>().join(" ");
        check_for_chatter(&paragraph, context)?;
        Ok(Self { paragraph, rest })
    }

    /// The first block. Later ones are second thoughts, which the paragraph knows nothing of.
    pub fn program(&self) -> Result<&'a str, Rejection> {
        first_block(self.rest).map_or_else(|| invalid("it has no fenced program"), Ok)
    }
}

pub(crate) fn first_block(text: &str) -> Option<&str> {
    let (_, [code]) = BLOCK.captures(text)?.extract();
    Some(code.trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONDITION: &str = "Make at most 3 beds.";
    const CODE: &str = "```python\nm += x <= 3\n```";

    fn read(reply: &str) -> Result<(String, &str), Rejection> {
        let parts = Parts::read(reply, "Condition", "There is a training program that makes beds.")?;
        Ok((parts.paragraph.clone(), parts.program()?))
    }

    #[test]
    fn what_a_chat_model_says_around_the_parts_is_left_out() {
        for reply in [
            format!("Condition: {CONDITION}\n{CODE}"),
            format!("Condition: {CONDITION} {CODE}"),
            format!("Sure! Here is the modified problem.\r\n\r\n**Condition:**\r\n{CONDITION}\r\n\r\n{CODE}"),
            format!("### condition: Make at most\n3 beds.\nAdd the following code block:\n{CODE}"),
            format!("Condition: {CONDITION}\n\nThis rules out the best plan.\n{CODE}\nOr:\n```\nm += x <= 2\n```"),
            format!("- **Condition**: {CONDITION}\nAnswer: 12\n~~~python\nm += x <= 3\n~~~"),
        ] {
            assert_eq!(read(&reply), Ok((CONDITION.into(), "m += x <= 3")), "{reply}");
        }
    }

    #[test]
    fn chatter_within_the_paragraph_is_invalid_unless_the_problem_has_those_words() {
        for (reply, cause) in [
            (format!("{CONDITION}\n{CODE}"), "no `Condition:`"),
            (format!("Condition: Here is the modified problem.\n{CODE}"), "here is"),
            (format!("Condition: {CONDITION} Add this code.\n{CODE}"), "code"),
            (format!("Condition: {CONDITION} The best plan made 9.\n{CODE}"), "best plan"),
            (format!("Condition: Add these lines:\n{CODE}"), "announces"),
            (format!("Condition: {CONDITION}\n```python\nm += x <="), "no fenced program"),
        ] {
            assert!(format!("{:?}", read(&reply).unwrap_err()).contains(cause), "{reply}");
        }
        assert!(read(&format!("Condition: The program makes at most 3 beds.\n{CODE}")).is_ok());
    }
}
