//! Go's `printf`: pairs the verbs of a format with their arguments.

use std::{iter::Peekable, mem, str::Chars};

use super::{
    Val,
    format::{Directive, type_name},
};

const MAX_WIDTH: usize = 10_000;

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
            *match flag {
                '+' => &mut directive.plus,
                '-' => &mut directive.minus,
                '#' => &mut directive.sharp,
                ' ' => &mut directive.space,
                _ => &mut directive.zero,
            } = true;
        }
        if let Some(width) = args.size(&mut chars)? {
            directive.minus |= width < 0;
            directive.width = width.unsigned_abs() as usize;
        }
        if chars.next_if_eq(&'.').is_some() {
            directive.precision = usize::try_from(args.size(&mut chars)?.unwrap_or(0)).ok();
        }
        args.seek(&mut chars)?;
        // With %v, these two flags choose a form.
        if chars.peek() == Some(&'v') {
            (directive.source, directive.plus) = (mem::take(&mut directive.sharp), false);
        }
        match chars.next() {
            None => out += "%!(NOVERB)",
            Some('%') => out.push('%'),
            Some(verb) => match args.take() {
                Some(value) => directive.write(verb, value, &mut out)?,
                None => out += &format!("%!{verb}(MISSING)"),
            },
        }
    }
    if !args.indexed && args.next < args.all.len() {
        let extra: Vec<_> = args.all[args.next..].iter().map(typed).collect();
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

fn typed(value: &Val) -> String {
    if let Val::Nil = value { value.to_string() } else { format!("{}={value}", type_name(value)) }
}
