//! Tells the observer how long the lines that have got a place should wait.

use std::time::Duration;

use crate::model::event::{Event, Observer};
use crate::model::item::Item;
use crate::pace::{Charge, Cost, Ledger, Time};

/// What stands ahead of an incoming line in the queue.
#[derive(Clone, Copy)]
pub struct Ahead {
    /// The lines of the incoming line's own key.
    pub own: Cost,
    /// All the lines that will leave before it.
    pub all: Cost,
}

impl Ahead {
    fn behind(self, lines: Cost) -> Self {
        Self {
            own: self.own + lines,
            all: self.all + lines,
        }
    }

    /// About how long a line waits behind this much.
    pub fn wait(self, line: Charge, ledger: &Ledger, now: Time) -> Duration {
        ledger.forecast(line, self.all, self.own, now).at - now
    }
}

/// Gives receipts to consecutive lines that have all got a place.
///
/// A later line never waits less than an earlier one. So the lines are halved until the first and
/// the last of a part wait alike, and that part then shares one receipt.
pub fn give_to_all<T: Item>(
    mut lines: T,
    ahead: Ahead,
    ledger: &Ledger,
    now: Time,
    observer: &mut dyn Observer,
) {
    let count = lines.cost().lines;
    let first_wait = ahead.wait(lines.first_charge(), ledger, now);
    if count > 1 {
        let before_last = lines.cost_of(count - 1);
        let last = Charge::new(lines.key(), lines.cost() - before_last);
        let last_wait = ahead.behind(before_last).wait(last, ledger, now);
        if last_wait.as_millis() != first_wait.as_millis() {
            let half = lines.cost_of(count / 2);
            give_to_all(lines.split_front(half), ahead, ledger, now, observer);
            give_to_all(lines, ahead.behind(half), ledger, now, observer);
            return;
        }
    }
    observer.emit(Event::Accepted(lines.chunk(), first_wait));
}
