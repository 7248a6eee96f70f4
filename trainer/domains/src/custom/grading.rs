//! The environment of a domain file's questions: its tools, and its own grader, the majority's vote or a judge.

use super::{
    Verifier,
    pool::{Call, Pool},
    reward::Reward,
    tools::{Tools, replies},
};
use crate::{
    Environment, Grade, Message, Next, Question, Role, StepsDone, Waiting,
    grade::{count_votes, score_of_a_failure},
    judge,
    question::last_said,
};
use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::json;
use std::sync::Arc;

const JUDGE: &str = "You get a JSON object with the messages that set a task, and a reply to them. \
    Do the task yourself. Is the reply right?";

#[derive(Deserialize)]
#[serde(untagged)]
enum Response {
    Text(String),
    Reward(Reward),
}

/// A file's functions, ready to be called.
#[derive(Clone)]
pub(super) struct Loaded {
    pub pool: Arc<Pool>,
    pub functions: Arc<[String]>,
    pub tools: Option<Arc<Tools>>,
    pub verifier: Verifier,
}

impl Loaded {
    pub fn defines(&self, function: &str) -> bool {
        self.functions.iter().any(|name| name == function)
    }

    /// A function gets the past, and a seed from `key`, only if it has an argument of that name.
    pub fn with_what_it_takes<'a>(&self, call: Call<'a>, past: &'a str, key: u64) -> Call<'a> {
        let takes = |name: &str| self.defines(&format!("{}({name})", call.function));
        // NumPy takes no larger seed.
        Call { past: takes("past").then_some(past), seed: takes("seed").then_some(key as u32), ..call }
    }

    fn ask_file(&self, function: &'static str, question: &Question, dialogue: &[Message]) -> Result<Next> {
        let argument = match function {
            "respond" => json!(question.prompt.followed_by(dialogue).messages),
            _ => json!(last_said(dialogue)),
        };
        let may_go_on = replies(dialogue) < self.pool.settings.max_turns;
        Ok(Next::Done(match self.pool.call(function, &[&question.record, &argument.to_string()])? {
            Ok(Response::Text(text)) if may_go_on => return Ok(Next::Say(text)),
            Ok(Response::Text(_)) => Grade::failure("the dialogue did not end within custom.max_turns"),
            Ok(Response::Reward(reward)) => reward.into_grade(&format!("{function}()")),
            Err(failure) => failure.into(),
        }))
    }

    fn ballot(&self, question: &Question, text: &str) -> Result<Grade> {
        Ok(match self.pool.call("final_answer", &[&question.record, &json!(text).to_string()])? {
            Ok(Some(answer)) => Grade { answer: Some(answer), ..Grade::new(None, "it awaits the vote") },
            Ok(None) => Grade::no_answer(),
            Err(failure) => failure.into(),
        })
    }
}

impl Environment for Loaded {
    fn step(&self, question: &Question, dialogue: &[Message]) -> Result<Next> {
        let text = last_said(dialogue);
        Ok(match self.verifier {
            _ if dialogue.last().is_some_and(|last| last.role == Role::User) => Next::Listen,
            _ if self.tools.as_ref().is_some_and(|tools| tools.are_called(dialogue)) => Next::Call,
            Verifier::Consensus => Next::Done(self.ballot(question, text)?),
            Verifier::Judge => {
                let material = json!({"task": question.prompt.to_chat(), "reply": text});
                Next::Done(Grade::referred(judge::request(JUDGE, &material)))
            }
            Verifier::Grade if self.defines("respond") => self.ask_file("respond", question, dialogue)?,
            Verifier::Grade if self.defines("grade_batch") => Next::Wait,
            Verifier::Grade => self.ask_file("grade", question, dialogue)?,
        })
    }

    fn sees_thinking(&self) -> bool {
        self.pool.settings.sees_thinking
    }

    fn run_tools(&self, episode: u64, question: &Question, dialogue: &[Message]) -> Result<Vec<String>> {
        self.tools.as_ref().context("the file has no tools")?.run(episode, question, dialogue)
    }

    fn score_together(&self, batch: &[Waiting], _: StepsDone) -> Result<Vec<Grade>> {
        let questions: Vec<&str> = batch.iter().map(|episode| &*episode.question.record).collect();
        let texts: Vec<&str> = batch.iter().map(|episode| last_said(&episode.dialogue)).collect();
        let arguments = [&*format!("[{}]", questions.join(",")), &json!(texts).to_string()];
        let call = Call { is_long: true, ..Call::new("grade_batch", &arguments) };
        Ok(match self.pool.make::<Vec<Reward>>(call)? {
            Ok(rewards) => rewards.into_iter().map(|reward| reward.into_grade("the grader")).collect(),
            // Halving the batch finds the replies that are to blame, and spares the others.
            Err(failure) if !failure.is_passing && batch.len() > 1 => {
                let (first, second) = batch.split_at(batch.len() / 2);
                [self.score_together(first, StepsDone::default())?, self.score_together(second, StepsDone::default())?]
                    .concat()
            }
            Err(failure) => vec![failure.into(); batch.len()],
        })
    }

    fn score_group(&self, _: &Question, grades: &mut [Grade]) -> Option<String> {
        if self.verifier == Verifier::Consensus {
            count_votes(grades, |grade| grade.answer.clone(), String::eq);
        }
        let lowest = score_of_a_failure(grades.iter().map(|grade| grade.score));
        grades.iter_mut().filter(|grade| grade.malformed).for_each(|grade| grade.score = Some(lowest));
        None
    }
}
