//! A duel that very small models can play: write a sum, add a step to it, work it out. Every prompt has two worked
//! examples, and a calculator is the verifier.

use crate::format::{Authoring, Draft, Format};
use anyhow::{Result, ensure};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use stretch_domains::{
    Prompt, Reply,
    math::{Chain, Operation, Step, last_number, prompts},
};

const LARGEST: u64 = 99;

pub struct Arithmetic;

fn first_line(reply: &Reply) -> &str {
    reply.text.trim().lines().next().unwrap_or_default()
}

fn statement(chain: &Chain) -> String {
    format!("What is {chain}?")
}

fn chain_of(problem: &str) -> Option<Chain> {
    Chain::parse(problem.strip_prefix("What is ")?.strip_suffix('?')?).ok()
}

fn solving(chain: &Chain) -> Prompt {
    let examples = ["(14 + 27) * 3", "72 / 8 - 5"].map(|text| {
        let working = Chain::parse(text).map(|chain| chain.working()).unwrap_or_default();
        (format!("What is {text}?"), format!("{text} ={working}"))
    });
    Prompt::with_examples(prompts::SHORT_SOLVE, examples, statement(chain)).with_prefill(prompts::prefill(chain))
}

impl Arithmetic {
    fn next(&self, field: usize, key: u64, replies: &[Reply]) -> Result<Authoring> {
        let (operation, mut random) = (Operation::ALL[field], ChaCha8Rng::seed_from_u64(key));
        let [one, other, Chain { start, .. }] = [(); 3].map(|()| Chain::random(operation, 2, LARGEST, &mut random));
        let split = |chain: Chain| (format!("{} {}", chain.start, chain.steps[0]), chain.steps[1].to_string());
        let examples = [one, other].map(split);
        let [base, rest @ ..] = replies else {
            let request = format!("Write a new {}.", operation.name());
            let examples = examples.map(|(base, _)| (request.clone(), base));
            // A trained Scaffolder writes nothing but steps, so the first number is given.
            let prompt = Prompt::with_examples("Reply with the sum alone.", examples, request);
            return Ok(Authoring::Ask(prompt.with_prefill(start.to_string())));
        };
        let base = first_line(base).split('=').next().unwrap_or_default();
        let base = Chain::parse(base).or_else(|_| Chain::parse(&format!("{start} {base}")))?;
        ensure!(examples.iter().all(|(shown, _)| *shown != base.to_string()), "it copies an example");
        let [step, rest @ ..] = rest else {
            return Ok(Authoring::Ask(Prompt::with_examples(prompts::SHORT_HARDEN, examples, base.to_string())));
        };
        let step = first_line(step).split('=').next().unwrap_or_default();
        let chain = base.then(Step::parse(step.strip_prefix(&base.to_string()).unwrap_or(step))?)?;
        let [solution, ..] = rest else { return Ok(Authoring::Ask(solving(&chain))) };
        Ok(match self.final_answer(solution)? {
            Some(answer) => {
                Authoring::Done(Draft { problem: statement(&chain), solution: solution.text.clone(), answer })
            }
            None => Authoring::Malformed("its author gives no answer".into()),
        })
    }
}

impl Format for Arithmetic {
    fn fields(&self) -> Vec<&'static str> {
        Operation::ALL.map(Operation::name).into()
    }

    fn author(&self, field: usize, key: u64, replies: &[Reply]) -> Authoring {
        self.next(field, key, replies).unwrap_or_else(|error| Authoring::Malformed(error.to_string()))
    }

    fn solver_chat(&self, problem: &str) -> Prompt {
        chain_of(problem).map_or_else(|| Prompt::pair(prompts::SHORT_SOLVE, problem), |chain| solving(&chain))
    }

    /// A small model that has answered often rambles on, on a new line.
    fn final_answer(&self, reply: &Reply) -> Result<Option<String>> {
        let on_first_line = first_line(reply).rsplit_once('=').and_then(|(_, last)| last_number(last));
        Ok(on_first_line.or_else(|| last_number(&reply.text)).map(|number| number.to_string()))
    }

    fn same(&self, one: &str, other: &str) -> Result<Option<bool>> {
        Ok(Some(one == other))
    }

    fn calculate(&self, problem: &str) -> Option<String> {
        chain_of(problem).map(|chain| chain.value.to_string())
    }
}
