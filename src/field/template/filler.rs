//! Makes the command for each line.

use std::borrow::Cow;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::placeholder::{Encoding, Part, Placeholder, Value};
use super::{Curl, Passing, Template, words};
use crate::field::{Extractor, Missing};
use crate::model::chunk::Chunk;
use crate::model::loss::LossReason;
use crate::table::Table;

/// Everything but the characters that mean the same in any part of a URL.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

enum Source {
    Line,
    LineNumber,
    Field(Box<Extractor>),
}

/// A placeholder that is tied to the source of its value.
pub(super) struct Binding {
    source: Source,
    encoding: Encoding,
    is_optional: bool,
    /// Why a line that lacks the field is refused.
    if_missing: LossReason,
}

/// The reason for refusing a line that lacks the field. It shows how to make the field optional.
fn reason_if_missing(placeholder: &Placeholder) -> LossReason {
    let text = &placeholder.text;
    let end_of_name = match placeholder.encoding {
        Encoding::Plain => text.len() - 1,
        Encoding::Url | Encoding::Json => text.rfind(':').unwrap_or_default(),
    };
    let (name, rest) = text.split_at(end_of_name);
    let message =
        format!("the field {text} is missing or empty; if that is meant, write {name}?{rest}");
    // Leaking is harmless, as a command has few placeholders and keeps them until the process ends.
    LossReason::FieldMissing(message.leak())
}

impl Binding {
    pub(super) fn new(placeholder: Placeholder, table: &Table) -> Self {
        let if_missing = reason_if_missing(&placeholder);
        let source = match placeholder.value {
            // Unknown text is never filled in.
            Value::Line | Value::Unknown(_) => Source::Line,
            Value::LineNumber => Source::LineNumber,
            Value::Field(field) => Source::Field(Box::new(Extractor::new(field, table.clone()))),
        };
        Self {
            source,
            encoding: placeholder.encoding,
            is_optional: placeholder.is_optional,
            if_missing,
        }
    }

    fn write(&mut self, line: &Chunk, word: &mut Vec<u8>) -> Result<(), LossReason> {
        let value = match &mut self.source {
            Source::Line => line.clean_text(),
            Source::LineNumber => line.first.to_string().into_bytes().into(),
            Source::Field(field) => {
                // An empty value would change the meaning of a URL or an argument. Only as a JSON
                // string does it stay visible.
                let value = if self.encoding == Encoding::Json {
                    field.find_even_empty(line)
                } else {
                    field.find(line)
                };
                match value {
                    Ok(value) => Cow::from(value),
                    Err(Missing::Field) if self.is_optional => Cow::default(),
                    Err(Missing::Field) => return Err(self.if_missing),
                    Err(Missing::Json) => return Err(LossReason::NotJson),
                }
            }
        };
        match self.encoding {
            Encoding::Plain => word.extend_from_slice(&value),
            // Clients resolve `.` and `..` in a path, however they are encoded.
            Encoding::Url if word.ends_with(b"/") && matches!(*value, [b'.'] | [b'.', b'.']) => {
                return Err(LossReason::DotsInPath);
            }
            Encoding::Url => word.extend(percent_encode(&value, RESERVED).flat_map(str::bytes)),
            Encoding::Json => {
                let text = str::from_utf8(&value).map_err(|_| LossReason::NotText)?;
                // Writing to memory cannot fail.
                let _ = serde_json::to_writer(word, text);
            }
        }
        Ok(())
    }
}

pub(super) struct Word {
    pub parts: Vec<Part<Binding>>,
    /// The word starts with data, in a position where the program would look for options.
    pub may_be_option: bool,
}

pub struct Filler {
    template: Template,
    table: Table,
    /// The words are bound at the first line, by when any header has been read.
    words: Option<Vec<Word>>,
}

impl Filler {
    pub fn new(template: Template, table: Table) -> Self {
        Self {
            template,
            table,
            words: None,
        }
    }

    pub fn passing(&self) -> Passing {
        self.template.passing
    }

    pub fn curl(&self) -> Option<&Curl> {
        self.template.curl.as_ref()
    }

    /// The program and its arguments for one line, or the reason why the line cannot be given to
    /// it.
    pub fn fill(&mut self, line: &Chunk) -> Result<Vec<OsString>, LossReason> {
        let words = self
            .words
            .get_or_insert_with(|| self.template.bind(&self.table));
        let mut command = Vec::with_capacity(words.len());
        for (at, word) in words.iter_mut().enumerate() {
            let mut filled = Vec::new();
            let mut start_of_data = None;
            for part in &mut word.parts {
                match part {
                    Part::Text(text) => filled.extend_from_slice(text),
                    Part::Placeholder(binding) => {
                        start_of_data.get_or_insert(filled.len());
                        binding.write(line, &mut filled)?;
                    }
                }
            }
            if word.may_be_option && words::looks_like_option(&filled) {
                return Err(LossReason::LooksLikeOption);
            }
            if let (Some(curl), Some(start)) = (&self.template.curl, start_of_data)
                && curl.would_read_file(at, &filled, start)
            {
                return Err(LossReason::LooksLikeFile);
            }
            command.push(OsString::from_vec(filled));
        }
        Ok(command)
    }
}
