//! Go's `printf`. This part pairs verbs with arguments, and gotmpl formats each plain value.

use std::{iter::Peekable, str::Chars, sync::LazyLock};

use gotmpl::Value as Plain;

use super::{
    Val,
    value::{shortest, sorted},
};
use crate::render::expansion::{MAX_OUTPUT, TOO_LONG};

const MAX_WIDTH: usize = 10_000;

static FORMATTER: LazyLock<gotmpl::Result<gotmpl::Template>> =
    LazyLock::new(|| gotmpl::Template::new("").parse("{{printf (index . 0) (index . 1)}}"));

#[derive(Clone, Default)]
struct Directive {
    flags: String,
    width: Option<usize>,
    precision: Option<usize>,
    verb: char,
}

struct Arguments<'a> {
    all: &'a [Val<'a>],
    next: usize,
    /// With `%[2]s` in the format, arguments may go unused.
    indexed: bool,
}

pub fn printf(format: &str, args: &[Val]) -> Result<String, String> {
    let mut args = Arguments { all: args, next: 0, indexed: false };
    let mut out = String::new();
    let mut chars = format.chars().peekable();
    while let Some(c) = chars.next() {
        if c != '%' {
            out.push(c);
            continue;
        }
        let mut directive = Directive::default();
        while let Some(flag) = chars.next_if(|c| "+-# 0".contains(*c)) {
            directive.flags.push(flag);
        }
        if let Some(width) = args.size(&mut chars)? {
            directive.flags.extend((width < 0).then_some('-'));
            directive.width = Some(width.unsigned_abs() as usize);
        }
        if chars.next_if_eq(&'.').is_some() {
            directive.precision = usize::try_from(args.size(&mut chars)?.unwrap_or(0)).ok();
        }
        args.seek(&mut chars)?;
        match chars.next() {
            None => out += "%!(NOVERB)",
            Some('%') => out.push('%'),
            Some(verb) => match args.take() {
                Some(value) => Directive { verb, ..directive }.write(value, true, &mut out)?,
                None => out += &format!("%!{verb}(MISSING)"),
            },
        }
    }
    if !args.indexed && args.next < args.all.len() {
        let extra: Vec<_> =
            args.all[args.next..].iter().map(|it| typed(it, &it.to_string())).collect();
        out += &format!("%!(EXTRA {})", extra.join(", "));
    }
    Ok(out)
}

impl<'a> Arguments<'a> {
    fn take(&mut self) -> Option<&'a Val<'a>> {
        let value = self.all.get(self.next)?;
        self.next += 1;
        Some(value)
    }

    /// Follows a `[2]`.
    fn seek(&mut self, chars: &mut Peekable<Chars>) -> Result<(), String> {
        if chars.next_if_eq(&'[').is_some() {
            let place = digits(chars).filter(|place| (1..=self.all.len()).contains(place));
            let place = place.filter(|_| chars.next() == Some(']'));
            self.next =
                place.ok_or("the format of printf names an argument that is not there")? - 1;
            self.indexed = true;
        }
        Ok(())
    }

    /// A width or a precision: digits, or a `*` that takes an argument.
    fn size(&mut self, chars: &mut Peekable<Chars>) -> Result<Option<i64>, String> {
        self.seek(chars)?;
        let size = match chars.next_if_eq(&'*').map(|_| self.take()) {
            Some(Some(Val::Int(size))) => Some(*size),
            Some(_) => return Err("a * in the format of printf needs an integer".into()),
            None => digits(chars).map(|size| i64::try_from(size).unwrap_or(i64::MAX)),
        };
        if size.is_some_and(|size| size.unsigned_abs() > MAX_WIDTH as u64) {
            return Err(format!("printf takes widths up to {MAX_WIDTH}; use a smaller one"));
        }
        Ok(size)
    }
}

fn digits(chars: &mut Peekable<Chars>) -> Option<usize> {
    let mut number = None;
    while let Some(digit) = chars.next_if(char::is_ascii_digit).and_then(|c| c.to_digit(10)) {
        number = Some(number.unwrap_or(0_usize).saturating_mul(10).saturating_add(digit as usize));
    }
    number
}

impl Directive {
    fn write(&self, value: &Val, top: bool, out: &mut String) -> Result<(), String> {
        let source_form = self.verb == 'v' && self.flags.contains('#');
        let text = match (value, self.verb) {
            (_, 'T') => self.pad(type_name(value)),
            (Val::List(_) | Val::Map(_), _) => return self.write_items(value, source_form, out),
            (Val::Nil, _) if !top && source_form => "interface {}(nil)".to_owned(),
            (Val::Nil, _) if !top => "<nil>".to_owned(),
            (Val::Nil, 'v') | (Val::Bool(_), 'v' | 't') => self.pad(&value.to_string()),
            (Val::Int(n), 'v') => self.plain('d', Plain::Int(*n))?,
            (Val::Int(n), 'b' | 'c' | 'd' | 'o' | 'q' | 'x' | 'X' | 'U') => {
                self.plain(self.verb, Plain::Int(*n))?
            }
            (Val::Float(n, _), 'v' | 'g') if self.precision.is_none() => {
                let plus = self.verb == 'g' && self.flags.contains('+') && n.is_sign_positive();
                self.pad(&format!("{}{}", if plus { "+" } else { "" }, shortest(*n)))
            }
            (Val::Float(n, _), 'v') => self.plain('g', Plain::Float(*n))?,
            (Val::Float(n, _), 'F') => self.plain('f', Plain::Float(*n))?,
            (Val::Float(n, _), 'e' | 'E' | 'f' | 'g' | 'G') => {
                self.plain(self.verb, Plain::Float(*n))?
            }
            (Val::Text(text), 'v' | 's') if !source_form => self
                .pad(&text.chars().take(self.precision.unwrap_or(usize::MAX)).collect::<String>()),
            (Val::Text(text), 'v') => self.plain('q', Plain::String((**text).into()))?,
            (Val::Text(text), 'q' | 'x' | 'X') => {
                self.plain(self.verb, Plain::String((**text).into()))?
            }
            _ => {
                let mut shown = String::new();
                Self { verb: 'v', ..self.clone() }.write(value, top, &mut shown)?;
                format!("%!{}({})", self.verb, typed(value, &shown))
            }
        };
        *out += &text;
        if out.len() > MAX_OUTPUT { Err(TOO_LONG.into()) } else { Ok(()) }
    }

    /// The verb applies to each item of a list or a map.
    fn write_items(&self, value: &Val, source_form: bool, out: &mut String) -> Result<(), String> {
        let (open, items): (_, Vec<_>) = match value {
            Val::Map(map) => ("map[", sorted(map).into_iter().map(|(k, v)| (Some(k), v)).collect()),
            Val::List(items) => ("[", items.iter().map(|item| (None, item)).collect()),
            _ => return Ok(()),
        };
        let marks = [type_name(value), "{", ", ", "}"];
        let [name, open, gap, close] = if source_form { marks } else { ["", open, " ", "]"] };
        out.extend([name, open]);
        for (index, (key, item)) in items.into_iter().enumerate() {
            out.extend((index > 0).then_some(gap));
            if let Some(key) = key {
                self.write(&Val::Text(key.into()), false, out)?;
                out.push(':');
            }
            self.write(&item.into(), false, out)?;
        }
        *out += close;
        Ok(())
    }

    fn pad(&self, text: &str) -> String {
        let gap = self.width.unwrap_or(0).saturating_sub(text.chars().count());
        if self.flags.contains('-') {
            format!("{text}{:gap$}", "")
        } else if self.flags.contains('0') {
            let signed = text.starts_with(['-', '+']) && text.parse::<f64>().is_ok();
            let (sign, rest) = text.split_at(usize::from(signed));
            format!("{sign}{:0>gap$}{rest}", "")
        } else {
            format!("{:gap$}{text}", "")
        }
    }

    fn plain(&self, verb: char, value: Plain) -> Result<String, String> {
        // With `v`, these two flags choose a form, and mean nothing to the verb that stands in.
        let flags = self.flags.replace(|c| self.verb == 'v' && "+#".contains(c), "");
        let width = self.width.map(|width| width.to_string()).unwrap_or_default();
        let precision = self.precision.map(|digits| format!(".{digits}")).unwrap_or_default();
        let format = Plain::String(format!("%{flags}{width}{precision}{verb}").into());
        let data = Plain::List([format, value].into());
        let text = FORMATTER.as_ref().ok().and_then(|it| it.execute_to_string(&data).ok());
        text.ok_or_else(|| format!("printf cannot format this value with %{verb}; use %v"))
    }
}

fn typed(value: &Val, shown: &str) -> String {
    if let Val::Nil = value { "<nil>".to_owned() } else { format!("{}={shown}", type_name(value)) }
}

fn type_name(value: &Val) -> &'static str {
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
