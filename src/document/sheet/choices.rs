//! What the operator says of a sheet's columns.

use super::{
    columns::{self, Column, LABEL, SKIP},
    vocabulary,
};

/// In `labels`, every column that is not known to hold passwords.
const ALL: &str = "*";

#[derive(Default)]
pub struct Choices {
    /// The one to read, in a workbook.
    pub worksheet: Option<String>,
    /// Headings, each with the heading to read it as.
    pub columns: Vec<(String, String)>,
    /// Headings whose columns become labels.
    pub labels: Vec<String>,
    pub skipped: Vec<String>,
}

fn is_same(one: &str, other: &str) -> bool {
    columns::label_key(one) == columns::label_key(other)
}

impl Choices {
    pub(super) fn rename(&self, row: &[String]) -> Vec<String> {
        let renamed = |heading: &String| {
            let is_in = |list: &[String]| list.iter().any(|it| it != ALL && is_same(it, heading));
            match self.columns.iter().find(|(from, _)| is_same(from, heading)) {
                _ if is_in(&self.skipped) => format!("{SKIP}{heading}"),
                Some((_, to)) => to.clone(),
                None if is_in(&self.labels) && !heading.starts_with(LABEL) => {
                    format!("{LABEL}{}", columns::label_key(heading))
                }
                None => heading.clone(),
            }
        };
        row.iter().map(renamed).collect()
    }

    /// A misspelt choice would leave its column to be read in some other way.
    pub(super) fn check_used(&self, headings: &[String]) -> Result<(), String> {
        let named =
            self.columns.iter().map(|(from, _)| from).chain(&self.labels).chain(&self.skipped);
        let mut named = named.filter(|name| *name != ALL);
        match named.find(|name| !headings.iter().any(|heading| is_same(heading, name))) {
            Some(name) => {
                Err(format!("no column is headed {name:?}; the headings are {headings:?}"))
            }
            None => Ok(()),
        }
    }

    /// Refuses a column that would become a label, though it may hold passwords. Any machine on the
    /// network can read a label, and no list has every language's word, so only known headings pass.
    pub(super) fn check_label(&self, heading: &str, has_values: bool) -> Result<(), String> {
        let Column::Label(key) = columns::meaning(heading) else { return Ok(()) };
        let is_asked_for = self.labels.iter().any(|it| it == ALL) || !has_values;
        let why = match () {
            () if heading.starts_with(LABEL) => return Ok(()),
            () if vocabulary::looks_secret(&key) => "seems to hold passwords",
            () if is_asked_for || vocabulary::is_harmless(&key) => return Ok(()),
            () => "has a heading that rackboot does not know, and may hold passwords",
        };
        let word = heading.replace('\'', r"'\''");
        Err(format!(
            "the column {heading:?} {why}. It would become a label, which is no secret; pass --label '{word}' to allow that, --skip '{word}' to leave it out, or --column '{word}=BMC Password'"
        ))
    }
}
