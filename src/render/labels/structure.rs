//! Where a label may stand in YAML or JSON.

use super::{marks, text};
use crate::render::{
    error::Problem,
    tree::{Data, Node, read},
};

/// Their values are split into items, or joined into a command line.
const SPLIT_OR_JOINED: [&str; 6] =
    ["groups", "kernel_arguments", "kernelArguments", "etcd", "flannel", "docker"];

/// The first document, and the line of a second.
pub fn parse(text: &str) -> Result<(Node, Option<usize>), Problem> {
    read::json(text).map(|root| (root, None)).or_else(|_| read::yaml(text))
}

/// Marks mean nothing to YAML, so `marked` is the document that the template's author meant.
pub fn check(marked: &Node, real: &str) -> Result<(), Problem> {
    let difference = match parse(real) {
        Ok((real, None)) => first_difference(&real, marked),
        Ok(_) => Some(0),
        Err(problem) => Some(problem.line),
    };
    match difference {
        None => check_values(marked, false),
        Some(line) => Err(Problem::new(
            line,
            "a label of the request changes the structure of the config; pass it through quote",
        )),
    }
}

/// A label that is a whole value is data. One within a longer value may be within a script.
fn check_values(node: &Node, is_code: bool) -> Result<(), Problem> {
    let check = |value: &str, is_code: bool| match !is_code && text::is_one_word(value) {
        true => Ok(()),
        false => text::check(value).map_err(|problem| problem.at(node.line)),
    };
    match &node.data {
        Data::Map(entries) => entries.iter().try_for_each(|(key, value)| {
            check(key, is_code)?;
            check_values(value, is_code || holds_code(key))
        }),
        Data::List(items) => items.iter().try_for_each(|item| match &item.data {
            Data::List(words) if is_code => check_arguments(words),
            _ => check_values(item, is_code),
        }),
        _ => check(node.text(), is_code),
    }
}

fn holds_code(key: &str) -> bool {
    ["cmd", "command", "commands"].iter().any(|end| key.ends_with(end))
        || SPLIT_OR_JOINED.contains(&key)
}

/// A command that is a list meets no shell, unless it starts one with `-c`.
fn check_arguments(words: &[Node]) -> Result<(), Problem> {
    let mut is_code = true;
    for word in words {
        check_values(word, is_code)?;
        is_code = word.text().starts_with('-') && word.text().ends_with('c');
    }
    Ok(())
}

/// The line at which two documents part, other than by their punctuation.
fn first_difference(real: &Node, marked: &Node) -> Option<usize> {
    fn gist(text: &str) -> impl Iterator<Item = char> {
        text.chars().filter(|c| !c.is_ascii_punctuation() && *c != ' ' && !marks::is_mark(*c))
    }
    let here = Some(real.line);
    match (&real.data, &marked.data) {
        (Data::List(ours), Data::List(theirs)) if ours.len() == theirs.len() => {
            ours.iter().zip(theirs).find_map(|(ours, theirs)| first_difference(ours, theirs))
        }
        (Data::Map(ours), Data::Map(theirs)) => {
            let mut pairs = ours.iter().zip(theirs);
            let within = pairs.find_map(|((key, ours), (other, theirs))| {
                if gist(key).eq(gist(other)) {
                    first_difference(ours, theirs)
                } else {
                    Some(ours.line)
                }
            });
            within.or(here.filter(|_| ours.len() != theirs.len()))
        }
        (Data::List(_) | Data::Map(_), _) | (_, Data::List(_) | Data::Map(_)) => here,
        _ => here.filter(|_| !gist(real.text()).eq(gist(marked.text()))),
    }
}
