//! Where a line's key and id are found, and how the line is split into columns.

use super::{Extractor, Field, Missing};
use crate::model::chunk::Chunk;
use crate::model::digest::Digest;
use crate::model::digest::Identity;
use crate::model::loss::LossReason;
use crate::table::Table;
use crate::text::secret;

#[derive(Clone, Default)]
pub struct Schema {
    pub table: Table,
    pub key: Option<Field>,
    pub id: Option<Field>,
}

impl Schema {
    /// The same schema for another input, of which no header has been seen.
    pub fn fresh(&self) -> Self {
        Self {
            table: self.table.fresh(),
            ..self.clone()
        }
    }

    pub fn extractor(&self, field: Option<&Field>) -> Option<Extractor> {
        Some(Extractor::new(field?.clone(), self.table.clone()))
    }

    pub fn key_extractor(&self) -> Option<Extractor> {
        self.extractor(self.key.as_ref())
    }

    pub fn identifier(&self) -> Identifier {
        Identifier(self.extractor(self.id.as_ref()))
    }
}

/// Tells jobs apart, and names them.
pub struct Identifier(Option<Extractor>);

impl Identifier {
    /// The value of `--id`, if that is given and the line has it.
    pub fn id<'a>(&'a mut self, line: &'a Chunk) -> Option<&'a [u8]> {
        self.find(line).ok().flatten()
    }

    /// The value of `--id` if that is given, or why the line has none.
    pub fn find<'a>(&'a mut self, line: &'a Chunk) -> Result<Option<&'a [u8]>, LossReason> {
        let Some(field) = &mut self.0 else {
            return Ok(None);
        };
        let is_column = field.is_column();
        let id = match field.find(line) {
            // A spreadsheet may add or drop the quotes around a cell, and the job stays the same.
            Ok(id) if is_column => id.trim_ascii(),
            Ok(id) => id,
            Err(Missing::Field) => b"",
            Err(Missing::Json) => return Err(LossReason::NotJson),
        };
        if id.is_empty() {
            return Err(LossReason::IdMissing);
        }
        Ok(Some(id))
    }

    pub fn is_whole_line(&self) -> bool {
        self.0.as_ref().is_some_and(Extractor::is_whole_line)
    }

    pub fn identity(&mut self, line: &Chunk) -> Identity {
        Identity {
            id: self.id(line).map(Digest::of),
            text: line.digest(),
        }
    }

    /// The job's name as its command gets it: the `--id`, or else the line's number.
    pub fn name(&mut self, line: &Chunk) -> Vec<u8> {
        match self.id(line) {
            Some(id) => id.to_vec(),
            None => line.first.to_string().into_bytes(),
        }
    }

    /// What a message shows of a job.
    pub fn describe(&mut self, line: &Chunk) -> String {
        secret::for_message(self.id(line).unwrap_or(line.text()))
    }
}
