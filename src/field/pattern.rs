//! A `/pattern/` field: the first capture group of a regular expression, or else its match.

use regex::bytes::{CaptureLocations, Regex};

#[derive(Clone, Debug)]
pub struct Pattern {
    regex: Regex,
    groups: CaptureLocations,
}

impl Pattern {
    pub fn new(pattern: &str) -> Result<Self, String> {
        let regex = Regex::new(pattern).map_err(|error| error.to_string())?;
        let groups = regex.capture_locations();
        Ok(Self { regex, groups })
    }

    pub fn find<'a>(&mut self, line: &'a [u8]) -> Option<&'a [u8]> {
        self.regex.captures_read(&mut self.groups, line)?;
        let mut numbers = (1..self.groups.len()).chain([0]);
        let (start, end) = numbers.find_map(|number| self.groups.get(number))?;
        Some(&line[start..end])
    }
}
