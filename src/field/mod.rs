//! Finds the field that `--key` or `--cost` names in a line.

mod column;
mod host;
mod json;
#[cfg(test)]
mod tests;

use std::str::FromStr;

use self::column::Columns;
use crate::model::loss::LossReason;
use crate::pace::POINT;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Field {
    /// Counted from 0.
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

#[derive(Debug, PartialEq, Eq)]
pub enum Missing {
    Field,
    Json,
}

pub struct Extractor {
    field: Field,
    columns: Columns,
    /// Holds a value that is not in the line as it stands.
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

    /// The value, unquoted and never empty.
    pub fn find<'a>(&'a mut self, line: &'a [u8]) -> Result<&'a [u8], Missing> {
        let value = match &self.field {
            Field::Column(index) => self.columns.nth(line, *index, &mut self.scratch),
            Field::Json(path) => path.find(line, &mut self.scratch).or(Err(Missing::Json))?,
            Field::Host => host::find(line, &mut self.scratch),
        };
        value
            .filter(|value| !value.is_empty())
            .ok_or(Missing::Field)
    }

    /// A delimiter that `line` seems to use, if the one in force does not split it.
    pub fn likely_delimiter(&self, line: &[u8]) -> Option<char> {
        self.columns
            .likely_delimiter(line)
            .filter(|_| matches!(self.field, Field::Column(_)))
    }
}

/// Reads a cost, rounding up to the next millionth.
pub fn points(value: Result<&[u8], Missing>) -> Result<u64, LossReason> {
    let text = match value {
        Ok(value) => str::from_utf8(value.trim_ascii()).or(Err(LossReason::CostNotANumber))?,
        Err(Missing::Field) => return Err(LossReason::CostMissing),
        Err(Missing::Json) => return Err(LossReason::CostNotJson),
    };
    match text.parse::<f64>() {
        Ok(number) if number.is_nan() => Err(LossReason::CostNotANumber),
        Ok(number) if number < 0.0 => Err(LossReason::CostNegative),
        Ok(number) if number > 1e12 => Err(LossReason::CostTooLarge),
        // Less a hair, or 0.07 would round up for being stored as 0.07000000000000001.
        Ok(number) => {
            Ok(number as u64 * POINT + (number.fract() * POINT as f64 - 1e-3).ceil() as u64)
        }
        Err(_) if text.contains(',') && text.replace(',', "").parse::<f64>().is_ok() => {
            Err(LossReason::CostAmbiguous)
        }
        Err(_) => Err(LossReason::CostNotANumber),
    }
}
