//! The thread that passes on the output of commands, so that a slow consumer holds up only the job
//! slots and never the dispatcher.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender, unbounded};

use super::Plan;
use super::child::{Attempt, Recipient};
use super::delivery::Delivery;
use crate::model::event::Disposition;
use crate::model::outcome::Outcome;
use crate::os::spool::Spool;
use crate::os::stderr::Stderr;
use crate::os::waker::Waker;
use crate::pace::Time;
use crate::records::results::{NewResult, Results, Unwritten};

/// An attempt whose output is to be printed or stored, and whether its job will be retried.
type Task = (Box<Attempt>, Disposition);

/// A task that has been carried out.
pub struct Printed {
    /// This is `None` if the task was to pass on the output that an earlier run kept.
    pub attempt: Option<Task>,
    /// Why the run cannot go on, if it cannot.
    pub failure: Option<io::Error>,
}

pub struct Printer {
    tasks: Option<Sender<Task>>,
    printed: Receiver<Printed>,
    thread: Option<JoinHandle<()>>,
    recipient: Recipient,
    /// When each unfinished task was submitted, oldest first.
    pending: VecDeque<Time>,
}

impl Printer {
    /// Starts the thread. In a resumed run, it first passes on the output that an earlier run kept.
    pub fn spawn(
        plan: &Plan,
        results: Option<Results>,
        stderr: Stderr,
        dispatcher: Waker,
    ) -> io::Result<Self> {
        let mut delivery = Delivery::new(plan.kept_output(), stderr.clone());
        let is_resumed = plan.resume.is_on();
        let (tasks, inbox) = unbounded::<Task>();
        let (outbox, printed) = unbounded();
        let thread = std::thread::Builder::new().spawn(move || {
            let hand_back = |attempt, failure| {
                let _ = outbox.send(Printed { attempt, failure });
                dispatcher.wake();
            };
            if is_resumed {
                hand_back(None, delivery.resume().err());
            }
            for first in &inbox {
                let mut tasks = vec![first];
                let mut failure = match &results {
                    Some(results) => {
                        tasks.extend(inbox.try_iter());
                        add_results(&mut tasks, results, &stderr)
                    }
                    None => print(&mut tasks[0], &mut delivery, &stderr),
                };
                for task in tasks {
                    hand_back(Some(task), failure.take());
                }
            }
            delivery.finish();
        })?;
        Ok(Self {
            tasks: Some(tasks),
            printed,
            thread: Some(thread),
            recipient: plan.recipient,
            pending: is_resumed.then_some(Time::ZERO).into_iter().collect(),
        })
    }

    /// Whether the attempt has output to print, or a result to store.
    pub fn has_work_for(&self, attempt: &Attempt) -> bool {
        let is_silent = attempt.stdout.is_empty() && attempt.stderr.is_empty();
        !is_silent || self.recipient == Recipient::Results
    }

    pub fn print(&mut self, attempt: Attempt, disposition: Disposition, now: Time) {
        if let Some(tasks) = &self.tasks
            && tasks.send((attempt.into(), disposition)).is_ok()
        {
            self.pending.push_back(now);
        }
    }

    pub fn receive(&mut self) -> Option<Printed> {
        let printed = self.printed.try_recv().ok()?;
        self.pending.pop_front();
        Some(printed)
    }

    /// How many job slots the unfinished tasks hold. Output for stdout holds its slot until it is
    /// written. A result holds one only if it has been pending since `waiting_since` or earlier, so
    /// that the usual wait for the disk does not delay the next job.
    pub fn slots_held(&self, waiting_since: Time) -> usize {
        match self.recipient {
            Recipient::Results => self
                .pending
                .partition_point(|&given| given <= waiting_since),
            Recipient::Streams => self.pending.len(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }
}

impl Drop for Printer {
    /// Waits until the thread has printed or stored all the output.
    fn drop(&mut self) {
        self.tasks = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn print(task: &mut Task, delivery: &mut Delivery, stderr: &Stderr) -> Option<io::Error> {
    let (attempt, disposition) = task;
    let output = std::mem::take(&mut attempt.stdout);
    let mut failure = None;
    if *disposition == Disposition::Done && !output.is_empty() {
        let errors = delivery.deliver(attempt.job.line.first, output);
        if let Some(loss) = errors.loss {
            attempt.outcome = Outcome::OutputLost(loss.to_string());
        }
        failure = errors.failure;
    }
    pass_on(&attempt.stderr, stderr);
    failure
}

/// Stores a result for each attempt that is its job's last. Returns the error if that fails.
fn add_results(tasks: &mut [Task], results: &Results, messages: &Stderr) -> Option<io::Error> {
    let last = tasks
        .iter_mut()
        .filter(|(_, disposition)| *disposition == Disposition::Done);
    let attempts = Vec::from_iter(last.map(|(attempt, _)| attempt));
    if attempts.is_empty() {
        return None;
    }
    let new = Vec::from_iter(attempts.iter().map(|attempt| NewResult {
        job: &attempt.job,
        outcome: &attempt.outcome,
        reply: &attempt.reply,
        stdout: &attempt.stdout,
        stderr: &attempt.stderr,
    }));
    let Unwritten { error, kept_in } = results.add(&new).err()?;
    for attempt in attempts {
        match &kept_in {
            Some(path) => messages.say(format_args!(
                "the result of line {} is kept in {}",
                attempt.job.line.first,
                path.display()
            )),
            None => attempt.outcome = Outcome::OutputLost(error.to_string()),
        }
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
