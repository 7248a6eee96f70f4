//! Checks all settings, the domains' own tables included.

use crate::config::Config;
use anyhow::{Result, ensure};
use stretch_domains::{math, negotiation::Seller, or};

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
    Ok(())
}
