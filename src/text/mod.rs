//! How things are written for people: amounts, times, and lines without their secrets.

pub mod secret;
pub mod spelling;
