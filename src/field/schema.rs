//! What the command line says about the lines that every stage may need: their key and their id.

use super::{Extractor, Field, Table};
use crate::model::chunk::Chunk;
use crate::model::digest::Digest;
use crate::model::history::Identity;
use crate::model::secret;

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
        self.0.as_mut()?.find(line).ok()
    }

    pub fn is_whole_line(&self) -> bool {
        self.0.as_ref().is_some_and(Extractor::is_whole_line)
    }

    /// Whether `--id` is given, and the line lacks it.
    pub fn lacks_id(&mut self, line: &Chunk) -> bool {
        self.0.is_some() && self.id(line).is_none()
    }

    pub fn identity(&mut self, line: &Chunk) -> Identity {
        Identity {
            id: self.id(line).map(Digest::of),
            text: line.digest(),
        }
    }

    /// What a command is told that its job is called.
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
