//! `cert issue`, which works on the state directory and so needs no certificate itself.

use std::{
    fs::{self, OpenOptions},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use anyhow::{Context, bail};
use serde_json::json;

use super::{Output, Server, connect::require_directory};
use crate::transport::Authority;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write ca.crt, client.crt and client.key for a gRPC client such as Terraform
    Issue {
        /// Who it is for; the log shows this name beside each change
        name: String,
        /// Where to write the three files
        #[arg(long, short, value_name = "DIR", default_value = ".")]
        out: PathBuf,
        /// How long it is valid
        #[arg(long, default_value_t = 365, value_parser = clap::value_parser!(u32).range(1..))]
        days: u32,
        /// Overwrite files that are there
        #[arg(long)]
        force: bool,
    },
}

impl Command {
    pub fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let Self::Issue { name, out, days, force } = self;
        let state = server.state_path();
        require_directory("--state-path", &state)
            .context("the authority is in a server's state, so start the server first")?;
        let authority = Authority::open(&state)?;
        let identity = authority.issue_client(&name, days)?;
        let paths = ["ca.crt", "client.crt", "client.key"].map(|file| out.join(file));
        if let Some(path) = paths.iter().find(|path| !force && path.exists()) {
            bail!("{} exists; pass another --out, or --force to overwrite it", path.display());
        }
        fs::create_dir_all(&out).with_context(|| format!("cannot create {}", out.display()))?;
        let contents = [
            (&*authority.certificate, 0o644),
            (&identity.certificate, 0o644),
            (identity.key.expose(), 0o600),
        ];
        for (path, (text, mode)) in paths.iter().zip(contents) {
            // A file that is there keeps its old mode, which may be too open for a key.
            let _ = fs::remove_file(path);
            let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path);
            file.and_then(|mut file| file.write_all(text.as_bytes()))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        let [ca, certificate, key] = paths.map(|path| path.display().to_string());
        let files = json!({"ca_file": ca, "cert_file": certificate, "key_file": key});
        output.done(
            &files,
            format_args!("wrote {ca}, {certificate} and {key}, valid for {days} days"),
        )
    }
}
