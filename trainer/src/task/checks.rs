//! Checks all settings, the domains' own tables included.

use crate::config::Config;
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
    ensure!(
        config.reward.success == 1.0 || config.domain.has_users_rewards(),
        "reward.success is for your own rewards; a built-in domain's attempt succeeds at 1"
    );
    Ok(())
}
