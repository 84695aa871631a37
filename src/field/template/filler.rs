//! Makes the command for each line.

use std::borrow::Cow;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use anyhow::anyhow;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::place::{Encoding, Part, Place, Value};
use super::{Passing, Template, words};
use crate::field::{Extractor, Table};
use crate::model::chunk::Chunk;
use crate::model::loss::LossReason;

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

pub(super) struct Slot {
    source: Source,
    encoding: Encoding,
}

impl Slot {
    pub(super) fn new(place: Place, table: &Table) -> Self {
        let source = match place.value {
            Value::Line => Source::Line,
            Value::LineNumber => Source::LineNumber,
            Value::Field(field) => Source::Field(Box::new(Extractor::new(field, table.clone()))),
        };
        Self {
            source,
            encoding: place.encoding,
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
                Cow::from(value.map_err(|_| LossReason::FieldMissing)?)
            }
        };
        match self.encoding {
            Encoding::Plain => word.extend_from_slice(&value),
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
    pub parts: Vec<Part<Slot>>,
    /// The word starts with data, in a position where the program would look for options.
    pub is_exposed: bool,
}

pub struct Filler {
    pub(super) words: Vec<Word>,
}

impl Filler {
    /// The program and its arguments for one line, or the reason why the line cannot be given to
    /// it.
    pub fn fill(&mut self, line: &Chunk) -> Result<Vec<OsString>, LossReason> {
        let mut command = Vec::with_capacity(self.words.len());
        for word in &mut self.words {
            let mut filled = Vec::new();
            for part in &mut word.parts {
                match part {
                    Part::Text(text) => filled.extend_from_slice(text),
                    Part::Place(slot) => slot.write(line, &mut filled)?,
                }
            }
            if word.is_exposed && words::looks_like_option(&filled) {
                return Err(LossReason::LooksLikeOption);
            }
            command.push(OsString::from_vec(filled));
        }
        Ok(command)
    }
}

/// A filler for a sink, which is made at the first line, by when any header has been read.
pub struct LateFiller {
    template: Template,
    table: Table,
    filler: Option<Filler>,
}

impl LateFiller {
    pub fn new(template: Template, table: Table) -> Self {
        Self {
            template,
            table,
            filler: None,
        }
    }

    /// The command for a line. The reader has refused every line that does not fit the command, so
    /// this is not expected to fail.
    pub fn fill(&mut self, line: &Chunk) -> anyhow::Result<Vec<OsString>> {
        let filler = match &mut self.filler {
            Some(filler) => filler,
            None => self.filler.insert(self.template.filler(&self.table)?),
        };
        filler.fill(line).map_err(|reason| anyhow!(reason.text()))
    }

    pub fn passing(&self) -> Passing {
        self.template.passing
    }
}
