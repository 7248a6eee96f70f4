//! Checks all settings, the domains' own tables included.

use crate::config::{Config, Criterion, Success};
use anyhow::{Result, ensure};
use stretch_domains::{custom, math, negotiation::Seller, or};

pub fn check(config: &Config) -> Result<()> {
    config.check_shared()?;
    config.or.check()?;
    config.negotiation.check()?;
    config.math.check()?;
    config.custom.check()?;
    ensure!(
        config.negotiation.seller != Seller::Endpoint || config.seller.is_set(),
        "negotiation.seller=endpoint needs seller.base_url and seller.model"
    );
    ensure!(
        config.or.verifier != or::Verifier::Judge || config.judge.is_set(),
        "or.verifier=judge needs judge.base_url and judge.model"
    );
    ensure!(
        config.math.verifier != math::Verifier::Judge || config.judge.is_set(),
        "math.verifier=judge needs judge.base_url and judge.model"
    );
    ensure!(
        config.custom.verifier != custom::Verifier::Judge || config.judge.is_set(),
        "custom.verifier=judge needs judge.base_url and judge.model"
    );
    if !config.domain.is_self_play() {
        let lacks_p = config.criterion()? == Criterion::Unknown;
        ensure!(
            !lacks_p || config.stretch.keep_p == [0.0, 1.0],
            "with several rewards, stretch.keep_p needs reward.success"
        );
        return Ok(());
    }
    ensure!(config.sampling.max_prompt_tokens > 0, "sampling.max_prompt_tokens can be 0 only in plain GRPO");
    ensure!(
        config.reward.threshold() == 1.0 || config.domain.has_users_rewards(),
        "reward.success is for your own rewards; a built-in domain's attempt succeeds at 1"
    );
    ensure!(
        !matches!(&config.reward.success, Success::Function(name) if !name.is_empty()),
        "reward.success can name a function only in plain GRPO"
    );
    Ok(())
}
