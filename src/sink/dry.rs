//! The sink of a dry run: it takes every line at once, and prints the command that would run.

use std::io::{BufWriter, Stdout, Write};
use std::os::unix::ffi::OsStrExt;

use shlex::bytes::Quoter;

use super::{Feedback, Sink};
use crate::bucket::Readiness;
use crate::field::{Feed, Filler, Table, Template};
use crate::model::chunk::Chunk;
use crate::model::event::{Bottleneck, Event, Observer};
use crate::model::exit::Stop;
use crate::model::item::Item;
use crate::pace::{Cost, Time};

pub struct Dry {
    template: Option<Template>,
    table: Table,
    /// It is made at the first line, by when any header has been read.
    filler: Option<Filler>,
    stdout: BufWriter<Stdout>,
}

impl Dry {
    pub fn new(template: Option<Template>, table: Table) -> Self {
        Self {
            template,
            table,
            filler: None,
            stdout: BufWriter::with_capacity(64 << 10, std::io::stdout()),
        }
    }

    fn print(&mut self, line: &Chunk) -> Result<(), Stop> {
        let Some(template) = &self.template else {
            return Ok(());
        };
        let filler = match &mut self.filler {
            Some(filler) => filler,
            None => self
                .filler
                .insert(template.filler(&self.table).map_err(anyhow::Error::from)?),
        };
        let quoter = Quoter::new().allow_nul(true);
        let mut text = Vec::new();
        if template.feed == Feed::Stdin {
            let format = if line.framing.terminator() == Some(0) {
                r"'%s\0'"
            } else {
                r"'%s\n'"
            };
            text.extend(format!("printf {format} ").bytes());
            text.extend(quoter.quote(&line.clean_text()).unwrap_or_default().iter());
            text.extend(b" | ");
        }
        // The reader has refused every line that does not fit the command.
        let words = filler.fill(line).unwrap_or_default();
        let command = quoter.join(words.iter().map(|word| word.as_bytes()));
        text.extend(command.unwrap_or_default());
        text.push(b'\n');
        self.stdout.write_all(&text).map_err(Stop::of_stdout)
    }
}

impl<T: Item> Sink<T> for Dry {
    fn poll(
        &mut self,
        _: Time,
        _: &mut dyn Observer,
        _: &mut Vec<Feedback<T>>,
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

    fn bottleneck(&self) -> Bottleneck {
        Bottleneck::Consumer
    }

    fn stop(&mut self, _: Time) {}

    fn take_back(&mut self, _: &mut dyn Observer) -> Vec<T> {
        Vec::new()
    }
}
