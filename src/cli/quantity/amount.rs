//! Reads a number with its multiple and its unit.

use crate::pace::{POINT, Unit};

/// This bound keeps the pacing arithmetic far from overflow.
const MAX_AMOUNT: u128 = 1_000_000_000_000_000_000;

/// A number with a unit, such as `1.5k tokens`, kept as an exact fraction.
///
/// The fraction is in its lowest terms. For points, the numerator is then scaled by `POINT`.
pub struct Amount {
    pub numerator: u64,
    pub denominator: u32,
    pub unit: Unit,
}

impl Amount {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        check_number(text)?;
        let number_end = text
            .find(|c| !matches!(c, '0'..='9' | '.' | '_'))
            .unwrap_or(text.len());
        let (number, suffix) = text.split_at(number_end);
        let (digits, denominator) = parse_decimal(number)?;
        let (multiple, unit) = parse_suffix(&suffix.replace(' ', ""))?;

        let numerator = digits * multiple;
        let common_factor = gcd(numerator, denominator);
        let mut numerator = numerator / common_factor;
        let denominator = denominator / common_factor;
        if unit == Unit::Points {
            numerator = numerator.saturating_mul(POINT.into());
        }
        if numerator > MAX_AMOUNT {
            return Err("the amount is too large".into());
        }
        Ok(Self {
            numerator: numerator as u64,
            denominator: denominator as u32,
            unit,
        })
    }

    pub fn check_whole(&self) -> Result<(), String> {
        if self.denominator != 1 {
            return Err("it must be a whole number".into());
        }
        Ok(())
    }

    pub fn check_positive(&self) -> Result<(), String> {
        if self.numerator == 0 {
            return Err("the amount is zero".into());
        }
        Ok(())
    }
}

/// Whether more than a multiple follows the number in a valid amount.
pub fn has_unit(text: &str) -> bool {
    let is_in_multiple = |c: char| "kmgi".contains(c.to_ascii_lowercase());
    text.chars()
        .any(|c| c.is_alphabetic() && !is_in_multiple(c))
}

/// Reads a decimal number as a numerator and a denominator: `2.50` is 250 over 100.
fn parse_decimal(text: &str) -> Result<(u128, u128), String> {
    let text = text.replace('_', "");
    let (whole, decimals) = text.split_once('.').unwrap_or((&text, ""));
    if whole.len() > 19 {
        return Err("the amount is too large".into());
    }
    let Ok(numerator) = format!("{whole}{decimals}").parse::<u128>() else {
        return Err("the amount is not a number".into());
    };
    if decimals.len() > 9 {
        return Err("the amount has more than nine decimals".into());
    }
    let denominator = 10u128.pow(decimals.len() as u32);
    Ok((numerator, denominator))
}

fn gcd(a: u128, b: u128) -> u128 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// Refuses a minus sign or a comma, with a better message than "not a number".
pub fn check_number(text: &str) -> Result<(), String> {
    if text.starts_with('-') {
        return Err("it cannot be negative".into());
    }
    if text.contains(',') {
        return Err("a comma could mark decimals or thousands: write 1.5 or 1500".into());
    }
    Ok(())
}

/// Reads what follows the number: a multiple, a unit, or both.
fn parse_suffix(suffix: &str) -> Result<(u128, Unit), String> {
    const MULTIPLES: [(&str, u128); 7] = [
        ("", 1),
        ("k", 1_000),
        ("m", 1_000_000),
        ("g", 1_000_000_000),
        ("ki", 1 << 10),
        ("mi", 1 << 20),
        ("gi", 1 << 30),
    ];
    let lower = suffix.to_ascii_lowercase();
    for (prefix, multiple) in MULTIPLES {
        let unit = match lower.strip_prefix(prefix) {
            Some("" | "r" | "req" | "reqs" | "request" | "requests" | "line" | "lines") => {
                Unit::Lines
            }
            Some("b") if suffix.ends_with('b') && !prefix.ends_with('i') => {
                let bytes = suffix.to_ascii_uppercase();
                return Err(format!(
                    "'{suffix}' could mean bits or bytes: write {bytes} for bytes"
                ));
            }
            Some("b" | "byte" | "bytes") => Unit::Bytes,
            Some("token" | "tokens" | "point" | "points" | "unit" | "units") => Unit::Points,
            _ => continue,
        };
        if prefix == "m" && suffix.starts_with('m') && unit != Unit::Bytes {
            return Err("'m' could mean milli or million: write M for million".into());
        }
        return Ok((multiple, unit));
    }
    Err(format!("'{suffix}' is not a unit"))
}
