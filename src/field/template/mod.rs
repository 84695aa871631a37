//! A command with placeholders, such as `{}` and `{2}`, for a line and its fields.

mod curl;
mod filler;
mod placeholder;
mod script;
#[cfg(test)]
mod tests;
mod words;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub use curl::Curl;
pub use filler::Filler;
pub use words::assigned_variable;

use self::filler::{Binding, Word};
use self::placeholder::{Encoding, Part, Placeholder, Value};
use super::Field;
use crate::model::digest::Digest;
use crate::model::exit::UsageError;
use crate::table::{Headers, NamedBy, Table, WantedColumn};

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
    /// What curl's arguments mean, if the program is curl.
    pub curl: Option<Curl>,
}

impl Template {
    pub fn new(
        words: Vec<OsString>,
        passing: Passing,
        braces: Braces,
        table: &Table,
    ) -> Result<Self, UsageError> {
        if let Some(name) = words.first().and_then(|word| assigned_variable(word)) {
            return Err(UsageError(format!(
                "a command runs with no shell, so set its variables with env: -- env {name}=... \
                 COMMAND"
            )));
        }
        let mut arguments = words.iter().map(|word| word.as_bytes());
        if let Some(placeholder) = arguments.find_map(placeholder::path_placeholder_in) {
            return Err(UsageError(format!(
                "leaky does not fill in GNU parallel's {placeholder}; let a shell take the path \
                 apart, as in: sh -c 'cp \"$1\" \"${{1%.*}}.jpg\"' sh {{}}"
            )));
        }
        let mut template = Self {
            curl: None,
            words,
            passing,
            braces,
        };
        template.curl = Curl::of(&template.words_for(table));
        Ok(template)
    }

    /// The placeholders that the command would have with this setting of `braces`.
    fn placeholders_under(
        &self,
        braces: Braces,
        table: &Table,
    ) -> impl Iterator<Item = Placeholder> {
        let words = self.words.iter();
        let parts = words.flat_map(move |word| placeholder::split(word.as_bytes(), braces, table));
        parts.filter_map(|part| match part {
            Part::Placeholder(placeholder) => Some(placeholder),
            Part::Text(_) => None,
        })
    }

    fn placeholders(&self, table: &Table) -> impl Iterator<Item = Placeholder> {
        self.placeholders_under(self.braces, table)
    }

    /// Whether a placeholder is filled in. Any other stays as it was written.
    fn is_filled(&self, placeholder: &Placeholder, table: &Table) -> bool {
        if self.braces == Braces::LineOnly {
            return placeholder.is_bare();
        }
        let field = match &placeholder.value {
            Value::Field(field) => field,
            Value::Line | Value::LineNumber => return true,
            Value::Unknown(_) => return false,
        };
        match field.column_name() {
            None => true,
            Some(_) if placeholder.encoding != Encoding::Plain => true,
            Some(name) if placeholder.code_like_name().is_some() => table.has_column(name),
            // With a header, an ordinary name always counts as a column's. A typo in it then stops
            // the run, and does not go out in every request.
            Some(_) => table.headers == Headers::Present,
        }
    }

    /// Whether any placeholder stands for a field, and not for the whole line or its number.
    pub fn takes_fields(&self) -> bool {
        let is_field = |placeholder: Placeholder| matches!(placeholder.value, Value::Field(_));
        self.braces == Braces::Fields && self.placeholders(&Table::default()).any(is_field)
    }

    /// The columns that the command names.
    pub fn wanted_columns(&self, table: &Table) -> Vec<WantedColumn> {
        let table = &table.fresh();
        let wanted = |placeholder: Placeholder| {
            let named_by = if self.is_filled(&placeholder, table) {
                NamedBy::Command
            } else {
                NamedBy::MaybeCode
            };
            let mut column = match &placeholder.value {
                Value::Field(field) => field.wanted_column(named_by)?,
                Value::Unknown(name) => Field::Name(name.clone()).wanted_column(named_by)?,
                Value::Line | Value::LineNumber => return None,
            };
            column.longer_names = placeholder.longer_names();
            Some(column)
        };
        self.placeholders(table).filter_map(wanted).collect()
    }

    /// What to tell the user if something looks like a field but stays as it was written.
    pub fn warning(&self, table: &Table) -> Option<String> {
        let Placeholder { text, .. } = self.placeholders(table).find(|placeholder| {
            !self.is_filled(placeholder, table) && placeholder.code_like_name().is_none()
        })?;
        Some(match self.braces {
            Braces::LineOnly => format!("{text} stays as written; to fill it in, add --fields"),
            Braces::Fields => {
                format!("{text} stays as written; if it names a column, add --header")
            }
        })
    }

    /// Refuses a command that names a column without a header, leaves a needed placeholder
    /// unfilled, or passes a line to a shell in the wrong way.
    pub fn check(&self, table: &Table) -> Result<(), UsageError> {
        let mut wanted = self.wanted_columns(table).into_iter();
        if table.headers == Headers::Absent
            && let Some(column) = wanted.find(|column| column.named_by == NamedBy::Command)
        {
            return Err(UsageError(Field::needs_header(&column.name)));
        }
        self.check_unfilled(table)?;
        let words = self.words_for(table);
        let is_filled = |part: &Part<Placeholder>| match part {
            Part::Placeholder(placeholder) => self.is_filled(placeholder, table),
            Part::Text(_) => false,
        };
        let has_data = |word: &OsString| {
            let parts = placeholder::split(word.as_bytes(), self.braces, table);
            parts.iter().any(is_filled)
        };
        for at in words::scripts(&words) {
            if has_data(&words[at]) {
                let message = "a line inside a shell's script would run as code; pass it as an \
                               argument: sh -c '… \"$1\"' sh {}";
                return Err(UsageError(message.into()));
            }
            if let [script, first, arguments @ ..] = &words[at..]
                && has_data(first)
                && script::misses_first_word(script.as_bytes(), arguments.len())
            {
                let message = "the word after a shell's script is $0, not $1; put sh before the \
                               line: sh -c '… \"$1\"' sh {}";
                return Err(UsageError(message.into()));
            }
        }
        Ok(())
    }

    /// Refuses a placeholder that would stay as written, where that cannot be what is meant.
    fn check_unfilled(&self, table: &Table) -> Result<(), UsageError> {
        let is_encoded_line = |placeholder: &Placeholder| {
            matches!(placeholder.value, Value::Line) && !self.is_filled(placeholder, table)
        };
        if let Some(Placeholder { text, .. }) = self.placeholders(table).find(is_encoded_line) {
            return Err(UsageError(format!(
                "{text} is filled in only with --fields"
            )));
        }
        let is_line_added = self.words_for(table).len() > self.words.len();
        let is_second_url = |curl: &Curl| curl.is_url(self.words.len()) && curl.count_urls() > 1;
        match self.warning(table) {
            Some(warning) if is_line_added && self.curl.as_ref().is_some_and(is_second_url) => {
                Err(UsageError(format!(
                    "curl would get each line as a second URL, as {warning}"
                )))
            }
            _ => Ok(()),
        }
    }

    /// The words of the command, with `{}` appended if the line would not reach it otherwise.
    fn words_for(&self, table: &Table) -> Vec<OsString> {
        let mut words = self.words.clone();
        if self.passing == Passing::Arguments
            && !self
                .placeholders(table)
                .any(|placeholder| self.is_filled(&placeholder, table))
        {
            words.push("{}".into());
        }
        words
    }

    /// Ties each placeholder that is filled in to its field. If there is a header, the table must
    /// have it by now.
    fn bind(&self, table: &Table) -> Vec<Word> {
        let bind = |part| match part {
            Part::Placeholder(placeholder) if self.is_filled(&placeholder, table) => {
                Part::Placeholder(Binding::new(placeholder, table))
            }
            Part::Placeholder(placeholder) => Part::Text(placeholder.text.into_bytes()),
            Part::Text(text) => Part::Text(text),
        };
        let words = self.words_for(table);
        let mut bound = Vec::new();
        for (at, word) in words.iter().enumerate() {
            let parts = placeholder::split(word.as_bytes(), self.braces, table);
            let parts: Vec<_> = parts.into_iter().map(bind).collect();
            let starts_with_data = matches!(parts.first(), Some(Part::Placeholder(_)));
            let takes_dash = self
                .curl
                .as_ref()
                .is_some_and(|curl| curl.takes_dash_at(at));
            let may_be_option =
                starts_with_data && !takes_dash && words::takes_options_at(&words, at);
            bound.push(Word {
                parts,
                may_be_option,
            });
        }
        bound
    }

    /// The program's name, which is the only part that is shown or logged, as arguments may hold
    /// secrets. A whole command line that was quoted by mistake is cut after its first word.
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
        let table = Table::default();
        let is_known = |placeholder: &Placeholder| !matches!(placeholder.value, Value::Unknown(_));
        let placeholders = || {
            self.placeholders_under(Braces::LineOnly, &table)
                .filter(is_known)
        };
        if self.passing == Passing::Arguments
            && !placeholders().any(|placeholder| placeholder.is_bare())
        {
            words.push(b"{}");
        }
        let mut bytes = words.join(&0);
        bytes.extend([0, (self.passing == Passing::Stdin).into()]);
        if self.braces == Braces::Fields && placeholders().any(|placeholder| !placeholder.is_bare())
        {
            bytes.push(1);
        }
        Digest::of(&bytes)
    }
}
