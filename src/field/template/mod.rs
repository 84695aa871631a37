//! The command line, and the places that a line and its fields take in it.

mod filler;
mod place;
#[cfg(test)]
mod tests;
mod words;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub use filler::{Filler, LateFiller};
pub use words::assigned_variable;

use self::filler::{Slot, Word};
use self::place::{Encoding, Part, Place, Value};
use super::{Field, Headers, Table};
use crate::model::digest::Digest;
use crate::model::exit::UsageError;

/// How a command gets its line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passing {
    Arguments,
    Stdin,
}

/// What braces in a command stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Braces {
    /// Only `{}` is filled in.
    LineOnly,
    Fields,
}

#[derive(Clone, Debug)]
pub struct Template {
    /// The program and its arguments. There is at least one word.
    words: Vec<OsString>,
    pub passing: Passing,
    braces: Braces,
}

impl Template {
    pub fn new(words: Vec<OsString>, passing: Passing, braces: Braces) -> Result<Self, UsageError> {
        if let Some(name) = words.first().and_then(|word| assigned_variable(word)) {
            return Err(UsageError(format!(
                "a command runs with no shell, so set its variables with env: -- env {name}=... \
                 COMMAND"
            )));
        }
        Ok(Self {
            words,
            passing,
            braces,
        })
    }

    fn places(&self) -> impl Iterator<Item = Place> {
        let parts = self
            .words
            .iter()
            .flat_map(|word| place::split(word.as_bytes()));
        parts.filter_map(|part| match part {
            Part::Place(place) => Some(place),
            Part::Text(_) => None,
        })
    }

    /// Whether a place is filled in. Any other stays as it was written.
    fn is_filled(&self, place: &Place, table: &Table) -> bool {
        match &place.value {
            _ if self.braces == Braces::LineOnly => place.is_bare(),
            // A slip in a column's name must stop the run, and not go out in every request.
            Value::Field(field) => field
                .column_name()
                .is_none_or(|name| place.encoding != Encoding::Plain || table.has_name_like(name)),
            Value::Line | Value::LineNumber => true,
        }
    }

    /// The fields that are filled in, which the table must have.
    pub fn fields(&self, table: &Table) -> Vec<Field> {
        let filled = self.places().filter(|place| self.is_filled(place, table));
        let field = |place: Place| match place.value {
            Value::Field(field) => Some(field),
            Value::Line | Value::LineNumber => None,
        };
        filled.filter_map(field).collect()
    }

    /// What to tell the user if something looks like a field but stays as it was written.
    pub fn doubt(&self, table: &Table) -> Option<String> {
        let is_word = |name: &str| {
            name.chars()
                .all(|c| c.is_alphanumeric() || " _-".contains(c))
        };
        let looks_like_field = |place: &Place| match &place.value {
            Value::Field(Field::Name(name)) => is_word(name),
            _ => true,
        };
        let Place { text, .. } = self
            .places()
            .find(|place| !self.is_filled(place, table) && looks_like_field(place))?;
        Some(match (self.braces, table.headers) {
            (Braces::LineOnly, _) => {
                format!("{text} stays as written; to fill it in, add --fields")
            }
            (_, Headers::Absent) => {
                format!("{text} stays as written; if it names a column, add --header")
            }
            (_, Headers::Present) => {
                format!("{text} stays as written, as the header has no such column")
            }
        })
    }

    /// Makes the filler. With `--header`, the table must have seen the first header.
    pub fn filler(&self, table: &Table) -> Result<Filler, UsageError> {
        let mut words = self.words.clone();
        if self.passing == Passing::Arguments
            && !self.places().any(|place| self.is_filled(&place, table))
        {
            words.push("{}".into());
        }
        let scripts = words::scripts(&words);
        let mut filler = Filler { words: Vec::new() };
        for (at, word) in words.iter().enumerate() {
            let bind = |part| match part {
                Part::Place(place) if self.is_filled(&place, table) => {
                    Part::Place(Slot::new(place, table))
                }
                Part::Place(place) => Part::Text(place.text.into_bytes()),
                Part::Text(text) => Part::Text(text),
            };
            let parts: Vec<_> = place::split(word.as_bytes())
                .into_iter()
                .map(bind)
                .collect();
            let is_place = |part: &Part<Slot>| matches!(part, Part::Place(_));
            if scripts.contains(&at) && parts.iter().any(is_place) {
                let message = "a line inside a shell's script would run as code; pass it as an \
                               argument: sh -c '… \"$1\"' sh {}";
                return Err(UsageError(message.into()));
            }
            let is_exposed =
                parts.first().is_some_and(is_place) && words::takes_options_at(&words, at);
            filler.words.push(Word { parts, is_exposed });
        }
        Ok(filler)
    }

    /// The only part that is shown or logged, as arguments may hold secrets. A whole command line
    /// that was quoted by mistake is cut after its first word.
    pub fn program(&self) -> String {
        let program = self.words[0].to_string_lossy();
        match program.split_once(char::is_whitespace) {
            Some((first, _)) if !Path::new(&self.words[0]).exists() => format!("'{first} ...'"),
            _ => program.into_owned(),
        }
    }

    /// Tells commands apart in a log. An appended line counts as a last word `{}`.
    pub fn digest(&self) -> Digest {
        let mut words: Vec<_> = self.words.iter().map(|word| word.as_bytes()).collect();
        if self.passing == Passing::Arguments && !self.places().any(|place| place.is_bare()) {
            words.push(b"{}");
        }
        let mut bytes = words.join(&0);
        bytes.extend([0, (self.passing == Passing::Stdin).into()]);
        if self.braces == Braces::Fields && self.places().any(|place| !place.is_bare()) {
            bytes.push(1);
        }
        Digest::of(&bytes)
    }
}
