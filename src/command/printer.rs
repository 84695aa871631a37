//! The thread that passes on the output of commands, so that a slow consumer holds up only the job
//! slots and never the writer.

use std::io::{self, Read};
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender, unbounded};

use super::child::Attempt;
use super::delivery::Delivery;
use crate::model::event::Sequel;
use crate::model::outcome::Outcome;
use crate::os::spool::Spool;
use crate::os::stderr::Stderr;
use crate::os::waker::Waker;
use crate::records::results::{Results, Unwritten};

pub enum Task {
    /// Pass on the output that an earlier run kept.
    Resume,
    Print(Box<Attempt>, Sequel),
}

/// A task that has been carried out.
pub struct Printed {
    pub task: Task,
    /// Why the run cannot go on, if it cannot.
    pub failure: Option<io::Error>,
}

pub struct Printer {
    tasks: Option<Sender<Task>>,
    printed: Receiver<Printed>,
    thread: Option<JoinHandle<()>>,
    pending: usize,
}

impl Printer {
    pub fn spawn(
        mut delivery: Delivery,
        results: Option<Results>,
        stderr: Stderr,
        writer: Waker,
    ) -> io::Result<Self> {
        let (tasks, inbox) = unbounded();
        let (outbox, printed) = unbounded();
        let thread = std::thread::Builder::new().spawn(move || {
            for mut task in inbox {
                let failure = match &mut task {
                    Task::Resume => delivery.resume().err(),
                    Task::Print(attempt, sequel) => match &results {
                        Some(results) => add_result(attempt, *sequel, results, &stderr),
                        None => print(attempt, *sequel, &mut delivery, &stderr),
                    },
                };
                let _ = outbox.send(Printed { task, failure });
                writer.wake();
            }
            delivery.finish();
        })?;
        Ok(Self {
            tasks: Some(tasks),
            printed,
            thread: Some(thread),
            pending: 0,
        })
    }

    pub fn send(&mut self, task: Task) {
        if let Some(tasks) = &self.tasks
            && tasks.send(task).is_ok()
        {
            self.pending += 1;
        }
    }

    pub fn receive(&mut self) -> Option<Printed> {
        let printed = self.printed.try_recv().ok()?;
        self.pending -= 1;
        Some(printed)
    }

    /// How many tasks have not been handed back yet.
    pub fn pending(&self) -> usize {
        self.pending
    }
}

impl Drop for Printer {
    /// Waits until the thread has made the last of the output safe.
    fn drop(&mut self) {
        self.tasks = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn print(
    attempt: &mut Attempt,
    sequel: Sequel,
    delivery: &mut Delivery,
    stderr: &Stderr,
) -> Option<io::Error> {
    let output = std::mem::take(&mut attempt.stdout);
    let mut failure = None;
    if sequel == Sequel::Done && !output.is_empty() {
        let receipt = delivery.deliver(attempt.job.line.first, output);
        if let Some(loss) = receipt.loss {
            attempt.outcome = Outcome::OutputLost(loss.to_string());
        }
        failure = receipt.failure;
    }
    pass_on(&attempt.stderr, stderr);
    failure
}

fn add_result(
    attempt: &mut Attempt,
    sequel: Sequel,
    results: &Results,
    messages: &Stderr,
) -> Option<io::Error> {
    if sequel == Sequel::Retry {
        return None;
    }
    let Attempt {
        job,
        outcome,
        stdout,
        stderr,
        reply,
        ..
    } = attempt;
    let Unwritten { error, kept_in } = results.add(job, outcome, *reply, stdout, stderr).err()?;
    match kept_in {
        Some(path) => messages.say(format_args!(
            "the result of line {} is kept in {}",
            job.line.first,
            path.display()
        )),
        None => *outcome = Outcome::OutputLost(error.to_string()),
    }
    Some(io::Error::other(format!(
        "cannot write its result: {error}"
    )))
}

fn pass_on(spool: &Spool, stderr: &Stderr) {
    let mut reader = spool.reader(0);
    let mut buffer = [0; 16 << 10];
    while let Ok(read @ 1..) = reader.read(&mut buffer) {
        stderr.pass_on(&buffer[..read]);
    }
}
