//! Whole numbers, read from their text so that no digit is lost to a float.

use std::{cmp::Ordering, fmt};

use serde_json::{Number, Value};

/// No float has more zeros, and `1e999999999` must not fill memory.
const MAX_ZEROS: usize = 308;

#[derive(Debug, PartialEq, Eq)]
pub struct Whole {
    pub negative: bool,
    /// Decimal, with no zero in front.
    pub digits: String,
}

impl Whole {
    /// Takes a number in any of JSON's spellings. A fraction gives `None`.
    pub fn parse(text: &str) -> Option<Self> {
        let size = text.trim_start_matches('-');
        let (mantissa, exponent) = size.split_once(['e', 'E']).unwrap_or((size, "0"));
        let (before, after) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let mut digits = [before, after].concat().trim_start_matches('0').to_owned();
        if digits.is_empty() {
            return Some(Self { negative: false, digits: "0".into() });
        }
        let shift = exponent.parse::<isize>().ok()?.checked_sub_unsigned(after.len())?;
        let length = digits.len().checked_add_signed(shift)?;
        if length < digits.trim_end_matches('0').len() || length > digits.len() + MAX_ZEROS {
            return None;
        }
        digits.truncate(length);
        digits += &"0".repeat(length - digits.len());
        let is_number = digits.bytes().all(|digit| digit.is_ascii_digit());
        is_number.then_some(Self { negative: text.starts_with('-'), digits })
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        let by_size = (self.digits.len(), &self.digits).cmp(&(other.digits.len(), &other.digits));
        let by_sign = other.negative.cmp(&self.negative);
        by_sign.then(if self.negative { by_size.reverse() } else { by_size })
    }
}

impl From<i64> for Whole {
    fn from(number: i64) -> Self {
        Self { negative: number < 0, digits: number.unsigned_abs().to_string() }
    }
}

impl fmt::Display for Whole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.negative { "-" } else { "" }, self.digits)
    }
}

/// Respells `1e6` and `1048576.0` in plain digits, for all that prints a number as it is written.
pub fn spell_out_numbers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(spell_out_numbers),
        Value::Object(map) => map.values_mut().for_each(spell_out_numbers),
        Value::Number(number) => {
            if let Some(plain) = spelled_out(number.as_str()) {
                *number = plain;
            }
        }
        _ => {}
    }
}

fn spelled_out(text: &str) -> Option<Number> {
    // Below a million, a number such as `9.0` may be a version, which needs its zero.
    let is_large = || text.trim_start_matches('-').find('.').is_some_and(|digits| digits > 6);
    if !text.contains(['e', 'E']) && !is_large() {
        return None;
    }
    Whole::parse(text)?.to_string().parse().ok()
}
