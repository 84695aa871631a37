//! The real dispatcher, bucket and limiter together, in virtual time.

mod far_side;
mod servers;
