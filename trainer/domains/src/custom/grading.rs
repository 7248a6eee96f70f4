//! What an attempt at a domain file's question earns: by the file's own functions, the majority's vote or a judge.

use super::{Custom, Posed, Verifier, pool::Call, reward::Reward};
use crate::{Grade, Message, Next, Playing, Question, Referral, judge};
use anyhow::Result;
use serde::Deserialize;
use serde_json::json;

const JUDGE: &str = "You get a JSON object with the messages that set a task, and a reply to them. \
    Do the task yourself. Is the reply right?";

#[derive(Deserialize)]
#[serde(untagged)]
enum Response {
    Text(String),
    Reward(Reward),
}

impl Custom {
    pub(super) fn hear(&self, question: &Question<Posed>, dialogue: &[Message]) -> Result<Next> {
        let text = &dialogue[0].content;
        Ok(match question.truth.verifier {
            Verifier::Consensus => Next::Done(self.ballot(question, text)?),
            Verifier::Judge => {
                let chat = judge::request(JUDGE, &json!({"task": question.prompt, "reply": text}));
                let referral = Some(Referral { chat, score: 1.0 });
                Next::Done(Grade { referral, ..Grade::new(None, "the judge accepts it") })
            }
            Verifier::Grade if self.defines("respond") => self.ask_file("respond", question, dialogue)?,
            Verifier::Grade if self.defines("grade_batch") => Next::Wait,
            Verifier::Grade => self.ask_file("grade", question, dialogue)?,
        })
    }

    fn ask_file(&self, function: &'static str, question: &Question<Posed>, dialogue: &[Message]) -> Result<Next> {
        let argument = if function == "respond" { json!(question.chat(dialogue)) } else { json!(dialogue[0].content) };
        let may_go_on = dialogue.len().div_ceil(2) < self.pool.settings.max_turns;
        Ok(Next::Done(match self.pool.call(function, &[&question.truth.json, &argument.to_string()])? {
            Ok(Response::Text(text)) if may_go_on => return Ok(Next::Say(text)),
            Ok(Response::Text(_)) => Grade::new(Some(0.0), "the dialogue did not end within custom.max_turns"),
            Ok(Response::Reward(reward)) => reward.into_grade(&format!("{function}()")),
            Err(why) => Grade::new(None, why),
        }))
    }

    pub(super) fn grade_at_once(&self, batch: &mut [Playing<Posed>]) -> Result<()> {
        let waiting: Vec<_> = batch.iter_mut().filter(|playing| playing.episode.next == Next::Wait).collect();
        if waiting.is_empty() {
            return Ok(());
        }
        let questions: Vec<&str> = waiting.iter().map(|playing| &*playing.question.truth.json).collect();
        let texts: Vec<String> = waiting.iter().map(|playing| playing.episode.heard(self).remove(0).content).collect();
        let arguments = [&*format!("[{}]", questions.join(",")), &json!(texts).to_string()];
        let call = Call { is_long: true, ..Call::new("grade_batch", &arguments) };
        let grades = match self.pool.make::<Vec<Reward>>(call)? {
            Ok(rewards) => rewards.into_iter().map(|reward| reward.into_grade("the grader")).collect(),
            Err(why) => vec![Grade::new(None, why); waiting.len()],
        };
        for (playing, grade) in waiting.into_iter().zip(grades) {
            playing.episode.next = Next::Done(grade);
        }
        Ok(())
    }

    fn ballot(&self, question: &Question<Posed>, text: &str) -> Result<Grade> {
        Ok(match self.pool.call("final_answer", &[&question.truth.json, &json!(text).to_string()])? {
            Ok(Some(answer)) => Grade { answer: Some(answer), ..Grade::new(None, "it awaits the vote") },
            Ok(None) => Grade { malformed: true, ..Grade::new(Some(0.0), "it gives no answer") },
            Err(why) => Grade::new(None, why),
        })
    }
}

/// The commonest answer wins if at least two attempts give it. The earliest wins a tie.
pub(super) fn count_votes(grades: &mut [Grade]) {
    let answers: Vec<String> = grades.iter().filter_map(|grade| grade.answer.clone()).collect();
    let votes = |answer: &&String| answers.iter().filter(|other| other == answer).count();
    let agreed = answers.iter().rev().max_by_key(votes).filter(|answer| votes(answer) > 1);
    for grade in grades.iter_mut().filter(|grade| grade.answer.is_some()) {
        let agrees = grade.answer.as_ref() == agreed;
        grade.score = Some(f64::from(agrees));
        grade.reason = if agrees { "it agrees with the consensus" } else { "it agrees with no consensus" }.into();
    }
}
