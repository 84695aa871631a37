//! Reads a length of time.

use std::time::Duration;

use super::amount::check_number;

/// A wait such as `30s` ends with a letter, but does not start with one.
pub fn looks_like_duration(text: &str) -> bool {
    let text = text.trim();
    text.ends_with(char::is_alphabetic) && !text.starts_with(char::is_alphabetic)
}

/// Reads a time such as `30s`. A unit alone, as in `10/s`, means one of that unit.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    check_number(text)?;
    let mut units = text.split(|c: char| !c.is_alphabetic());
    let has_capital_m = units.any(|unit| unit == "M");
    if has_capital_m {
        return Err("'M' could mean month or minute: write month or m".into());
    }
    // So few digits keep the arithmetic on a time far from overflow.
    if text.bytes().filter(u8::is_ascii_digit).count() > 11 {
        return Err("the time has too many digits".into());
    }
    // A term needs a leading digit, so `.5s` becomes `0.5s` and `s` becomes `1s`.
    let leading_digit = match text.chars().next() {
        Some('.') => "0",
        Some('0'..='9') => "",
        _ => "1",
    };
    crate::text::duration::parse(&format!("{leading_digit}{}", text.to_lowercase()))
        .ok_or_else(|| format!("'{text}' is not a time such as s, 30s, 1.5m, h or d"))
}
