//! The operating system: the clock, sleeping, signals and descriptors.

pub mod alarm;
pub mod clock;
pub mod descriptor;
pub mod disk;
pub mod fd;
pub mod process;
pub mod signals;
pub mod spool;
pub mod status_row;
pub mod stderr;
pub mod unread;
pub mod waker;
