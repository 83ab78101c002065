//! `docs/commands.md`, from the definitions of the commands.

use clap::{Arg, Command, CommandFactory};

use crate::{
    cli::Cli,
    reference::{assert_current, cell},
};

const PREAMBLE: &str = "# Commands

`--help` and the man pages add examples. `rackboot ipmi` has [ipmitool's flags](ipmitool.md).
The others but `serve` share these:
";

fn row(arg: &Arg) -> String {
    let takes_value = arg.get_action().takes_values();
    let value = arg.get_value_names().filter(|_| takes_value).map(|it| it[0].to_string());
    let words = arg.get_short().map(|it| format!("-{it},")).into_iter();
    let words =
        Vec::from_iter(words.chain(arg.get_long().map(|it| format!("--{it}"))).chain(value));
    let mut notes = Vec::from_iter(arg.get_help().map(ToString::to_string));
    let mut note = |label: &str, values: Vec<String>| {
        if takes_value && !values.is_empty() {
            notes.push(format!("[{label}: {}]", values.join(", ")));
        }
    };
    note("one of", arg.get_possible_values().iter().map(|it| it.get_name().into()).collect());
    note("default", arg.get_default_values().iter().map(|it| it.display().to_string()).collect());
    note("variable", arg.get_env().iter().map(|it| it.display().to_string()).collect());
    format!("| `{}` | {} |\n", cell(&words.join(" ")), cell(&notes.join(" ")))
}

fn table<'a>(args: impl Iterator<Item = &'a Arg>) -> String {
    match String::from_iter(
        args.filter(|it| it.get_help().is_some() || !it.is_positional()).map(row),
    ) {
        rows if rows.is_empty() => rows,
        rows => format!("\n| Argument | Meaning |\n|---|---|\n{rows}"),
    }
}

/// `shared` are the flags that a table above has given.
fn describe(page: &mut String, path: &str, command: &Command, shared: &[&Arg]) {
    let name = format!("{path}{}", command.get_name());
    let about = command.get_long_about().or(command.get_about()).unwrap().to_string();
    let is_own =
        |arg: &&Arg| name == "serve" || shared.iter().all(|it| it.get_id() != arg.get_id());
    let level = if path.is_empty() { "##" } else { "###" };
    let values = command.get_positionals().filter_map(Arg::get_value_names);
    let values = String::from_iter(values.map(|it| format!(" {}", it[0])));
    *page += &format!("\n{level} {name}{values}\n\n{}.\n", cell(about.trim_end_matches('.')));
    *page += &table(command.get_arguments().filter(is_own));
    for inner in command.get_subcommands() {
        describe(page, &format!("{name} "), inner, shared);
    }
}

#[test]
fn the_manual_has_every_flag() {
    let whole = super::commands(Cli::command());
    let shared = Vec::from_iter(whole.get_arguments());
    let mut page = PREAMBLE.to_owned() + &table(shared.iter().copied());
    whole.get_subcommands().for_each(|command| describe(&mut page, "", command, &shared));
    assert_current("commands.md", &page);
}
