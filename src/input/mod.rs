//! The reader thread: it cuts the input into chunks of whole lines and sends them into the bucket.

mod checks;
mod from_queue;
mod input_size;
mod label;
mod nul_check;
mod preflight;
mod source;

use std::fs::File;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::FileType;

pub use label::{JobLabeler, Labels, Purpose};
pub use preflight::{check_files, check_unchanged};
pub use source::Source;

use self::nul_check::NulCheck;
use crate::bucket::{Arrival, Inlet};
use crate::journal::queue::Feed;
use crate::model::chunk::Chunk;
use crate::model::exit::{InputEnd, UsageError};
use crate::model::framing::Framing;
use crate::model::item::Item;
use crate::model::job::Job;
use crate::os::stderr::Stderr;
use crate::os::waker::Waker;
use crate::os::{clock, fd};
use crate::pace::Time;
use crate::report::{FileStarts, Size};
use crate::table::{FollowedBy, READ_SIZE, Requirements, Row, Rows, Table};

/// Waking the reader costs more than a read, so it does up to this many reads each time that the
/// bucket has room.
const MAX_READS_PER_WAKE: u64 = 16;

/// The reader asks the bucket for room again when it may read fewer than this many more bytes.
const MIN_READ_ALLOWANCE: u64 = 32 << 10;

/// When the bucket closes in mid-line, up to this much more is read in order to finish the line.
const MAX_BYTES_AFTER_CLOSE: usize = 256 << 10;

#[derive(Clone)]
pub struct Input {
    pub sources: Vec<Source>,
    pub framing: Framing,
    /// The total that `--size` gives.
    pub expected: Option<Size>,
    /// Whether to refuse an input that starts with NULs and no newline.
    pub checks_for_nul: bool,
}

impl Input {
    /// Whether all of the input is in regular files, which can be read ahead of the run.
    fn is_in_files(&self) -> bool {
        self.sources.iter().all(|source| source.size().is_some())
    }
}

/// Turns the rows that are read into the items that travel through the bucket.
pub trait Labeler<T>: Send {
    /// The most bytes to read at a time.
    fn read_size(&self) -> usize;

    /// Makes the reader of the rows that it labels.
    fn rows(&self, framing: Framing) -> Rows;

    /// Labels the lines that have been read, and sends them into the bucket.
    fn label(&mut self, rows: Vec<Row>, links: &Links<T>) -> Result<()>;

    /// Labels a queue's jobs, which carry their earlier attempts, and sends them into the bucket.
    fn label_jobs(&mut self, _jobs: Vec<Job>, _links: &Links<T>) {}

    /// Gives any last notices, once the input has ended.
    fn finish(&mut self) {}
}

/// The labeler of a plain run, in which chunks travel as they were read.
pub struct NoLabels;

impl Labeler<Chunk> for NoLabels {
    fn read_size(&self) -> usize {
        READ_SIZE
    }

    fn rows(&self, framing: Framing) -> Rows {
        Rows::new(framing, Table::default(), Requirements::default())
    }

    fn label(&mut self, rows: Vec<Row>, links: &Links<Chunk>) -> Result<()> {
        links.send(Vec::from_iter(rows.into_iter().filter_map(Row::into_data)).into());
        Ok(())
    }
}

/// The reader's connections to the rest of the run.
pub struct Links<T> {
    pub inlet: Inlet<T>,
    /// Wakes the reader when the bucket is closed.
    pub waker: Waker,
    pub writer: Waker,
    pub file_starts: FileStarts,
    pub stderr: Stderr,
}

impl<T: Item> Links<T> {
    pub fn send(&self, arrival: Arrival<T>) {
        self.inlet.send(arrival);
        if !self.inlet.is_backed_up() {
            self.writer.wake();
        }
    }

    /// Waits while the bucket is full, after waking the writer if it has items to collect. Returns
    /// about how many lines are worth reading next.
    fn wait_for_room(&self) -> u64 {
        if self.inlet.is_backed_up() {
            self.writer.wake();
        }
        self.inlet.wait_for_room()
    }

    fn end(&self, end: Result<InputEnd>) {
        let end = end.unwrap_or_else(|error| {
            self.stderr.say(format_args!("{error:#}"));
            if error.is::<UsageError>() {
                InputEnd::Refused
            } else {
                InputEnd::Failed
            }
        });
        if end != InputEnd::Complete {
            source::close_stdin();
        }
        self.inlet.end(end);
        self.writer.wake();
    }
}

struct Reader<'a, T> {
    links: &'a Links<T>,
    labeler: Box<dyn Labeler<T>>,
    rows: Rows,
    nul_check: NulCheck,
}

/// Starts the reader thread. It reads the `queue` if there is one, and otherwise the files of
/// `input`, and then tells how the input has ended.
pub fn spawn_reader<T: Item>(
    input: Input,
    queue: Option<Feed>,
    labeler: Box<dyn Labeler<T>>,
    links: Links<T>,
) -> Result<()> {
    let work = move || links.end(read(input, queue, labeler, &links));
    let thread = std::thread::Builder::new().spawn(work);
    thread.context("cannot start the reader")?;
    Ok(())
}

fn read<T: Item>(
    input: Input,
    queue: Option<Feed>,
    labeler: Box<dyn Labeler<T>>,
    links: &Links<T>,
) -> Result<InputEnd> {
    let mut reader = Reader {
        rows: labeler.rows(input.framing),
        nul_check: NulCheck::new(input.checks_for_nul),
        labeler,
        links,
    };
    let end = match queue {
        Some(feed) => reader.read_queue(feed),
        None => reader.read_all(&input.sources),
    };
    reader.labeler.finish();
    end
}

impl<T: Item> Reader<'_, T> {
    fn read_all(&mut self, sources: &[Source]) -> Result<InputEnd> {
        let mut input_end = InputEnd::Complete;
        for (index, source) in sources.iter().enumerate() {
            if sources.len() > 1 {
                let first = self.rows.next_line();
                self.links.file_starts.add(source.to_string(), first);
            }
            let file = source.open()?;
            self.rows.begin_file(if index + 1 < sources.len() {
                FollowedBy::AnotherFile
            } else {
                FollowedBy::Nothing
            });
            let end = self.read_file(&file);
            if end.with_context(|| format!("cannot read {source}"))? == InputEnd::Cut {
                return Ok(InputEnd::Cut);
            }
            if matches!(fd::file_type(&file), FileType::Fifo | FileType::Socket) {
                input_end = InputEnd::PipeClosed(clock::now());
            }
        }
        Ok(input_end)
    }

    /// Sends the rows of one file, until it ends or the bucket is closed.
    fn read_file(&mut self, file: &File) -> Result<InputEnd> {
        let mut bytes_after_close = 0;
        let mut read_until = 0;
        while !self.rows.has_ended() {
            if read_until < self.rows.bytes_read() + MIN_READ_ALLOWANCE {
                read_until = self.rows.bytes_read() + self.wait_for_room();
            }
            let allowed = (read_until - self.rows.bytes_read()) as usize;
            let mut max_bytes = allowed.min(self.labeler.read_size());
            if !self.wait_for_input(file) {
                if bytes_after_close == MAX_BYTES_AFTER_CLOSE || !self.can_read_after_close(file) {
                    return Ok(InputEnd::Cut);
                }
                bytes_after_close += 1;
                max_bytes = 1;
            }

            let mut rows = Vec::new();
            let tee = self.nul_check.tee(file);
            let read = self.rows.read(tee, max_bytes, &mut rows);
            self.nul_check.check()?;
            if !rows.is_empty() {
                self.labeler.label(rows, self.links)?;
            }
            read?;
        }
        Ok(InputEnd::Complete)
    }

    /// Waits while the bucket is full. Returns how many bytes are then worth reading, going by the
    /// length of the lines so far.
    fn wait_for_room(&self) -> u64 {
        let lines = self.links.wait_for_room();
        let length = self.rows.bytes_read().div_ceil(self.rows.next_line().0);
        let bytes = lines.saturating_mul(length.max(1));
        bytes.min(MAX_READS_PER_WAKE * self.labeler.read_size() as u64)
    }

    /// Waits until `file` can be read. Returns false if the bucket is closed first.
    fn wait_for_input(&self, file: &File) -> bool {
        if !fd::poll_sees_end_of(file) {
            return !self.links.inlet.is_closed();
        }
        while !self.links.inlet.is_closed() {
            let mut poll_fds = vec![PollFd::new(file, PollFlags::IN)];
            self.links.waker.sleep(&mut poll_fds, Time::NEVER);
            if !poll_fds[0].revents().is_empty() {
                return true;
            }
        }
        false
    }

    /// Whether one more byte can be read without waiting, and would either help to finish a line or
    /// show that the input had ended.
    fn can_read_after_close(&self, file: &File) -> bool {
        let is_wanted = self.rows.is_mid_row() || rustix::io::ioctl_fionread(file) == Ok(0);
        is_wanted && !fd::poll_now(file, PollFlags::IN).is_empty()
    }
}
