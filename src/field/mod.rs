//! Finds a field in a line, and fills fields into a command.

mod host;
mod json;
mod pattern;
mod schema;
mod template;
#[cfg(test)]
mod tests;

use std::str::FromStr;

pub use schema::{Identifier, Schema};
pub use template::{Braces, Curl, Filler, Passing, Template, assigned_variable};

use self::pattern::Pattern;
use crate::model::chunk::Chunk;
use crate::model::loss::LossReason;
use crate::pace::POINT;
use crate::table::{Columns, NamedBy, Table, WantedColumn};

#[derive(Clone, Debug)]
pub enum Field {
    /// The index of a column, counted from 0.
    Column(usize),
    /// A column by its name in the header, or else one of the built-in fields.
    Name(String),
    Json(json::Path),
    Pattern(Box<Pattern>),
}

/// The fields that can be given by name even if the input has no header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuiltIn {
    Host,
    Line,
}

impl Field {
    pub fn built_in(name: &str) -> Option<BuiltIn> {
        let built_ins = [("host", BuiltIn::Host), ("line", BuiltIn::Line)];
        let found = built_ins
            .into_iter()
            .find(|(known, _)| name.eq_ignore_ascii_case(known));
        found.map(|(_, built_in)| built_in)
    }

    /// The message for a column's name that is used without `--header`.
    pub fn needs_header(name: &str) -> String {
        format!(
            "a column's name, such as '{name}', needs --header; a field is otherwise a column \
             number from 1, a JSON path such as .{name}, a /pattern/, host or line"
        )
    }

    /// The name of this field, if only a header can give it a meaning.
    pub fn column_name(&self) -> Option<&str> {
        match self {
            Self::Name(name) if Self::built_in(name).is_none() => Some(name),
            _ => None,
        }
    }

    /// The column that a header should have for this field, if the field is a name.
    pub fn wanted_column(&self, named_by: NamedBy) -> Option<WantedColumn> {
        let Self::Name(name) = self else { return None };
        let named_by = match Self::built_in(name) {
            Some(_) => NamedBy::BuiltIn,
            None => named_by,
        };
        Some(WantedColumn {
            name: name.clone(),
            longer_names: Vec::new(),
            named_by,
        })
    }
}

impl FromStr for Field {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Some(pattern) = text.strip_circumfix('/', '/') {
            return Ok(Self::Pattern(Box::new(Pattern::new(pattern)?)));
        }
        let field = match text.parse::<i64>() {
            Ok(number) => usize::try_from(number)
                .ok()
                .and_then(|number| number.checked_sub(1))
                .map(Self::Column),
            Err(_) if text.starts_with(['.', '[']) => json::Path::parse(text).map(Self::Json),
            Err(_) if text.is_empty() => None,
            Err(_) => Some(Self::Name(text.into())),
        };
        field.ok_or(
            "a field is a column number from 1, a column's name, a JSON path such as \
             .usage.tokens, a /pattern/, host or line"
                .into(),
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
    table: Table,
    columns: Columns,
    /// Holds a value that had to be unquoted or normalised, and so is not a slice of the line.
    scratch: Vec<u8>,
}

impl Extractor {
    pub fn new(field: Field, table: Table) -> Self {
        Self {
            field,
            columns: Columns::new(table.delimiter),
            table,
            scratch: Vec::new(),
        }
    }

    /// Whether the field is `line`, and no column has that name.
    pub fn is_whole_line(&self) -> bool {
        let Field::Name(name) = &self.field else {
            return false;
        };
        Field::built_in(name) == Some(BuiltIn::Line) && !self.table.has_column(name)
    }

    pub fn is_column(&self) -> bool {
        match &self.field {
            Field::Column(_) => true,
            Field::Name(name) => self.table.has_column(name),
            Field::Json(_) | Field::Pattern(_) => false,
        }
    }

    /// Returns the field's value, which is unquoted and never empty.
    pub fn find<'a>(&'a mut self, line: &'a Chunk) -> Result<&'a [u8], Missing> {
        match self.find_even_empty(line)? {
            [] => Err(Missing::Field),
            value => Ok(value),
        }
    }

    pub fn find_even_empty<'a>(&'a mut self, line: &'a Chunk) -> Result<&'a [u8], Missing> {
        let text = line.text();
        let value = match &mut self.field {
            Field::Column(index) => self.columns.nth(text, *index),
            Field::Name(name) => match (self.table.column(name, line.first), Field::built_in(name))
            {
                (Some(index), _) => self.columns.nth(text, index),
                (None, Some(BuiltIn::Host)) => host::find(text, &mut self.scratch),
                (None, Some(BuiltIn::Line)) => Some(text),
                (None, None) => None,
            },
            Field::Json(path) => path
                .find(text, &mut self.scratch)
                .map_err(|_| Missing::Json)?,
            Field::Pattern(pattern) => pattern.find(text),
        };
        value.ok_or(Missing::Field)
    }
}

/// Reads a field's value as a cost in millionths of a point, rounded up.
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
