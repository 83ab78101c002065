//! Strict JSON, with lines. serde_json judges the text; this only walks what it accepted.

use serde::de::IgnoredAny;

use super::node::{Entry, MAX_DEPTH, MAX_VALUES, Node, Problem, Value};

pub fn parse(text: &str) -> Result<Node, Problem> {
    serde_json::from_str::<IgnoredAny>(text).map_err(|error| invalid(error.line(), &error))?;
    Walker { rest: text, line: 1, values: 0 }.node(0)
}

fn invalid(line: usize, error: &serde_json::Error) -> Problem {
    if error.is_eof() {
        return Problem::new(line, "the JSON ends early; was the file cut short?");
    }
    let message = error.to_string();
    let cause = message.split(" at line ").next().unwrap_or_default();
    Problem::new(line, format!("this is not valid JSON: {cause}"))
}

struct Walker<'a> {
    rest: &'a str,
    line: usize,
    values: usize,
}

impl Walker<'_> {
    /// Moves to the next value or bracket, and consumes it if it is `bracket`.
    fn eat(&mut self, bracket: char) -> bool {
        let next = self.rest.trim_start_matches([' ', '\t', '\r', '\n', ',', ':']);
        self.line += self.rest[..self.rest.len() - next.len()].matches('\n').count();
        self.rest = next.strip_prefix(bracket).unwrap_or(next);
        next.starts_with(bracket)
    }

    fn node(&mut self, depth: usize) -> Result<Node, Problem> {
        let is_map = self.eat('{');
        let line = self.line;
        if depth > MAX_DEPTH {
            return Err(Problem::too_deep(line));
        }
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(Problem::new(line, "the JSON holds over a million values; split it"));
        }
        let value = if is_map {
            let mut entries = Vec::new();
            while !self.eat('}') {
                let (line, key) = (self.line, self.string()?);
                entries.push(Entry { key, line, node: self.node(depth + 1)? });
            }
            Value::Map(entries)
        } else if self.eat('[') {
            let mut items = Vec::new();
            while !self.eat(']') {
                items.push(self.node(depth + 1)?);
            }
            Value::List(items)
        } else if self.rest.starts_with('"') {
            Value::Scalar { text: self.string()?, plain: false }
        } else {
            let end = self.rest.find([',', ']', '}', ' ', '\t', '\r', '\n']);
            let (word, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
            self.rest = rest;
            match word {
                "null" => Value::Null,
                _ => Value::Scalar { text: word.to_owned(), plain: true },
            }
        };
        Ok(Node { line, value })
    }

    fn string(&mut self) -> Result<String, Problem> {
        let mut values = serde_json::Deserializer::from_str(self.rest).into_iter::<String>();
        let text = values.next().transpose().map_err(|error| invalid(self.line, &error))?;
        self.rest = &self.rest[values.byte_offset()..];
        text.ok_or_else(|| Problem::new(self.line, "the JSON ends early"))
    }
}
