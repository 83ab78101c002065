//! `man-pages`, which are made from the definitions of the commands.

#[cfg(test)]
mod reference_tests;

use std::{fs, path::PathBuf};

use anyhow::Context;
use clap::Command;

use super::serve;
use crate::ipmitool;

#[derive(clap::Args)]
#[command(after_help = "Example:
  rackboot man-pages /usr/local/share/man/man1")]
pub struct ManPages {
    /// Where to write the pages; created if missing
    dir: PathBuf,
}

/// Every command. `serve` and `ipmi` read their own arguments, and take none of the shared flags.
pub fn commands(whole: Command) -> Command {
    let shared = Vec::from_iter(whole.get_arguments().cloned());
    let whole = whole.mut_args(|flag| flag.global(false)).disable_help_subcommand(true);
    whole.mut_subcommands(|command| match command.get_name() {
        "serve" => serve::command().name("serve").no_binary_name(false),
        "ipmi" => command.after_help(ipmitool::HELP),
        _ => command.args(&shared),
    })
}

impl ManPages {
    pub fn run(self, whole: Command) -> anyhow::Result<()> {
        fs::create_dir_all(&self.dir)
            .and_then(|()| clap_mangen::generate_to(commands(whole), &self.dir))
            .with_context(|| format!("cannot write in {}", self.dir.display()))
    }
}
