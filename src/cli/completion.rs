//! `completions`. A shell's script asks this program at each Tab, so names come from the server.

use std::{
    env,
    ffi::{OsStr, OsString},
    io::{self, Write},
    time::Duration,
};

use anyhow::Context;
use clap::{Arg, Command};
use clap_complete::{ArgValueCompleter, CompleteEnv, CompletionCandidate, Shell, env::Shells};

use super::Server;
use crate::client::{
    contexts::Contexts,
    v1::{ListEntriesRequest, Targets},
};

/// The script sets it to its shell's name.
const VARIABLE: &str = "RACKBOOT_COMPLETE";
/// Nobody waits longer at a Tab.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(after_help = "Example:
  rackboot completions bash > /etc/bash_completion.d/rackboot")]
pub struct Completions {
    /// The shell to print the script for
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> anyhow::Result<()> {
        let shells = Shells::builtins();
        let shell = shells.completer(&self.shell.to_string()).context("that shell is not known")?;
        let mut script = Vec::new();
        shell.write_registration(VARIABLE, "rackboot", "rackboot", "rackboot", &mut script)?;
        if self.shell == Shell::Zsh {
            // zsh runs a file in its fpath at the first Tab, which must complete too.
            writeln!(
                script,
                "[[ $funcstack[1] != _rackboot ]] || _clap_dynamic_completer_rackboot"
            )?;
        }
        Ok(io::stdout().write_all(&script)?)
    }
}

/// If a shell's script is calling, this answers it and ends the process.
pub fn answer_shell(whole: fn() -> Command) {
    CompleteEnv::with_factory(|| with_names(whole(), "")).var(VARIABLE).complete();
}

#[derive(Clone, Copy)]
enum Names {
    Machines,
    /// A directory of the catalog.
    Entries(&'static str),
    Contexts,
}

fn with_names(command: Command, parent: &str) -> Command {
    let name = command.get_name().to_owned();
    // It parses its own words, in ipmitool's way.
    let command = command.args((name == "ipmi").then(|| Arg::new("machine").long("machine")));
    let command = command.mut_args(|arg| match Names::taken_by(&arg, parent, &name) {
        Some(names) => arg.add(ArgValueCompleter::new(move |typed: &OsStr| names.complete(typed))),
        None => arg,
    });
    command.mut_subcommands(|inner| with_names(inner, &name))
}

impl Names {
    fn taken_by(arg: &Arg, parent: &str, command: &str) -> Option<Self> {
        let value = arg.get_value_names().and_then(<[_]>::first).map_or("", |name| name.as_str());
        let is_entry = arg.is_positional() && ["show", "delete"].contains(&command);
        Some(match (arg.get_id().as_str(), value) {
            ("context", _) | (_, "CONTEXT") => Self::Contexts,
            ("names" | "machine", _) | (_, "MAC|NAME" | "ID|NAME" | "MACHINE" | "OLD") => {
                Self::Machines
            }
            (id, _) if id == "group" || (is_entry && parent == "group") => Self::Entries("groups"),
            (id, _) if id == "profile" || (is_entry && parent == "profile") => {
                Self::Entries("profiles")
            }
            _ => return None,
        })
    }

    /// A server that is away offers nothing, and no error lands in the middle of the line.
    fn complete(self, typed: &OsStr) -> Vec<CompletionCandidate> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let found = runtime.ok().and_then(|runtime| {
            let found =
                runtime.block_on(async { tokio::time::timeout(PATIENCE, self.all()).await });
            runtime.shutdown_background();
            found.ok()?.ok()
        });
        // bash puts a name on the command line as it is.
        let is_inert = |name: &String| {
            !name.starts_with('-') && name.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
        };
        let names = found.into_iter().flatten().filter(is_inert);
        let typed = typed.to_string_lossy();
        names.filter(|name| name.starts_with(&*typed)).map(CompletionCandidate::new).collect()
    }

    async fn all(self) -> anyhow::Result<Vec<String>> {
        let connect =
            async { anyhow::Ok(Server::of_flags(typed_flags())?.connect_or_open().await?.0) };
        Ok(match self {
            Self::Contexts => Contexts::of_user()?.names()?,
            Self::Machines => {
                let every = Targets { names: vec!["*".into()], ..Targets::default() };
                connect.await?.fleet().find_machines(every).await?.into_inner().names
            }
            Self::Entries(kind) => {
                let request = ListEntriesRequest { kinds: vec![kind.into()] };
                let listed = connect.await?.catalog().list_entries(request).await?.into_inner();
                listed.entries.into_iter().map(|entry| entry.name).collect()
            }
        })
    }
}

/// The flags of the unfinished line that say which server it is for.
fn typed_flags() -> Vec<String> {
    let words = Vec::from_iter(env::args_os().flat_map(OsString::into_string));
    let (known, mut flags) = (Server::flags(), Vec::new());
    for flag in known.get_arguments().flat_map(Arg::get_long).map(|long| format!("--{long}")) {
        let Some(at) = words.iter().rposition(|word| word.split('=').next() == Some(&flag)) else {
            continue;
        };
        // bash makes words of their own of "=" and ":".
        let mut rest = words[at + 1..].iter().map(String::as_str).skip_while(|word| *word == "=");
        let joined = words[at].split_once('=').map(|(_, value)| value);
        let mut value = joined.or_else(|| rest.next()).unwrap_or_default().to_owned();
        if rest.next() == Some(":") {
            value = format!("{value}:{}", rest.next().unwrap_or_default());
        }
        flags.push(format!("{flag}={value}"));
    }
    flags
}
