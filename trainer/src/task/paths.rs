//! The settings that hold paths: the user's Python file, paths that outlast a change of folder, and none in public.

use super::relevance::settings_read;
use crate::config::{Config, DomainName};
use anyhow::Result;
use std::path::{self, Path, PathBuf};
use toml::{Table, Value};

/// Besides the domain's own. The others say how the run was carried out, and may name private servers.
const PUBLIC_TABLES: [&str; 9] =
    ["stretch", "curriculum", "optim", "lora", "replay", "warmup", "sampling", "eval", "reward"];

/// The one of which a run keeps a copy.
pub fn user_file(config: &Config) -> Result<Option<PathBuf>> {
    if config.domain == DomainName::Grpo { config.grpo.file() } else { Ok(config.domain.file().map(PathBuf::from)) }
}

/// So that the run resumes from any working folder.
pub fn make_absolute(config: &mut Config) -> Result<()> {
    for name_or_path in [&mut config.contexts, &mut config.adapter, &mut config.grpo.eval_data] {
        if Path::new(name_or_path).exists() {
            *name_or_path = path::absolute(&name_or_path)?.display().to_string();
        }
    }
    for functions in [&mut config.grpo.reward, &mut config.grpo.tools, &mut config.grpo.environment] {
        if let Some((file, names)) = functions.rsplit_once(':') {
            *functions = format!("{}:{names}", path::absolute(file)?.display());
        }
    }
    config.domain = config.domain.clone().absolute()?;
    Ok(())
}

/// Without the folders of any path.
pub fn public_settings(config: &Config) -> Result<Table> {
    let mut settings = settings_read(config)?;
    let keep_name =
        |path: &mut Value| *path = path.as_str().unwrap_or_default().rsplit('/').next().unwrap_or_default().into();
    let local_backbone = Path::new(&config.backbone).is_absolute().then_some("backbone");
    for key in ["domain", "contexts", "adapter"].into_iter().chain(local_backbone) {
        keep_name(&mut settings[key]);
    }
    for (table, key) in
        [("custom", "python"), ("grpo", "reward"), ("grpo", "tools"), ("grpo", "environment"), ("grpo", "eval_data")]
    {
        settings.get_mut(table).and_then(|table| table.get_mut(key)).into_iter().for_each(keep_name);
    }
    let own_table = config.domain.table();
    settings.retain(|key, value| !value.is_table() || key == own_table || PUBLIC_TABLES.contains(&key));
    Ok(settings)
}
