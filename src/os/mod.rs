//! The operating system: the clock, sleeping, signals and descriptors.

pub mod clock;
pub mod fd;
pub mod signals;
pub mod stderr;
pub mod waker;
