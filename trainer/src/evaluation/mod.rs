//! One attempt at each problem of a data set, and the figures that come of them. See docs/evaluation.md.

mod folder;
mod statistics;
mod subject;

pub use subject::Subject;

use crate::{
    config::Config,
    exit::{check_interrupt, checking_input, defer_interrupts},
    files,
    progress::Bar,
};
use anyhow::{Context, Result, ensure};
use folder::{Attempt, Folder, RESULTS, SUMMARY, read_json};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use statistics::{difference, share};
use std::path::Path;
use stretch_domains::{
    Message, Reply,
    data::{GivenProblem, Label, read_text, sha256},
    or::{Execution, Format, Rule, learner_prompt},
    sandbox::Sandbox,
};

/// Problems between two saves.
pub const BATCH: usize = 64;
const FORMAT_VERSION: u32 = 1;

pub struct Evaluation<'a> {
    pub config: &'a Config,
    /// The name or the path that was given.
    pub data: &'a str,
    pub problems: &'a [GivenProblem],
    /// How many of them the model's run had as contexts, if that is known.
    pub trained_on: Option<usize>,
    pub out: &'a Path,
}

/// The part of a line of results.jsonl that the figures come from.
#[derive(Serialize, Deserialize)]
struct Marks {
    executed: Option<bool>,
    correct: Option<bool>,
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    marks: Marks,
    reason: String,
    value: Option<f64>,
    answer: Option<Label>,
    cut_off: bool,
    response: Option<&'a str>,
}

impl Evaluation<'_> {
    pub fn prompt(&self, problem: &GivenProblem) -> Vec<Message> {
        learner_prompt(&self.config.or, problem.question.clone())
    }

    /// Returns the summary. `load` is called once the folder is known to be usable.
    pub fn run<'s>(&self, model: Value, sampling: Value, load: impl FnOnce() -> Result<Subject<'s>>) -> Result<Value> {
        let config = self.config;
        let protocol = json!({
            "format_version": FORMAT_VERSION,
            "domain": "or",
            "data_sha256": sha256(json!(self.problems).to_string()),
            "model": model,
            "system_prompt": self.problems.first().filter(|_| !sampling.is_null()).map(|first| self.prompt(first).remove(0).content),
            "sampling": sampling,
            "format": config.or.format,
            "limits": {"cpu_seconds": config.sandbox.cpu_seconds, "memory_mib": config.sandbox.memory_mib},
        });
        let mut folder = checking_input(|| Folder::open(self.out, &protocol, self.problems.len()))?;
        let sandbox = Sandbox::new(config.sandbox.clone());
        if config.or.format == Format::Python {
            sandbox.check()?;
        }
        let subject = load()?;
        defer_interrupts();
        self.attempt(&subject, &sandbox, &mut folder)
            .context("the evaluation stopped; the same command goes on with it")?;
        self.report(protocol, &subject, &folder)
    }

    fn attempt(&self, subject: &Subject, sandbox: &Sandbox, folder: &mut Folder) -> Result<()> {
        let (pending, format, no_reply) = (folder.pending(), self.config.or.format, subject.why_no_reply());
        let bar = Bar::new("batch", 0, pending.len().div_ceil(BATCH));
        for rows in pending.chunks(BATCH) {
            check_interrupt()?;
            let execute = |(&row, reply): (&usize, Option<Reply>)| {
                let execution = match &reply {
                    Some(reply) => Execution::of(&reply.text, format, sandbox)?,
                    None => Execution::Unscored(no_reply.into()),
                };
                Ok(Attempt { row, reply, execution })
            };
            let attempts: Result<Vec<_>> = rows.par_iter().zip(subject.replies(self, rows)?).map(execute).collect();
            attempts?.into_iter().try_for_each(|attempt| folder.record(attempt))?;
            bar.step(&format!("{} of {} problems", folder.attempts.iter().flatten().count(), self.problems.len()));
        }
        Ok(())
    }

    fn report(&self, mut summary: Value, subject: &Subject, folder: &Folder) -> Result<Value> {
        let (rule, rows) = (self.config.eval.rule, || folder.attempts.iter().flatten().zip(self.problems));
        let lines: Vec<Line> = rows()
            .map(|(Attempt { reply, execution, .. }, &GivenProblem { answer, .. })| Line {
                marks: Marks { executed: execution.executed(), correct: execution.correct(answer, rule) },
                reason: execution.reason(answer, rule),
                value: if let Execution::Optimum(value) = execution { Some(*value) } else { None },
                answer,
                cut_off: reply.as_ref().is_some_and(|reply| !reply.complete),
                response: reply.as_ref().map(|reply| reply.text.as_str()),
            })
            .collect();
        files::replace_with(&self.out.join(RESULTS), |file| files::write_json_lines(file, &lines))?;

        let accuracy = |rule| share(rows().map(|(attempt, problem)| attempt.execution.correct(problem.answer, rule)));
        let (er, sa) = (share(lines.iter().map(|line| line.marks.executed)), accuracy(rule));
        let unscored = lines.len() - er.n;
        if unscored > 0 {
            eprintln!(
                "warning: {unscored} of {} problems are unscored; the same command tries them again",
                lines.len()
            );
        }
        let figures = json!({
            "data": self.data,
            "rule": rule,
            "er": er.value,
            "sa": sa.value,
            "intervals": {"er": er.interval, "sa": sa.interval},
            "n": lines.len(),
            "scored": sa.n,
            "unscored": unscored,
            "unlabelled": lines.iter().filter(|line| line.answer.is_none()).count(),
            "cut_off": lines.iter().filter(|line| line.cut_off).count(),
            "trained_on": self.trained_on,
            "sa_by_rule": Map::from_iter(Rule::ALL.map(|(name, rule)| (name.into(), json!(accuracy(rule))))),
            "usage": if let Subject::Endpoint(endpoint) = subject { Some(endpoint.usage()) } else { None },
        });
        figures.as_object().into_iter().flatten().for_each(|(key, value)| summary[key] = value.clone());
        files::replace_json(&self.out.join(SUMMARY), &summary)?;
        Ok(summary)
    }
}

fn finished(folder: &Path) -> Result<(Value, Vec<Marks>)> {
    let read = || {
        let (summary, results) = (read_json(&folder.join(SUMMARY))?, read_text(&folder.join(RESULTS))?);
        let marks: Vec<Marks> = serde_json::Deserializer::from_str(&results).into_iter().collect::<Result<_, _>>()?;
        ensure!(summary["n"] == marks.len(), "its {RESULTS} and its {SUMMARY} count different rows");
        Ok((summary, marks))
    };
    read().with_context(|| format!("{} is not a finished evaluation", folder.display()))
}

pub fn compare(a: &Path, b: &Path) -> Result<Value> {
    let ((first, first_marks), (second, second_marks)) = (finished(a)?, finished(b)?);
    ensure!(
        first["data_sha256"] == second["data_sha256"],
        "the two are of different records: {} of {}, and {} of {}",
        first["n"],
        first["data"],
        second["n"],
        second["data"]
    );
    ensure!(first["rule"] == second["rule"], "the two use different rules: {} and {}", first["rule"], second["rule"]);
    let paired =
        |mark: fn(&Marks) -> Option<bool>| difference(first_marks.iter().map(mark).zip(second_marks.iter().map(mark)));
    let side = |folder: &Path, summary: &Value| json!({"folder": folder.display().to_string(), "model": summary["model"], "sampling": summary["sampling"], "unscored": summary["unscored"]});
    Ok(json!({
        "data": first["data"],
        "rule": first["rule"],
        "a": side(a, &first),
        "b": side(b, &second),
        "er": paired(|marks| marks.executed),
        "sa": paired(|marks| marks.correct),
    }))
}
