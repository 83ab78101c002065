//! Sizes and durations.

/// Splits text such as `1h30m` into numbers and their units. A lone 0 needs no unit.
pub fn quantities(text: &str) -> Option<Vec<(f64, &str)>> {
    let is_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    let mut parts = Vec::new();
    while !rest.is_empty() && text != "0" {
        let (amount, tail) = rest.split_at(rest.find(|c| !is_number(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_number).unwrap_or(tail.len()));
        parts.push((amount.parse().ok()?, unit));
        rest = tail;
    }
    Some(parts)
}
