//! How things are written for people: amounts, times, and lines without their secrets.

pub mod duration;
#[cfg(test)]
pub mod hostile;
pub mod secret;
pub mod spelling;
