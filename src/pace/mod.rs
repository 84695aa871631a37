//! The pacing arithmetic. It is told the time and answers with a deadline, and has no clock,
//! thread or I/O of its own.
//!
//! A `--quota` is a sliding [`Window`]. A `--rate` is such a window plus even [`Spacing`].
//! An [`Account`] holds both for every [`Rule`] of one scope, and a [`Ledger`] holds the account
//! that all lines share and one for each key.

mod account;
mod booking;
mod change;
mod cost;
mod forecast;
mod learned;
mod ledger;
mod limit;
mod spacing;
mod stored_form;
mod time;
mod window;

pub use account::{Account, RuleState};
pub use booking::{LeaseBounds, LeaseRequest};
pub use change::{Burst, Change};
pub use cost::{Cost, POINT, Unit};
pub use forecast::Forecast;
pub use learned::{Feedback, Learned, Outage, Response};
pub use ledger::{Adjustment, Charge, Key, KeyMap, Learning, Ledger, Reservation, Wait};
pub use limit::{Limit, Rule, Rules, Scope};
pub use spacing::{CATCH_UP, Spacing};
pub use time::{Due, Moment, Time};
pub use window::Window;
