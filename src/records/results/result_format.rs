//! One result, as a line of JSON. A job's output may be far larger than memory, so it is streamed.

use std::borrow::Cow;
use std::io::{self, Read, Write};

use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderWriter;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::base64::Base64;
use serde_with::{serde_as, skip_serializing_none};

use super::credentials::{hidden_in_stderr, hidden_in_stdout};
use crate::model::cause::Cause;
use crate::model::digest::Digest;
use crate::os::spool::Spool;

pub const VERSION: u32 = 1;

/// What every record starts with.
pub const START: &[u8] = br#"{"version":"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    Failed,
    Unknown,
}

/// The members that come before the output. A later run reads those before the line, and no more.
#[serde_as]
#[skip_serializing_none]
#[derive(Serialize)]
pub struct ResultHead<'a> {
    pub version: u32,
    pub digest: Digest,
    pub outcome: Verdict,
    pub id: Value,
    pub queue_id: Option<u64>,
    #[serde(flatten)]
    pub cause: Cause,
    pub attempts: u16,
    pub line: Cow<'a, str>,
    /// The line, if it is not text.
    #[serde_as(as = "Option<Base64>")]
    pub line_base64: Option<&'a [u8]>,
}

/// The members that a later run needs.
#[derive(Deserialize)]
pub struct StoredResult {
    pub version: u32,
    pub digest: Digest,
    pub outcome: Verdict,
    pub id: Value,
    pub queue_id: Option<u64>,
    pub attempts: u16,
    #[serde(flatten)]
    cause: Cause,
}

impl StoredResult {
    /// Parses the members that come before the line, from the first bytes of a record.
    pub fn of(record: &[u8]) -> Option<Self> {
        let end = memchr::memmem::find(record, br#","line":"#)?;
        let result: Self = serde_json::from_slice(&[&record[..end], b"}"].concat()).ok()?;
        (result.version <= VERSION).then_some(result)
    }

    /// Whether it tells how an attempt ended, and not just that a line was not run.
    pub fn is_of_attempt(&self) -> bool {
        self.cause.is_of_attempt()
    }

    /// Whether it calls a 503 throttled, as results did up to 0.3.0.
    pub fn is_outdated(&self) -> bool {
        self.cause.throttled && !self.cause.clone().upgraded().throttled
    }

    /// Why the attempt failed, if it did.
    pub fn cause(&self) -> Option<Cause> {
        (self.outcome != Verdict::Ok).then(|| self.cause.clone().upgraded())
    }
}

pub fn write(
    head: &ResultHead,
    stdout: &Spool,
    stderr: &Spool,
    file: &mut dyn Write,
) -> io::Result<()> {
    let mut members = serde_json::to_vec(head)?;
    // The closing brace comes after the output.
    members.pop();
    file.write_all(&members)?;
    if is_text(stdout)? {
        file.write_all(br#","stdout":""#)?;
        write_text(hidden_in_stdout(stdout)?, file)?;
    } else {
        file.write_all(br#","stdout_base64":""#)?;
        let mut encoder = EncoderWriter::new(&mut *file, &STANDARD);
        io::copy(&mut hidden_in_stdout(stdout)?, &mut encoder)?;
        encoder.finish()?;
    }
    file.write_all(br#"","stderr":""#)?;
    write_text(hidden_in_stderr(stderr), file)?;
    file.write_all(b"\"}\n")
}

/// Visits the output in blocks that do not end in the middle of a character.
fn each_block(
    mut reader: impl Read,
    mut visit: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    const BLOCK: u64 = 64 << 10;
    let mut block = Vec::new();
    while reader.by_ref().take(BLOCK).read_to_end(&mut block)? > 0 {
        // The last character may go on in the next block, so it waits for that.
        let is_continuation = |byte: &&u8| **byte & 0xC0 == 0x80;
        let last_bytes = block.iter().rev().take(3);
        let last_character = 1 + last_bytes.take_while(is_continuation).count();
        let end = block.len().saturating_sub(last_character);
        visit(&block[..end])?;
        block.drain(..end);
    }
    visit(&block)
}

fn is_text(output: &Spool) -> io::Result<bool> {
    let mut is_text = true;
    each_block(output.reader(0), |block| {
        is_text = is_text && str::from_utf8(block).is_ok();
        Ok(())
    })?;
    Ok(is_text)
}

/// Writes the output as the inside of a JSON string.
fn write_text(output: impl Read, file: &mut dyn Write) -> io::Result<()> {
    each_block(output, |block| {
        let quoted = serde_json::to_vec(&String::from_utf8_lossy(block))?;
        file.write_all(&quoted[1..quoted.len() - 1])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn characters_that_straddle_blocks_stay_whole() {
        for padding in 0..4 {
            let text = "x".repeat(padding) + &"🙂é\"".repeat(40_000);
            let mut output = Spool::default();
            output.push(text.as_bytes(), None).unwrap();
            let mut json = b"\"".to_vec();
            write_text(output.reader(0), &mut json).unwrap();
            json.push(b'"');
            assert!(is_text(&output).unwrap());
            assert!(serde_json::from_slice::<String>(&json).unwrap() == text);
        }
    }
}
