//! The key and the `--id` of each job in a queue. They are worked out once, by the fields of the
//! last worker, and stored with the job.

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use crate::field::{Extractor, Field, Identifier, Schema};
use crate::model::chunk::{Chunk, LineNumber};
use crate::model::digest::Digest;
use crate::model::framing::Framing;
use crate::table::{Headers, Table};

/// A worker's `--key`, `--id` and `--delimiter`, as they were written.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LabelFields {
    pub key: Option<String>,
    pub id: Option<String>,
    pub delimiter: Option<u8>,
}

/// The digests of a job's key and `--id`, as far as the worker has those options. The lines that
/// lack the key's field share the default key.
#[derive(Clone, Copy, Default)]
pub struct JobLabels {
    pub key: Option<Digest>,
    pub name: Option<Digest>,
}

pub struct LabelFinder {
    key: Option<Extractor>,
    identifier: Identifier,
}

impl LabelFinder {
    pub fn new(fields: &LabelFields) -> Result<Self> {
        let parse = |spelling: &Option<String>| {
            let field = spelling.as_deref().map(str::parse::<Field>).transpose();
            field.map_err(|why| anyhow!("a field in its settings is damaged: {why}"))
        };
        let schema = Schema {
            table: Table::new(fields.delimiter, Headers::Absent),
            key: parse(&fields.key)?,
            id: parse(&fields.id)?,
        };
        Ok(Self {
            key: schema.key_extractor(),
            identifier: schema.identifier(),
        })
    }

    pub fn labels_of(&mut self, line: &Chunk) -> JobLabels {
        let key_in = |key: &mut Extractor| key.find(line).map(Digest::of).unwrap_or_default();
        JobLabels {
            key: self.key.as_mut().map(key_in),
            name: self.identifier.id(line).map(Digest::of),
        }
    }

    pub fn labels_of_text(&mut self, text: Vec<u8>) -> JobLabels {
        self.labels_of(&Chunk::new(text.into(), LineNumber(1), Framing::Newline))
    }
}
