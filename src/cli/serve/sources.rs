//! Gathers the flags from a config file, the environment and a command line in Go's syntax.

use std::{collections::BTreeMap, env, error::Error, ffi::OsString};

use anyhow::{anyhow, bail};
use clap::{Arg, ArgAction, Command, CommandFactory, Parser, error::ContextKind};

use crate::{
    document::{Entry, Problem, Value},
    server::{ConfigFile, Flags, MATCHBOX_TLS},
};

/// The name that the binary was run under, which chooses the defaults.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Persona {
    Rackboot,
    Matchbox,
}

/// The flags that matchbox reads from its variables, with its defaults where they are not ours.
/// `version` is left out, because images set `MATCHBOX_VERSION` to a release's name.
const MATCHBOX: [(&str, Option<&str>); 13] = [
    ("address", None),
    ("rpc-address", None),
    ("data-path", Some("/var/lib/matchbox")),
    ("assets-path", Some("/var/lib/matchbox/assets")),
    ("log-level", None),
    ("cert-file", Some(MATCHBOX_TLS[0])),
    ("key-file", Some(MATCHBOX_TLS[1])),
    ("ca-file", Some(MATCHBOX_TLS[2])),
    ("key-ring-path", None),
    ("web-ssl", None),
    ("web-cert-file", None),
    ("web-key-file", None),
    ("help", None),
];

/// A command line that cannot be read at all. Go exits with 2 for it, and with 1 for a bad value.
#[derive(Debug, thiserror::Error)]
#[error("{0}; see --help")]
pub struct Usage(String);

/// Each flag's values, and where they came from.
type Layer = BTreeMap<String, (Vec<String>, String)>;

pub struct Gathered {
    pub flags: Flags,
    pub config: Option<ConfigFile>,
    /// What followed the first word that is not a flag.
    pub ignored: Vec<String>,
}

pub fn gather(persona: Persona, args: &[OsString]) -> anyhow::Result<Gathered> {
    let command = Flags::command();
    let not_text = |arg: &OsString| Usage(format!("{arg:?} is not UTF-8"));
    let args: Vec<_> = args
        .iter()
        .map(|arg| arg.to_str().ok_or_else(|| not_text(arg)))
        .collect::<Result<_, _>>()?;
    let (typed, ignored) = command_line(&command, &args)?;
    let mut given = variables(&command);
    given.extend(typed);
    let config = given
        .get("config")
        .and_then(|(paths, _)| paths.last())
        .map(|path| ConfigFile::read(path))
        .transpose()?;

    let defaults = MATCHBOX.iter().filter(|_| persona == Persona::Matchbox);
    let mut all: Layer = defaults
        .filter_map(|(name, value)| {
            Some((name.to_string(), (vec![(*value)?.into()], format!("--{name}"))))
        })
        .collect();
    all.extend(
        config.as_ref().map(|config| from_file(config, &command)).transpose()?.unwrap_or_default(),
    );
    all.extend(given);
    Ok(Gathered { flags: parse(&command, &all)?, config, ignored })
}

fn find<'a>(command: &'a Command, name: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|arg| arg.get_long() == Some(name))
}

fn is_switch(arg: &Arg) -> bool {
    matches!(arg.get_action(), ArgAction::SetTrue)
}

fn repeats(arg: &Arg) -> bool {
    matches!(arg.get_action(), ArgAction::Append)
}

fn command_line(command: &Command, args: &[&str]) -> Result<(Layer, Vec<String>), Usage> {
    let (mut layer, mut args) = (Layer::new(), args.iter().copied().peekable());
    while let Some(word) =
        args.next_if(|word| word.len() > 1 && word.starts_with('-')).filter(|word| *word != "--")
    {
        let flag = word.strip_prefix("--").unwrap_or(&word[1..]);
        let (name, value) =
            flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
        let name = if name == "h" { "help" } else { name };
        let arg = find(command, name).ok_or_else(|| Usage(format!("there is no flag -{name}")))?;
        let value = match value {
            Some(value) if is_switch(arg) && boolean(value).is_none() => {
                return Err(Usage(format!("-{name} takes true or false, and not {value:?}")));
            }
            Some(value) => value,
            None if is_switch(arg) => "true",
            None => args.next().ok_or_else(|| Usage(format!("-{name} needs a value")))?,
        };
        layer
            .entry(name.into())
            .or_insert_with(|| (Vec::new(), format!("--{name}")))
            .0
            .push(value.into());
    }
    Ok((layer, args.map(String::from).collect()))
}

/// An empty variable counts as unset. One for a flag that repeats holds a list with commas.
fn variables(command: &Command) -> Layer {
    let lookup = |arg: &Arg| {
        let name = arg.get_long().filter(|name| *name != "version")?;
        let prefixes = ["RACKBOOT"]
            .into_iter()
            .chain(MATCHBOX.iter().any(|(known, _)| *known == name).then_some("MATCHBOX"));
        let mut variables =
            prefixes.map(|prefix| format!("{prefix}_{}", name.to_uppercase().replace('-', "_")));
        let (text, variable) = variables
            .find_map(|it| Some((env::var(&it).ok().filter(|text| !text.is_empty())?, it)))?;
        let values = if repeats(arg) {
            text.split(',').map(|item| item.trim().into()).collect()
        } else {
            vec![text]
        };
        Some((name.to_owned(), (values, variable)))
    };
    command.get_arguments().filter_map(lookup).collect()
}

fn boolean(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

fn parse(command: &Command, layer: &Layer) -> anyhow::Result<Flags> {
    let mut words = Vec::new();
    for (arg, (name, (values, source))) in
        layer.iter().filter_map(|entry| Some((find(command, entry.0)?, entry)))
    {
        let last_wins = if repeats(arg) { 0 } else { values.len().saturating_sub(1) };
        for value in &values[last_wins..] {
            match is_switch(arg).then(|| boolean(value)) {
                None => words.push(format!("--{name}={value}")),
                Some(Some(on)) => words.extend(on.then(|| format!("--{name}"))),
                Some(None) => bail!("{source}: {value:?} is not true or false"),
            }
        }
    }
    Flags::try_parse_from(words).map_err(|error| {
        let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
        let flag = context(ContextKind::InvalidArg);
        let Some((_, source)) =
            flag.trim_start_matches('-').split(' ').next().and_then(|name| layer.get(name))
        else {
            let text = error.to_string();
            return anyhow!(
                "{}",
                text.split("\n\n")
                    .next()
                    .unwrap_or_default()
                    .split_whitespace()
                    .skip(1)
                    .collect::<Vec<_>>()
                    .join(" ")
            );
        };
        let cause = match (error.source(), context(ContextKind::ValidValue)) {
            (Some(cause), _) => cause.to_string(),
            (None, choices) if !choices.is_empty() => format!("choose from {choices}"),
            (None, _) => error.kind().to_string(),
        };
        anyhow!("{source}: {:?} will not do: {cause}", context(ContextKind::InvalidValue))
    })
}

/// The flags that the config file sets.
fn from_file(config: &ConfigFile, command: &Command) -> anyhow::Result<Layer> {
    let mut layer = Layer::new();
    for Entry { key, line, node } in config.document.root.entries() {
        let name = key.to_ascii_lowercase().replace('_', "-");
        if ConfigFile::SECTIONS.contains(&name.as_str()) || matches!(node.value, Value::Null) {
            continue;
        }
        let refuse = |cause: String| config.complain(Problem::new(*line, cause));
        let arg = find(command, &name)
            .filter(|_| !["config", "help", "version"].contains(&name.as_str()));
        let arg = arg.ok_or_else(|| {
            refuse(format!("{key:?} is not a setting; `rackboot serve --help` lists them"))
        })?;
        let values = match node.value {
            Value::List(_) if repeats(arg) => config.document.read(node),
            _ => config.document.read(node).map(|value| vec![value]),
        };
        let values = values.map_err(|problem| config.complain(problem))?;
        if layer.insert(name, (values, format!("{}, line {line}", config.path))).is_some() {
            return Err(refuse(format!("{key:?} is set twice; remove one")));
        }
    }
    Ok(layer)
}
