//! The words of a command, taken one at a time.

use super::Failure;
use crate::bmc::ipmi::{Privilege, channels::CURRENT};

pub struct Words<'a> {
    rest: &'a [String],
    /// The keywords so far, for errors. Other words may be passwords.
    path: String,
}

impl<'a> Words<'a> {
    pub fn new(rest: &'a [String]) -> Self {
        Self { rest, path: "rackboot ipmi".into() }
    }

    pub fn peek(&self) -> Option<&'a str> {
        self.rest.first().map(String::as_str)
    }

    pub fn take(&mut self) -> Option<&'a str> {
        self.rest.split_off_first().map(String::as_str)
    }

    /// Takes the next word if it is this one.
    pub fn skip(&mut self, word: &str) -> bool {
        self.peek() == Some(word) && self.take().is_some()
    }

    pub fn rest(&mut self) -> &'a [String] {
        std::mem::take(&mut self.rest)
    }

    pub fn one_or_more(&mut self, what: &str) -> Result<&'a [String], Failure> {
        let all = self.rest;
        self.text(what)?;
        self.rest();
        Ok(all)
    }

    /// A last word.
    pub fn path(mut self) -> Result<&'a str, Failure> {
        let path = self.text("a file")?;
        self.end().map(|()| path)
    }

    /// Text that must fit a field, since cutting it would store something else.
    pub fn text_within(&mut self, what: &str, most: usize) -> Result<&'a str, Failure> {
        let text = Some(self.text(what)?).filter(|text| text.len() <= most);
        text.ok_or_else(|| format!("\"{}\" takes at most {most} bytes", self.path).into())
    }

    pub fn keyword(&mut self, choices: &[&'static str]) -> Result<&'static str, Failure> {
        let word = self.text(&format!("one of: {}", choices.join(", ")))?;
        if word == "help" {
            return Err(Failure::Help);
        }
        let keyword = pick(word, choices, &format!("after \"{}\", the word", self.path))?;
        self.path = format!("{} {keyword}", self.path);
        Ok(keyword)
    }

    /// Like `keyword`, with the first choice as the default.
    pub fn keyword_or_first(&mut self, choices: &[&'static str]) -> Result<&'static str, Failure> {
        if self.rest.is_empty() { Ok(choices[0]) } else { self.keyword(choices) }
    }

    /// The position of a keyword among its choices.
    pub fn choice(&mut self, choices: &[&'static str]) -> Result<u8, Failure> {
        self.keyword(choices).map(|keyword| position(keyword, choices))
    }

    pub fn text(&mut self, what: &str) -> Result<&'a str, Failure> {
        self.take().ok_or_else(|| format!("\"{}\" needs {what}", self.path).into())
    }

    pub fn number<T: TryFrom<u64>>(&mut self, what: &str) -> Result<T, Failure> {
        Ok(number(self.text(what)?, what)?)
    }

    /// A number that must fit a field of a request.
    pub fn within(&mut self, what: &str, low: u8, high: u8) -> Result<u8, Failure> {
        let value = Some(self.number(what)?).filter(|it| (low..=high).contains(it));
        value.ok_or_else(|| format!("{what} must be from {low} to {high}").into())
    }

    pub fn user_id(&mut self) -> Result<u8, Failure> {
        self.within("a user id", 1, 63)
    }

    pub fn channel(&mut self) -> Result<u8, Failure> {
        self.within("a channel", 0, 15)
    }

    /// A last, optional channel. The default is the one that the request arrives on.
    pub fn last_channel(mut self) -> Result<u8, Failure> {
        let channel = if self.rest.is_empty() { CURRENT } else { self.channel()? };
        self.end().map(|()| channel)
    }

    /// Refuses words that would otherwise be dropped in silence.
    pub fn end(self) -> Result<(), Failure> {
        match self.rest {
            [] => Ok(()),
            _ => {
                Err(format!("\"{}\" was given too many words; see rackboot ipmi --help", self.path)
                    .into())
            }
        }
    }
}

/// The choice that `word` spells, or else the only one that it begins, in either case.
pub fn pick(word: &str, choices: &[&'static str], what: &str) -> Result<&'static str, String> {
    let lower = word.to_ascii_lowercase();
    let begun: Vec<_> =
        choices.iter().copied().filter(|it| it.to_ascii_lowercase().starts_with(&lower)).collect();
    match (begun.iter().find(|choice| choice.len() == word.len()), &begun[..]) {
        (Some(choice), _) => Ok(choice),
        (_, [choice]) if !word.is_empty() => Ok(choice),
        (_, [] | [_]) => {
            Err(format!("{what} {word:?} is not supported; use one of: {}", choices.join(", ")))
        }
        _ => Err(format!("{what} {word:?} is ambiguous; use one of: {}", begun.join(", "))),
    }
}

/// Where a word that was picked stands among its choices.
pub fn position(picked: &str, choices: &[&str]) -> u8 {
    choices.iter().take_while(|choice| **choice != picked).count() as u8
}

/// Reads a number as C does: hexadecimal after `0x`, and octal after `0`.
pub fn number<T: TryFrom<u64>>(text: &str, what: &str) -> Result<T, String> {
    let parsed = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => u64::from_str_radix(&text[2..], 16),
        [b'0', _, ..] => u64::from_str_radix(text, 8),
        _ => text.parse(),
    };
    let value = parsed.ok().and_then(|value| T::try_from(value).ok());
    value.ok_or_else(|| format!("{text:?} is not a number that fits {what}"))
}

pub fn privilege(word: &str) -> Result<Privilege, Failure> {
    let names = ["callback", "user", "operator", "administrator", "oem", "no_access"];
    match number(word, "").map(Privilege) {
        Ok(level @ (Privilege(1..=5) | Privilege::NO_ACCESS)) => Ok(level),
        _ => Ok(match pick(word, &names, "the privilege level")? {
            "no_access" => Privilege::NO_ACCESS,
            name => Privilege(1 + position(name, &names)),
        }),
    }
}
