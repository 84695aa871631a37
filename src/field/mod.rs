//! Finds the field that `--key` or `--cost` names in a line.

mod column;
mod host;
mod json;
mod template;
#[cfg(test)]
mod tests;

use std::str::FromStr;

pub use template::{Feed, Template};

use self::column::Columns;
use crate::model::loss::LossReason;
use crate::pace::POINT;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Field {
    /// The index of a column, counted from 0.
    Column(usize),
    Json(json::Path),
    Host,
}

impl FromStr for Field {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let field = match text.parse::<usize>() {
            Ok(number) => number.checked_sub(1).map(Self::Column),
            Err(_) if text.eq_ignore_ascii_case("host") => Some(Self::Host),
            Err(_) => json::Path::parse(text).map(Self::Json),
        };
        field.ok_or(
            "a field is a column number from 1, a JSON path such as .usage.tokens, or host".into(),
        )
    }
}

/// Why a line yields no value.
#[derive(Debug, PartialEq, Eq)]
pub enum Missing {
    /// The field is absent or empty.
    Field,
    /// The line is not valid JSON.
    Json,
}

/// Finds one field in line after line.
pub struct Extractor {
    field: Field,
    columns: Columns,
    /// Holds a value that had to be unquoted or normalised, and so is not a slice of the line.
    scratch: Vec<u8>,
}

impl Extractor {
    pub fn new(field: Field, delimiter: Option<u8>) -> Self {
        Self {
            field,
            columns: Columns::new(delimiter),
            scratch: Vec::new(),
        }
    }

    /// Returns the field's value, which is unquoted and never empty.
    pub fn find<'a>(&'a mut self, line: &'a [u8]) -> Result<&'a [u8], Missing> {
        let value = match &self.field {
            Field::Column(index) => self.columns.nth(line, *index, &mut self.scratch),
            Field::Json(path) => path
                .find(line, &mut self.scratch)
                .map_err(|_| Missing::Json)?,
            Field::Host => host::find(line, &mut self.scratch),
        };
        match value {
            Some(value) if !value.is_empty() => Ok(value),
            _ => Err(Missing::Field),
        }
    }

    /// Returns a delimiter that `line` seems to use, if the one in force does not split it.
    pub fn likely_delimiter(&self, line: &[u8]) -> Option<char> {
        match self.field {
            Field::Column(_) => self.columns.likely_delimiter(line),
            Field::Json(_) | Field::Host => None,
        }
    }
}

/// Reads a cost, rounding up to the next millionth.
pub fn points(value: Result<&[u8], Missing>) -> Result<u64, LossReason> {
    let bytes = match value {
        Ok(bytes) => bytes.trim_ascii(),
        Err(Missing::Field) => return Err(LossReason::CostMissing),
        Err(Missing::Json) => return Err(LossReason::CostNotJson),
    };
    let text = str::from_utf8(bytes).map_err(|_| LossReason::CostNotANumber)?;
    let Ok(number) = text.parse::<f64>() else {
        // The comma in `1,500` could mark decimals or thousands.
        if text.contains(',') && text.replace(',', "").parse::<f64>().is_ok() {
            return Err(LossReason::CostAmbiguous);
        }
        return Err(LossReason::CostNotANumber);
    };
    if number.is_nan() {
        return Err(LossReason::CostNotANumber);
    }
    if number < 0.0 {
        return Err(LossReason::CostNegative);
    }
    if number > 1e12 {
        return Err(LossReason::CostTooLarge);
    }

    // A float stores 0.07 as 0.07000000000000001, and that error must not be rounded up.
    const FLOAT_ERROR: f64 = 1e-3;
    let whole = number as u64 * POINT;
    let fraction = (number.fract() * POINT as f64 - FLOAT_ERROR).ceil() as u64;
    Ok(whole + fraction)
}
