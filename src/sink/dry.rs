//! The sink of a dry run: it takes every line at once, and prints the command that would run.

use std::io::{BufWriter, Stdout, Write};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;

use shlex::bytes::Quoter;

use super::{Sink, TakenLate};
use crate::bucket::Readiness;
use crate::field::{Filler, Passing, Template};
use crate::model::chunk::Chunk;
use crate::model::event::{Event, Observer};
use crate::model::exit::Stop;
use crate::model::item::Item;
use crate::pace::{Cost, Time};
use crate::table::Table;

/// The descriptor that stands for the one on which a real run gets curl's headers.
const HEADER_DESCRIPTOR: RawFd = 3;

pub struct Dry {
    /// Fills each line into the command, if the run has one.
    filler: Option<Filler>,
    stdout: BufWriter<Stdout>,
}

impl Dry {
    pub fn new(template: Option<Template>, table: Table) -> Self {
        Self {
            filler: template.map(|template| Filler::new(template, table)),
            stdout: BufWriter::with_capacity(64 << 10, std::io::stdout()),
        }
    }

    fn print(&mut self, line: &Chunk) -> Result<(), Stop> {
        let Some(filler) = &mut self.filler else {
            return Ok(());
        };
        let quoter = Quoter::new().allow_nul(true);
        let mut text = Vec::new();
        if filler.passing() == Passing::Stdin {
            let format = if line.framing.terminator() == Some(0) {
                r"'%s\0'"
            } else {
                r"'%s\n'"
            };
            text.extend(format!("printf {format} ").bytes());
            text.extend(quoter.quote(&line.clean_text()).unwrap_or_default().iter());
            text.extend(b" | ");
        }
        let mut words = filler.fill(line).map_err(anyhow::Error::from)?;
        let mut headers = None;
        if let Some(curl) = filler.curl() {
            headers = (!curl.hides_headers()).then_some(HEADER_DESCRIPTOR);
            curl.add_options(&mut words, headers);
        }
        let command = quoter.join(words.iter().map(|word| word.as_bytes()));
        text.extend(command.unwrap_or_default());
        // With its descriptor open, the command can be run as it is shown.
        if let Some(descriptor) = headers {
            text.extend(format!(" {descriptor}>/dev/null").bytes());
        }
        text.push(b'\n');
        self.stdout.write_all(&text).map_err(Stop::of_stdout)
    }
}

impl<T: Item> Sink<T> for Dry {
    fn poll(
        &mut self,
        _: Time,
        _: &mut dyn Observer,
        _: &mut Option<TakenLate>,
    ) -> Result<Readiness, Stop> {
        Ok(Readiness::Ready(Cost::UNLIMITED))
    }

    fn send(&mut self, items: Vec<T>, _: Time, observer: &mut dyn Observer) -> Result<(), Stop> {
        for item in items.iter().filter(|item| item.cost().lines > 0) {
            self.print(item.chunk())?;
            observer.emit(Event::Released(item.chunk()));
        }
        Ok(())
    }

    fn is_sending(&self) -> bool {
        false
    }

    fn is_idle(&self) -> bool {
        true
    }

    fn deadline(&self, _: Time) -> Time {
        Time::NEVER
    }

    fn stop(&mut self, _: Time) {}

    fn take_back(&mut self, _: &mut dyn Observer) -> Vec<T> {
        Vec::new()
    }
}
