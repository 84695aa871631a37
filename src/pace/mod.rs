//! The pacing arithmetic. It is told the time and answers with a deadline: no clock, thread or I/O.
//!
//! A `--quota` is a sliding [`Window`]. A `--rate` is that window plus even [`Spacing`].
//! An [`Account`] holds both for every [`Rule`] of one scope, and checks and charges them together.

mod account;
mod cost;
mod limit;
mod spacing;
mod time;
mod window;

pub use account::{Account, RuleState};
pub use cost::{Cost, POINT, Unit};
pub use limit::{Limit, Rule, Rules, Scope};
pub use spacing::{CATCH_UP, Spacing};
pub use time::{Due, Moment, Time};
pub use window::Window;
