//! `completions` and `man-pages`, which are made from the definitions of the commands.

#[cfg(test)]
mod reference_tests;

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::Context;
use clap::{Command, CommandFactory};
use clap_complete::Shell;

use super::{Cli, serve};
use crate::ipmitool;

#[derive(clap::Args)]
#[command(after_help = "Example:
  rackboot completions bash > /etc/bash_completion.d/rackboot")]
pub struct Completions {
    /// Whose syntax to use
    shell: Shell,
}

#[derive(clap::Args)]
#[command(after_help = "Example:
  rackboot man-pages /usr/local/share/man/man1")]
pub struct ManPages {
    /// It is made if it is absent
    dir: PathBuf,
}

/// Every command. `serve` and `ipmi` read their own arguments, and take none of the shared flags.
fn commands() -> Command {
    let whole = Cli::command();
    let shared = Vec::from_iter(whole.get_arguments().cloned());
    let whole = whole.mut_args(|flag| flag.global(false)).disable_help_subcommand(true);
    whole.mut_subcommands(|command| match command.get_name() {
        "serve" => serve::command().name("serve").no_binary_name(false),
        "ipmi" => command.after_help(ipmitool::HELP),
        _ => command.args(&shared),
    })
}

impl Completions {
    pub fn run(self) -> anyhow::Result<()> {
        // The generator panics at a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut commands(), "rackboot", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}

impl ManPages {
    pub fn run(self) -> anyhow::Result<()> {
        fs::create_dir_all(&self.dir)
            .and_then(|()| clap_mangen::generate_to(commands(), &self.dir))
            .with_context(|| format!("cannot write in {}", self.dir.display()))
    }
}
