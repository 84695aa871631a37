//! Opens a file of results, and reads what earlier runs have put there.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::result_format::{START, StoredResult};
use crate::model::framing::Framing;
use crate::os::spool::Spool;
use crate::records::append::AppendFile;

const BUFFER_SIZE: usize = 64 << 10;

/// The members of a record that a later run reads are within this many bytes of its start, unless
/// its id is longer.
const MAX_HEAD_LENGTH: u64 = 64 << 10;

pub fn open(path: &Path) -> io::Result<AppendFile> {
    let results = AppendFile::open(path, Framing::Newline)?;
    if !results.lock() {
        return Err(io::Error::other("another leaky is using it"));
    }
    repaired(results)
}

/// Opens a spare file, which the lock on its log or queue covers. A lock of its own could still be
/// held by a command that was being started when the file was last closed.
pub fn open_spare(path: &Path) -> io::Result<AppendFile> {
    repaired(AppendFile::open(path, Framing::Newline)?)
}

/// Removes a last result that a kill has cut off.
fn repaired(mut results: AppendFile) -> io::Result<AppendFile> {
    if results.is_regular
        && let Some(start) =
            start_of_torn_result(&File::open(&results.path)?, results.file.metadata()?.len())?
    {
        results.file.set_len(start)?;
    }
    results.terminate_last_record()?;
    Ok(results)
}

/// Adds the `kept` results, unless a run that was killed has just done so.
pub fn add_once(results: &mut AppendFile, kept: &Spool) -> io::Result<()> {
    let is_there = results.is_regular && ends_with(File::open(&results.path)?, kept)?;
    let offset = if is_there { kept.len() } else { 0 };
    results.commit(|file| kept.copy_to(offset, file))
}

fn ends_with(mut file: File, end: &Spool) -> io::Result<bool> {
    let Some(start) = file.metadata()?.len().checked_sub(end.len()) else {
        return Ok(false);
    };
    file.seek(SeekFrom::Start(start))?;
    let wanted = BufReader::new(end.reader(0)).bytes();
    for (found, wanted) in BufReader::new(file).bytes().zip(wanted) {
        if found? != wanted? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Where a record lies in its file, without its newline.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: u64,
    pub end: u64,
}

/// Visits the whole records of a regular file, from `offset` on.
pub fn each_result(
    path: &Path,
    offset: u64,
    mut visit: impl FnMut(StoredResult, Span),
) -> io::Result<()> {
    if !path.is_file() {
        return Ok(());
    }
    let file = File::open(path)?;
    // A run may be adding to the file, so only what is there now is read.
    let length = file.metadata()?.len();
    let end = start_of_torn_result(&file, length)?.unwrap_or(length);
    let is_last_terminated = start_of_last_line(&file, end)? == end;
    (&file).seek(SeekFrom::Start(offset))?;
    let mut reader = BufReader::with_capacity(BUFFER_SIZE, file.take(end.saturating_sub(offset)));
    let (mut start, mut position) = (Vec::new(), offset);
    while reader
        .by_ref()
        .take(MAX_HEAD_LENGTH)
        .read_until(b'\n', &mut start)?
        > 0
    {
        let mut length = start.len() as u64;
        if !start.ends_with(b"\n") {
            length += reader.skip_until(b'\n')? as u64;
        }
        let next = position + length;
        if let Some(result) = StoredResult::of(&start) {
            let is_terminated = next < end || is_last_terminated;
            let end = next - u64::from(is_terminated);
            visit(
                result,
                Span {
                    start: position,
                    end,
                },
            );
        }
        position = next;
        start.clear();
    }
    Ok(())
}

/// Where the last line of the first `length` bytes begins, if it is a result that a kill has cut off.
fn start_of_torn_result(readable: &File, length: u64) -> io::Result<Option<u64>> {
    let start = start_of_last_line(readable, length)?;
    if start == length {
        return Ok(None);
    }
    let mut first_bytes = vec![0; START.len().min((length - start) as usize)];
    readable.read_exact_at(&mut first_bytes, start)?;
    let mut rest = BufReader::new(readable);
    rest.seek_relative(start as i64)?;
    let rest = rest.take(length - start);
    let is_whole = serde_json::from_reader::<_, serde::de::IgnoredAny>(rest).is_ok();
    let is_torn = START.starts_with(&first_bytes) && !is_whole;
    Ok(is_torn.then_some(start))
}

fn start_of_last_line(file: &File, length: u64) -> io::Result<u64> {
    let mut block = vec![0; BUFFER_SIZE];
    let mut end = length;
    while end > 0 {
        let start = end.saturating_sub(BUFFER_SIZE as u64);
        let block = &mut block[..(end - start) as usize];
        file.read_exact_at(block, start)?;
        if let Some(at) = memchr::memrchr(b'\n', block) {
            return Ok(start + at as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}
