//! `context`.

use std::{fs::File, io, path::PathBuf};

use anyhow::Context as _;
use serde::Serialize;
use serde_json::json;

use super::{Output, Server, connect::host_of, output};
use crate::client::contexts::{Context, Contexts};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Save a context from a file made by `cert issue --context-file`; --endpoint overrides its address
    Add {
        /// The context file, or - for standard input
        file: PathBuf,
        /// The context's name [default: the server's host]
        #[arg(long)]
        name: Option<String>,
        /// Replace a context of that name
        #[arg(long)]
        force: bool,
    },
    /// List the saved contexts, and mark the current one
    List,
    /// Send commands to this context's server from now on
    Use {
        #[arg(value_name = "CONTEXT", required_unless_present = "none")]
        name: Option<String>,
        /// Send commands to this host's own server again
        #[arg(long, conflicts_with = "name")]
        none: bool,
    },
    /// Delete a context from this host; its certificate stays valid until `cert revoke`
    Remove {
        #[arg(value_name = "CONTEXT")]
        name: String,
    },
}

#[derive(Default, Serialize)]
struct Listed {
    name: String,
    current: bool,
    endpoint: String,
    user: String,
    role: String,
    expires: String,
}

fn listed(contexts: &Contexts, name: String) -> Listed {
    let mut row =
        Listed { current: contexts.current().as_ref() == Some(&name), ..Listed::default() };
    match contexts.get(&name) {
        Ok(context) => {
            if let Some(it) = context.certificate() {
                (row.user, row.role, row.expires) =
                    (it.name, it.role.to_string(), it.expires.to_string());
            }
            row.endpoint = context.endpoint;
        }
        Err(error) => output::note(format_args!("warning: {error:#}")),
    }
    Listed { name, ..row }
}

impl Command {
    pub fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let contexts = Contexts::of_user()?;
        match self {
            Self::Add { file, name, force } => {
                let read = match file.as_os_str() == "-" {
                    true => Context::read(io::stdin()),
                    false => File::open(&file).map_err(Into::into).and_then(Context::read),
                };
                let mut context = read.with_context(|| format!("cannot add {}", file.display()))?;
                context.endpoint = server.given_endpoint()?.map_or(context.endpoint, String::from);
                let name =
                    name.or_else(|| host_of(&context.endpoint).filter(|it| !it.contains(':')));
                let name = name.context("the server's address gives no name; pass --name")?;
                // A later one must not quietly take the commands that were meant for the first.
                let is_first = contexts.names()?.is_empty();
                contexts.add(&name, &context, force)?;
                if is_first {
                    contexts.set_current(Some(&name))?;
                }
                let added = listed(&contexts, name);
                let Listed { name, endpoint, current, .. } = &added;
                let next = match current {
                    true => "commands now go there".into(),
                    false => format!("pass --context {name}, or run `rackboot context use {name}`"),
                };
                output.done(&added, format_args!("added the context {name} for {endpoint}; {next}"))
            }
            Self::List => {
                let all =
                    Vec::from_iter(contexts.names()?.into_iter().map(|it| listed(&contexts, it)));
                let row = |it: &Listed| {
                    let current = if it.current { "yes" } else { "" };
                    [it.name.as_str(), current, &it.endpoint, &it.user, &it.role, &it.expires]
                        .map(String::from)
                };
                let heading = ["NAME", "CURRENT", "ENDPOINT", "USER", "ROLE", "EXPIRES"];
                output.either(&all, || output::table(heading, all.iter().map(row)))
            }
            Self::Use { name, .. } => {
                contexts.set_current(name.as_deref())?;
                let target = name.as_deref().unwrap_or("this host's own server");
                output.done(&json!({"current": name}), format_args!("commands now go to {target}"))
            }
            Self::Remove { name } => {
                contexts.remove(&name)?;
                output.done(&json!({"removed": name}), format_args!("removed the context {name}"))
            }
        }
    }
}
