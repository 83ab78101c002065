//! Floats, as Go spells them.

/// Go's `%g`, for a float that is not negative. With no precision, the fewest digits that give it
/// back, and an exponent from a million up.
pub fn general(size: f64, precision: Option<usize>) -> String {
    let precision = precision.map(|digits| digits.max(1));
    let rounded =
        precision.map_or_else(|| format!("{size:e}"), |digits| format!("{size:.*e}", digits - 1));
    let Some((digits, exponent)) = rounded.split_once('e') else { return "+Inf".to_owned() };
    let digits = if digits.contains('.') { digits.trim_end_matches('0') } else { digits };
    let (digits, exponent) = (digits.trim_end_matches('.'), exponent.parse::<i64>().unwrap_or(0));
    if exponent < -4 || exponent >= precision.unwrap_or(6) as i64 {
        return format!("{digits}e{exponent:+03}");
    }
    let decimals = usize::try_from(digits.len().max(2) as i64 - 2 - exponent).unwrap_or(0);
    format!("{size:.decimals$}")
}

/// Gives Rust's exponent a sign and two digits.
pub fn scientific(text: &str) -> String {
    let (digits, exponent) = text.split_once('e').unwrap_or((text, "0"));
    format!("{digits}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
}
