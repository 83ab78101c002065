//! Go's built-in functions. No message quotes a value, which may be a token.

use std::{cmp::Ordering, ptr};

use serde_json::{Map, Value};

use super::{Val, printf::printf};
use crate::render::{helpers, labels::marks};

const BUILT_IN: [&str; 20] = [
    "and", "call", "eq", "ge", "gt", "html", "include", "index", "js", "le", "len", "lt", "ne",
    "not", "or", "print", "printf", "println", "slice", "urlquery",
];

pub fn exists(name: &str) -> bool {
    BUILT_IN.contains(&name) || helpers::NAMES.contains(&name)
}

pub fn call<'a>(
    name: &str,
    args: Vec<Val<'a>>,
    variables: &Map<String, Value>,
) -> Result<Val<'a>, String> {
    Ok(match (name, args.as_slice()) {
        // The caller stops at the first operand that decides.
        ("and" | "or", [.., last]) => last.clone(),
        ("default", [fallback, value]) => if value.is_true() { value } else { fallback }.clone(),
        ("not", [value]) => Val::Bool(!value.is_true()),
        ("eq", [left, others @ ..]) if !others.is_empty() => {
            let mut verdicts = others.iter().map(|right| equal(left, right));
            Val::Bool(verdicts.find(|verdict| *verdict != Ok(false)).unwrap_or(Ok(false))?)
        }
        ("ne", [left, right]) => Val::Bool(!equal(left, right)?),
        ("lt", [left, right]) => Val::Bool(order(left, right)?.is_lt()),
        ("le", [left, right]) => Val::Bool(order(left, right)?.is_le()),
        ("gt", [left, right]) => Val::Bool(order(left, right)?.is_gt()),
        ("ge", [left, right]) => Val::Bool(order(left, right)?.is_ge()),
        ("len", [Val::Text(text)]) => Val::Int(marks::restore(text).len() as i64),
        ("len", [Val::List(items)]) => Val::Int(items.len() as i64),
        ("len", [Val::Map(map)]) => Val::Int(map.len() as i64),
        ("index", [base, keys @ ..]) if !matches!(base, Val::Nil) => {
            keys.iter().try_fold(base.clone(), |value, key| index(&value, key, variables))?
        }
        ("slice", [base, bounds @ ..]) => slice(base, bounds)?,
        ("print", _) => print(&args).into(),
        ("println", _) => {
            (args.iter().map(Val::to_string).collect::<Vec<_>>().join(" ") + "\n").into()
        }
        ("printf", [Val::Text(format), rest @ ..]) => printf(format, rest)?.into(),
        ("html", _) => marks::escape(&printable(args), gotmpl::html_escape).into(),
        ("js", _) => marks::escape(&printable(args), gotmpl::js_escape).into(),
        ("urlquery", _) => {
            let text = printable(args);
            let encoded = gotmpl::url_encode(&marks::restore(&text));
            if marks::any_in(&text) { marks::in_url(&encoded) } else { encoded }.into()
        }
        _ if helpers::NAMES.contains(&name) => {
            let values: Vec<Value> = args.iter().map(Val::to_json).collect();
            match helpers::call(name, &values.iter().collect::<Vec<_>>())? {
                Value::String(text) => text.into(),
                Value::Bool(answer) => Val::Bool(answer),
                other => other.to_string().into(),
            }
        }
        (_, []) => return Err(format!("{name} was given no arguments; add them")),
        _ => {
            let kinds = args.iter().map(Val::kind).collect::<Vec<_>>().join(" and ");
            return Err(format!("{name} cannot take {kinds}; correct its arguments"));
        }
    })
}

fn equal(left: &Val, right: &Val) -> Result<bool, String> {
    match (left, right) {
        (Val::Nil, other) | (other, Val::Nil) => Ok(matches!(other, Val::Nil)),
        (Val::Bool(left), Val::Bool(right)) => Ok(left == right),
        _ => order(left, right).map(Ordering::is_eq),
    }
}

fn order(left: &Val, right: &Val) -> Result<Ordering, String> {
    let float = |value: &Val| match *value {
        Val::Int(n) => Some(n as f64),
        Val::Float(n, _) => Some(n),
        _ => None,
    };
    // A float in the template is already rounded, so the other side has to be too.
    let exact = |value: &Val| value.whole().filter(|_| !matches!(value, Val::Float(_, None)));
    match (left, right) {
        (Val::Int(left), Val::Int(right)) => Ok(left.cmp(right)),
        (Val::Text(left), Val::Text(right)) => Ok(marks::restore(left).cmp(&marks::restore(right))),
        _ if let Some((left, right)) = exact(left).zip(exact(right)) => Ok(left.compare(&right)),
        _ if let Some((left, right)) = float(left).zip(float(right)) => {
            Ok(left.partial_cmp(&right).unwrap_or(Ordering::Equal))
        }
        _ => {
            let (left, right) = (left.kind(), right.kind());
            Err(format!("{left} cannot be compared with {right}; compare two texts or two numbers"))
        }
    }
}

fn index<'a>(
    value: &Val<'a>,
    key: &Val,
    variables: &Map<String, Value>,
) -> Result<Val<'a>, String> {
    let at = |n: i64| usize::try_from(n).unwrap_or(usize::MAX);
    let found = match (value, key) {
        (Val::Map(map), Val::Text(key)) => {
            // In matchbox the query is a map of strings, where an absent key gives "".
            let query = variables.get("request").and_then(|it| it.get("query")?.as_object());
            let is_query = query.is_some_and(|query| ptr::eq(query, *map));
            let absent = if is_query { Val::Text("".into()) } else { Val::Nil };
            let found = map.get(&**key).or_else(|| map.get(&*marks::restore(key)));
            Some(found.map_or(absent, Val::from))
        }
        (Val::List(items), Val::Int(n)) => items.get(at(*n)).map(Val::from),
        (Val::Text(text), Val::Int(n)) => {
            marks::restore(text).as_bytes().get(at(*n)).map(|it| Val::Int((*it).into()))
        }
        _ => {
            let (key, value) = (key.kind(), value.kind());
            return Err(format!("index cannot look up {key} in {value}; test each level with if"));
        }
    };
    found.ok_or_else(|| "the index is out of range; test the length with len".into())
}

fn slice<'a>(base: &Val<'a>, bounds: &[Val]) -> Result<Val<'a>, String> {
    let (len, most) = match base {
        Val::Text(text) => (marks::restore(text).len(), 2),
        Val::List(items) => (items.len(), 3),
        _ => return Err(format!("slice cannot cut {}; give it text or a list", base.kind())),
    };
    let bad = || "the bounds of slice are out of range; give rising integers within len".to_owned();
    let mut limits = [0, len, len];
    if bounds.len() > most {
        return Err(bad());
    }
    for (limit, bound) in limits.iter_mut().zip(bounds) {
        let Val::Int(n) = bound else { return Err(bad()) };
        *limit = usize::try_from(*n).map_err(|_| bad())?;
    }
    let [start, end, _] = limits;
    match base {
        _ if !limits.is_sorted() || limits[2] > len => Err(bad()),
        Val::List(items) => Ok(Val::List(&items[start..end])),
        _ => Ok(marks::slice(&base.to_string(), start, end).into()),
    }
}

/// Puts a space between two operands if neither is text.
fn print(args: &[Val]) -> String {
    let mut out = String::new();
    let mut after_text = true;
    for arg in args {
        let is_text = matches!(arg, Val::Text(_));
        if !is_text && !after_text {
            out.push(' ');
        }
        out += &arg.to_string();
        after_text = is_text;
    }
    out
}

fn printable(args: Vec<Val>) -> String {
    let named = |arg| if let Val::Nil = arg { Val::Text("<no value>".into()) } else { arg };
    print(&args.into_iter().map(named).collect::<Vec<_>>())
}
