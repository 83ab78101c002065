//! Enrolling a machine that is already installed.

use std::{env, fs, path::Path};

use anyhow::Context;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};

use super::{Paths, contact::Contact, files::write_private, link::Link, system::systemctl};
use crate::{
    model::AgentConfig,
    render::{AGENT_UNIT, agent_unit},
    transport::pinned,
};

/// Returns the machine's name. With a `unit_dir`, the agent is then started as a unit there.
pub async fn join(token: &str, paths: &Paths, unit_dir: Option<&Path>) -> anyhow::Result<String> {
    let config =
        BASE64.decode(token.trim()).ok().and_then(|json| serde_json::from_slice(&json).ok());
    let config: AgentConfig = config
        .context("that is not a join token; copy all that `rackboot machine join-token` printed")?;
    // A disk that was cloned holds another machine's key. The new one replaces it only once enrolled,
    // and is written first so that a directory that cannot take it spends no token.
    let (key, waiting) = (pinned::new_agent_key()?, paths.key.with_extension("new"));
    let link = Link::new(Contact::of(&config, paths), config.credential.clone(), &key, paths)?;
    write_private(&waiting, key.expose().as_bytes())?;
    let machine = link.check_in("").await.inspect_err(|_| drop(fs::remove_file(&waiting)))?.machine;
    write_private(&paths.key, key.expose().as_bytes())?;
    // The last two are of the machine that this disk was before.
    for path in [waiting, paths.hooks(), paths.contact()] {
        let _ = fs::remove_file(path);
    }
    write_private(
        &paths.config,
        &serde_json::to_vec(&AgentConfig { credential: None, ..config })?,
    )?;

    let Some(unit_dir) = unit_dir else { return Ok(machine) };
    let start = async {
        let unit = unit_dir.join(AGENT_UNIT);
        fs::write(&unit, agent_unit(&command_line(paths)?))
            .with_context(|| format!("cannot write {}", unit.display()))?;
        systemctl(&["daemon-reload"]).await?;
        systemctl(&["enable", AGENT_UNIT]).await?;
        systemctl(&["restart", AGENT_UNIT]).await
    };
    start.await.with_context(|| {
        format!("joined as {machine}, but you must start `rackboot agent` yourself")
    })?;
    Ok(machine)
}

fn command_line(paths: &Paths) -> anyhow::Result<String> {
    let quote = |path: &Path| {
        let text = std::path::absolute(path)?.display().to_string();
        anyhow::Ok(serde_json::to_string(&text)?.replace('%', "%%").replace('$', "$$"))
    };
    let Paths { config, key, run_dir, ssh_dir, boot_id, tpm, secrets_on_disk } = paths;
    let mut line = format!("{} agent", quote(&env::current_exe()?)?);
    for (flag, path) in [
        ("config", config),
        ("key", key),
        ("run-dir", run_dir),
        ("ssh-dir", ssh_dir),
        ("boot-id-file", boot_id),
        ("tpm", tpm),
    ] {
        line += &format!(" --{flag} {}", quote(path)?);
    }
    Ok(line + if *secrets_on_disk { " --secrets-on-disk" } else { "" })
}
