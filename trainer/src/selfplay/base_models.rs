//! The base models of a run's given contexts. A context gets one once, and one without is tried again when it is next drawn.
//!
//! The backbone writes the programs with its adapter off, so training cannot move what counts as true.

use crate::{
    config::Scaffolder,
    rollout::Rollout,
    support::{
        keys::{Key, Phase},
        stage::Stage,
    },
    train::metrics::BaseModelMetrics,
};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use stretch_domains::{
    base_model::{AgreementRecord, BaseModel, Evidence, Modeller, Search, check_contexts, examine},
    printable,
};
use stretch_model::{Policy, Request};

/// Below training's, since one right program is all that is wanted.
const TEMPERATURE: f64 = 0.8;

/// All ranks hold the same.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct BaseModels {
    /// By context: its model, or why each of the last programs for it was refused.
    tried: BTreeMap<usize, Result<BaseModel, Vec<String>>>,
    agreement: AgreementRecord,
}

#[derive(Serialize, Deserialize)]
pub struct BaseModelSummary {
    /// Contexts.
    tried: usize,
    found: usize,
    agreement: AgreementRecord,
}

impl BaseModels {
    pub fn of(&self, context: usize) -> Option<&BaseModel> {
        let model = self.tried.get(&context)?.as_ref().ok()?;
        (model.evidence != Evidence::Agreement || self.agreement.is_trusted()).then_some(model)
    }

    /// `None` if no context has needed one.
    pub fn summary(&self) -> Option<BaseModelSummary> {
        let found = self.tried.keys().filter(|context| self.of(**context).is_some()).count();
        (!self.tried.is_empty()).then_some(BaseModelSummary {
            tried: self.tried.len(),
            found,
            agreement: self.agreement,
        })
    }

    /// The lines of base_models.jsonl.
    pub fn lines(&self) -> Vec<Value> {
        let line = |(context, outcome): (_, &Result<_, _>)| match outcome {
            Ok(model) => json!({"context": context, "model": model}),
            Err(reasons) => json!({"context": context, "model": null, "reasons": reasons}),
        };
        self.tried.iter().map(line).collect()
    }

    /// Looks for a model for each of `contexts` that lacks one.
    pub fn complete(
        &mut self,
        rollout: &Rollout,
        modeller: &dyn Modeller,
        policy: &Policy,
        contexts: &[usize],
        step: usize,
    ) -> Result<BaseModelMetrics> {
        check_contexts(modeller)?;
        let _stage = Stage::begin("base models");
        let is_lacking = |context: &usize| self.tried.get(context).is_none_or(Result::is_err);
        let lacking: Vec<usize> = contexts.iter().copied().filter(is_lacking).collect();
        let own = self.search(rollout, modeller, policy, rollout.ranks.share(&lacking), step)?;
        for (context, Search { outcome, agreement_was_right }) in rollout.ranks.concatenate(own)? {
            // Only first tries count, or the hard problems, which come back, would outweigh the rest.
            if self.tried.insert(context, outcome).is_none() {
                self.agreement.count(agreement_was_right);
            }
        }
        let with_model = |contexts: &[usize]| contexts.iter().filter(|context| self.of(**context).is_some()).count();
        Ok(BaseModelMetrics { found: with_model(&lacking), missing: contexts.len() - with_model(contexts) })
    }

    fn search(
        &self,
        rollout: &Rollout,
        modeller: &dyn Modeller,
        policy: &Policy,
        contexts: &[usize],
        step: usize,
    ) -> Result<Vec<(usize, Search)>> {
        let config = rollout.config;
        let mut searches = Vec::new();
        let mut asked = Vec::new();
        let mut requests = Vec::new();
        for &context in contexts {
            match rollout.meter.grading.time(|| modeller.given_model(context))? {
                Some(Ok(model)) => {
                    searches.push((context, Search::from(Ok(model))));
                    continue;
                }
                Some(Err(why)) if !self.tried.contains_key(&context) => {
                    log::warn!("warning: the model of record {} is not used: {}", context + 1, printable(&why));
                }
                _ => {}
            }
            // Without a Scaffolder, a context is only posed as it stands.
            if config.stretch.scaffolder == Scaffolder::None {
                continue;
            }
            match self.prompt(rollout, modeller, context)? {
                Ok(prompt) => {
                    let key = Key::new(config.seed, Phase::BaseModel, step).at(context);
                    requests.push(Request::new(prompt, (0..config.stretch.m).map(|draw| key.at(draw).0).collect()));
                    asked.push(context);
                }
                Err(why) => searches.push((context, Search::from(Err(vec![why])))),
            }
        }
        let mut draws = rollout.draws(config.stretch.m);
        draws.temperature = TEMPERATURE;
        let examined = rollout.sample(&policy.with_adapter(None)?, &requests, draws, |place, replies| {
            let texts: Vec<String> = replies.into_iter().map(|(_, text)| text).collect();
            Ok((asked[place], examine(modeller, asked[place], &texts)?))
        })?;
        searches.extend(examined);
        Ok(searches)
    }

    /// The prompt that asks for a context's program, or why none is asked for.
    fn prompt(&self, rollout: &Rollout, modeller: &dyn Modeller, context: usize) -> Result<Result<Vec<u32>, String>> {
        if !modeller.has_label(context) && !self.agreement.is_trusted() {
            return Ok(Err(format!("it has no answer, and {}", self.agreement)));
        }
        Ok(match modeller.modelling_prompt(context) {
            Ok(chat) => rollout.encode(&chat)?.ok_or("its prompt is longer than sampling.max_prompt_tokens".into()),
            Err(why) => Err(why),
        })
    }
}
