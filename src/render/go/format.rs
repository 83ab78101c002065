//! One verb of Go's `fmt`, applied to one value.

use super::{
    Val,
    float::{general, scientific},
    value::sorted,
};
use crate::render::{
    expansion::{MAX_OUTPUT, TOO_LONG},
    labels::marks,
    number::Whole,
};

#[derive(Clone, Copy, Default)]
pub struct Directive {
    pub plus: bool,
    pub minus: bool,
    pub sharp: bool,
    pub space: bool,
    pub zero: bool,
    /// `%#v`, which writes a value as Go source would.
    pub source: bool,
    pub width: usize,
    pub precision: Option<usize>,
}

impl Directive {
    pub fn write(&self, verb: char, value: &Val, out: &mut String) -> Result<(), String> {
        let text = match (value, verb) {
            (Val::Nil, 'v' | 'T') => self.pad("<nil>"),
            (Val::Nil, _) => format!("%!{verb}(<nil>)"),
            (_, 'T') => self.pad(self.cut(type_name(value))),
            (Val::List(_) | Val::Map(_), _) => return self.write_items(verb, value, out),
            (Val::Bool(flag), 'v' | 't') => self.pad(&flag.to_string()),
            (Val::Int(n), 'v' | 'd' | 'b' | 'o' | 'O' | 'x' | 'X') => {
                self.integer(verb, &(*n).into())?
            }
            (Val::Int(n), 'c' | 'q' | 'U') => self.character(verb, *n),
            (Val::Float(..), 'd' | 'b' | 'o' | 'O' | 'x' | 'X')
                if let Some(whole) = value.whole() =>
            {
                self.integer(verb, &whole)?
            }
            (Val::Float(..), 's') if let Some(whole) = value.whole() => {
                self.pad(&whole.to_string())
            }
            (Val::Float(n, _), 'v' | 'e' | 'E' | 'f' | 'F' | 'g' | 'G') => {
                self.float(verb, *n, value.whole())
            }
            (Val::Float(..), 'b' | 'x' | 'X') => {
                return Err(format!("printf cannot write a fraction with %{verb}; use %v or %.0f"));
            }
            (Val::Text(text), 'v' | 's') if !self.source => self.pad(self.cut(text)),
            (Val::Text(text), 'v' | 'q') => self.pad(&self.quote(self.cut(text), '"')),
            (Val::Text(text), 'x' | 'X') => self.hex(verb, &marks::restore(text)),
            _ => {
                *out += &format!("%!{verb}({}=", type_name(value));
                self.write('v', value, out)?;
                ")".to_owned()
            }
        };
        *out += &text;
        if out.len() > MAX_OUTPUT { Err(TOO_LONG.into()) } else { Ok(()) }
    }

    /// The verb applies to each item of a list or a map.
    fn write_items(&self, verb: char, value: &Val, out: &mut String) -> Result<(), String> {
        let (open, items): (_, Vec<_>) = match value {
            Val::Map(map) => ("map[", sorted(map).into_iter().map(|(k, v)| (Some(k), v)).collect()),
            Val::List(items) => ("[", items.iter().map(|item| (None, item)).collect()),
            _ => return Ok(()),
        };
        let [name, open, gap, nil, close] = match self.source {
            true => [type_name(value), "{", ", ", "interface {}(nil)", "}"],
            false => ["", open, " ", "<nil>", "]"],
        };
        out.extend([name, open]);
        for (index, (key, item)) in items.into_iter().enumerate() {
            out.extend((index > 0).then_some(gap));
            if let Some(key) = key {
                self.write(verb, &Val::Text(key.into()), out)?;
                out.push(':');
            }
            match Val::from(item) {
                Val::Nil => *out += nil,
                item => self.write(verb, &item, out)?,
            }
        }
        *out += close;
        Ok(())
    }

    fn cut<'a>(&self, text: &'a str) -> &'a str {
        let end = self.precision.and_then(|most| text.char_indices().nth(most));
        end.map_or(text, |(at, _)| &text[..at])
    }

    fn pad(&self, text: &str) -> String {
        let width = self.width;
        match (self.minus, self.zero) {
            (true, _) => format!("{text:<width$}"),
            (_, true) => format!("{text:0>width$}"),
            _ => format!("{text:>width$}"),
        }
    }

    fn pad_with_spaces(&self, text: &str) -> String {
        Self { zero: false, ..*self }.pad(text)
    }

    /// The sign of a number, and the width that zeros fill after it.
    fn sign(&self, negative: bool) -> (&'static str, usize) {
        let signs = [(negative, "-"), (self.plus, "+"), (self.space, " ")];
        let sign = signs.iter().find(|(wanted, _)| *wanted).map_or("", |(_, sign)| sign);
        let filled = if self.zero && !self.minus { self.width } else { 0 };
        (sign, filled.saturating_sub(sign.len()))
    }

    fn integer(&self, verb: char, whole: &Whole) -> Result<String, String> {
        if whole.digits == "0" && self.precision == Some(0) {
            return Ok(self.pad_with_spaces(""));
        }
        let (sign, filled) = self.sign(whole.negative);
        let least = self.precision.unwrap_or(filled);
        let size = || {
            let too_large = |_| format!("printf writes up to 128 bits with %{verb}; use %d");
            whole.digits.parse::<u128>().map_err(too_large)
        };
        let (base, digits) = match verb {
            'b' => ("0b", format!("{:0least$b}", size()?)),
            'o' | 'O' => ("0", format!("{:0least$o}", size()?)),
            'x' => ("0x", format!("{:0least$x}", size()?)),
            'X' => ("0X", format!("{:0least$X}", size()?)),
            _ => ("", format!("{:0>least$}", whole.digits)),
        };
        let base = if self.sharp && !(base == "0" && digits.starts_with('0')) { base } else { "" };
        let octal = if verb == 'O' { "0o" } else { "" };
        Ok(self.pad_with_spaces(&[sign, octal, base, &digits].concat()))
    }

    fn character(&self, verb: char, n: i64) -> String {
        let known = u32::try_from(n).ok().and_then(char::from_u32);
        let c = known.unwrap_or(char::REPLACEMENT_CHARACTER).to_string();
        match verb {
            'c' => self.pad(&c),
            'q' => self.pad(&self.quote(&c, '\'')),
            _ => {
                let least = self.precision.unwrap_or(0).max(4);
                let shown = self.sharp && known.is_some_and(is_printable);
                let c = if shown { format!(" '{c}'") } else { String::new() };
                self.pad_with_spaces(&format!("U+{n:0least$X}{c}"))
            }
        }
    }

    fn float(&self, verb: char, n: f64, whole: Option<Whole>) -> String {
        let size = n.abs();
        let mut text = match verb {
            'v' if let (Some(whole), None) = (&whole, self.precision) => whole.digits.clone(),
            'f' | 'F' if let Some(whole) = &whole => {
                let zero = format!("{:.*}", self.precision.unwrap_or(6), 0.0);
                format!("{}{}", whole.digits, &zero[1..])
            }
            'f' | 'F' => format!("{size:.*}", self.precision.unwrap_or(6)),
            'e' | 'E' => scientific(&format!("{size:.*e}", self.precision.unwrap_or(6))),
            _ => general(size, self.precision),
        };
        if self.sharp {
            // The point stays, and so do the zeros that %g drops.
            let tail = text.split_off(text.find('e').unwrap_or(text.len()));
            let significant = text.replace('.', "").trim_start_matches('0').len().max(1);
            let wanted = if "vgG".contains(verb) { self.precision.unwrap_or(6) } else { 0 };
            let point = if text.contains('.') { "" } else { "." };
            text += &[point, &"0".repeat(wanted.saturating_sub(significant)), &tail].concat();
        }
        if verb.is_ascii_uppercase() {
            text = text.replace('e', "E");
        }
        let (sign, filled) = self.sign(n.is_sign_negative());
        self.pad_with_spaces(&format!("{sign}{text:0>filled$}"))
    }

    fn hex(&self, verb: char, text: &str) -> String {
        let mut digits = String::new();
        for byte in text.bytes().take(self.precision.unwrap_or(usize::MAX)) {
            let first = digits.is_empty();
            digits.extend((self.space && !first).then_some(' '));
            digits.extend((self.sharp && (self.space || first)).then_some("0x"));
            digits += &format!("{byte:02x}");
        }
        self.pad(&if verb == 'X' { digits.to_ascii_uppercase() } else { digits })
    }

    fn quote(&self, text: &str, mark: char) -> String {
        let needs_escape = |c: char| "`\u{feff}".contains(c) || (c.is_ascii_control() && c != '\t');
        if self.sharp && mark == '"' && !text.contains(needs_escape) {
            return format!("`{text}`");
        }
        let mut quoted = String::from(mark);
        for c in text.chars() {
            match u32::from(c) {
                _ if c == mark || c == '\\' => quoted.extend(['\\', c]),
                _ if marks::is_mark(c) => quoted += &marks::escape_for_json(c.into()),
                _ if is_printable(c) && (c.is_ascii() || !self.plus) => quoted.push(c),
                code @ 7..=13 => quoted.extend(['\\', b"abtnvfr"[code as usize - 7].into()]),
                code @ ..0x80 => quoted += &format!("\\x{code:02x}"),
                code @ ..0x1_0000 => quoted += &format!("\\u{code:04x}"),
                code => quoted += &format!("\\U{code:08x}"),
            }
        }
        quoted.push(mark);
        quoted
    }
}

/// Rust escapes what Go does, once a letter in front keeps it from escaping accents too.
fn is_printable(c: char) -> bool {
    matches!(c, ' '..='~') || format!("a{c}").escape_debug().nth(1) == Some(c)
}

pub fn type_name(value: &Val) -> &'static str {
    match value {
        Val::Nil => "<nil>",
        Val::Bool(_) => "bool",
        Val::Int(_) => "int",
        Val::Float(..) => "float64",
        Val::Text(_) => "string",
        Val::List(_) => "[]interface {}",
        Val::Map(_) => "map[string]interface {}",
    }
}
