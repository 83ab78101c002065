//! `group`, `profile` and `template`.

use std::{
    fs,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use serde_json::json;

use super::{Output, Server, output};
use crate::{
    client::v1::{DeleteEntryRequest, Entry, GetEntryRequest, ListEntriesRequest, PutEntryRequest},
    document::Format,
    model::text,
};

const TEMPLATE_KINDS: [&str; 4] = ["ignition", "cloud", "generic", "files"];

#[derive(Clone, Copy, PartialEq)]
pub enum Noun {
    Group,
    Profile,
    Template,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the stored groups, profiles or templates
    List,
    /// Print the named group, profile or template, exactly as it is stored
    Show { name: String },
    /// Create or replace a group, profile or template from a file, atomically
    #[command(after_help = "Examples:
  rackboot group put node1.yaml
  rackboot profile put worker.json --name rack7-worker
  rackboot template put worker.bu --name ignition/worker.bu")]
    Put {
        /// The file to store, or - for standard input
        file: PathBuf,
        /// The name to store it under [default: the file's name without its extension; for a template, its path from the kind's directory, as in ignition/worker.bu]
        #[arg(long)]
        name: Option<String>,
    },
    /// Delete the named group, profile or template
    Delete { name: String },
}

impl Noun {
    fn kinds(self) -> &'static [&'static str] {
        match self {
            Self::Group => &["groups"],
            Self::Profile => &["profiles"],
            Self::Template => &TEMPLATE_KINDS,
        }
    }

    /// The kind, and the name within it.
    fn locate(self, name: &str) -> anyhow::Result<(String, String)> {
        match (self, name.split_once('/')) {
            (Self::Template, Some((kind, name))) if TEMPLATE_KINDS.contains(&kind) => {
                Ok((kind.into(), name.into()))
            }
            (Self::Template, _) => bail!(
                "the template name {name:?} must start with ignition/, cloud/, generic/ or files/"
            ),
            _ => Ok((self.kinds()[0].into(), name.into())),
        }
    }

    fn name_of(self, file: &Path) -> Option<String> {
        if self != Self::Template {
            return Some(file.file_stem()?.to_str().filter(|stem| *stem != "-")?.into());
        }
        let parts: Vec<_> = file.iter().map(|part| part.to_str()).collect::<Option<_>>()?;
        let kind = parts.split_last()?.1.iter().rposition(|part| TEMPLATE_KINDS.contains(part))?;
        Some(parts[kind..].join("/"))
    }

    fn list(self, entries: &[Entry]) -> io::Result<()> {
        let yes = |flag: bool| if flag { "yes" } else { "" }.to_owned();
        let entries_ = entries.iter().cloned();
        match self {
            Self::Group => output::table(
                ["NAME", "PROFILE", "SELECTOR"],
                entries_.map(|it| [it.name, it.profile, output::pairs(&it.selector)]),
            ),
            Self::Profile => output::table(
                ["NAME", "INSTALLS", "TEMPLATES", "KERNEL"],
                entries_.map(|it| [it.name, yes(it.install), it.templates.join(","), it.kernel]),
            ),
            Self::Template => output::table(
                ["NAME", "BYTES"],
                entries_.map(|it| [format!("{}/{}", it.kind, it.name), it.size.to_string()]),
            ),
        }?;
        entries
            .iter()
            .filter(|it| !it.fault.is_empty())
            .for_each(|it| output::note(format_args!("error: {}", it.fault)));
        Ok(())
    }
}

/// Reads a file, or standard input for `-`.
pub fn read_input(file: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = if file == Path::new("-") {
        io::stdin().read_to_end(&mut bytes).map(|_| bytes)
    } else {
        fs::read(file)
    };
    read.with_context(|| format!("cannot read {}", file.display()))
}

pub fn is_yaml(file: &Path, bytes: &[u8]) -> bool {
    match Format::of(&file.to_string_lossy()) {
        Some(format) => format == Format::Yaml,
        None => !text::decode(bytes).is_ok_and(|text| text.trim_start().starts_with('{')),
    }
}

impl Command {
    pub async fn run(self, noun: Noun, server: &Server, output: &Output) -> anyhow::Result<()> {
        let mut catalog = server.connect_or_open().await?.0.catalog();
        match self {
            Self::List => {
                let kinds = noun.kinds().iter().map(ToString::to_string).collect();
                let entries =
                    catalog.list_entries(ListEntriesRequest { kinds }).await?.into_inner().entries;
                output.either(&entries, || noun.list(&entries))
            }
            Self::Show { name } => {
                let (kind, name) = noun.locate(&name)?;
                let it = catalog.get_entry(GetEntryRequest { kind, name }).await?.into_inner();
                let contents = text::decode(&it.contents)
                    .unwrap_or_else(|_| String::from_utf8_lossy(&it.contents));
                output.either(&json!({"path": it.path, "contents": contents}), || {
                    io::stdout().write_all(&it.contents)?;
                    io::stdout().flush()
                })
            }
            Self::Put { file, name } => {
                let name = name.or_else(|| noun.name_of(&file));
                let (kind, name) = noun.locate(&name.with_context(|| {
                    format!("cannot tell a name from {}; pass --name", file.display())
                })?)?;
                let (stored, contents) = (format!("stored {kind}/{name}"), read_input(&file)?);
                let request =
                    PutEntryRequest { kind, name, yaml: is_yaml(&file, &contents), contents };
                let it = catalog.put_entry(request).await?.into_inner();
                output.either(&it, || output::faults(&it.faults).and(output::line(stored)))
            }
            Self::Delete { name } => {
                let (kind, name) = noun.locate(&name)?;
                let path = format!("{kind}/{name}");
                let it =
                    catalog.delete_entry(DeleteEntryRequest { kind, name }).await?.into_inner();
                output.done(
                    &it,
                    if it.existed {
                        format!("deleted {path}")
                    } else {
                        format!("{path} did not exist")
                    },
                )
            }
        }
    }
}
