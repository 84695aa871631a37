//! The real dispatcher, bucket and limiter together, in virtual time.

mod far_side;
mod mixed_options;
mod outages;
mod scenario;
mod servers;
