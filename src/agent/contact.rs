//! Where the server is and how to know it: the agent's config, and what the server has said since.

use std::{fs, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::{Paths, files::write_private};
use crate::model::AgentConfig;

/// It is kept apart from the config, which cloud-init writes anew at each boot.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Contact {
    /// The config's server and authority. One that says otherwise is newer than all that was learnt.
    configured: [String; 2],
    /// The address that answered last.
    pub server: String,
    /// The one before it, in case the server moves back.
    former: String,
    pub announced: String,
    pub authorities: Vec<String>,
    #[serde(skip)]
    path: PathBuf,
}

impl Contact {
    pub fn of(config: &AgentConfig, paths: &Paths) -> Self {
        let authorities =
            [config.authority.clone()].into_iter().chain(config.next_authority.clone());
        Self {
            configured: [config.server.clone(), config.authority.clone()],
            server: config.server.clone(),
            authorities: authorities.collect(),
            path: paths.contact(),
            ..Self::default()
        }
    }

    pub fn with_what_was_learnt(self) -> Self {
        let saved =
            fs::read(&self.path).ok().and_then(|json| serde_json::from_slice::<Self>(&json).ok());
        match saved.filter(|saved| saved.configured == self.configured) {
            Some(saved) => Self { path: self.path, ..saved },
            None => self,
        }
    }

    /// In the order in which to try them.
    pub fn addresses(&self) -> Vec<String> {
        let mut all = Vec::new();
        for address in [&self.server, &self.announced, &self.former] {
            if !address.is_empty() && !all.contains(address) {
                all.push(address.clone());
            }
        }
        all
    }

    pub fn answered_at(&mut self, server: String) -> anyhow::Result<()> {
        if server == self.server {
            return Ok(());
        }
        tracing::info!("the server has moved from {} to {server}", self.server);
        self.former = std::mem::replace(&mut self.server, server);
        self.save()
    }

    /// It changes only once it is on disk, since the server is then told that it is known.
    pub fn learn(&mut self, announced: &str, authorities: &[String]) -> anyhow::Result<()> {
        let mut new = Self { announced: announced.into(), ..self.clone() };
        if !authorities.is_empty() {
            new.authorities = authorities.into();
        }
        if new != *self {
            new.save()?;
            *self = new;
        }
        Ok(())
    }

    fn save(&self) -> anyhow::Result<()> {
        write_private(&self.path, &serde_json::to_vec(self)?)
    }
}
