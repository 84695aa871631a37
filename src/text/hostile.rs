//! Seeded values for testing parsers: numbers at the edges of their types, and damaged text.

/// The numbers around which conversions and sums overflow or divide by zero.
const INTEGERS: &[u64] = &[
    0,
    1,
    2,
    60,
    1000,
    u16::MAX as u64,
    1_000_000_000,
    u32::MAX as u64 - 1,
    u32::MAX as u64 + 1,
    99_999_999_999,
    1_000_000_000_000_000_000,
    u64::MAX / 60,
    i64::MAX as u64,
    u64::MAX - 1,
    u64::MAX,
];

/// Numbers that no `u64` holds, and things that only look like numbers.
#[rustfmt::skip]
const OTHER_NUMBERS: &[&str] = &[
    "-1", "-0", "0.5", ".5", "1.", "0.000000001", "0.999999999", "1e-320", "1e19", "1e308", "1e999",
    "inf", "-inf", "NaN", "+1", "1_000", "18446744073709551616", "18446744073709551615.999999999",
    "340282366920938463463374607431768211456", "٣",
];

const TIME_UNITS: &[&str] = &["ns", "µs", "ms", "s", "m", "h", "d", "w", "months", "y"];

const DATES: &[&str] = &[
    "Sat, 02 Jan 2027 10:00:30 GMT",
    "Fri, 31 Dec 9999 23:59:59 GMT",
    "Thursday, 01-Jan-70 00:00:00 GMT",
    "Sun Nov  6 08:49:37 1994",
    "2027-01-02T10:00:40.5Z",
    "9999-12-31T23:59:60.999999999Z",
    "9999-12-31T23:59:59-255:255",
    "1970-01-01T00:00:00Z",
    "1970-01-01T00:00:00+23:59",
];

/// Separators, and characters that take several bytes or change their length with their case.
const CHARACTERS: &str = " \t\n\0\"\\/.,;:=+-_09eZT{}[]µİẞ\u{a0}\u{feff}🙂";

pub struct Hostile(pub fastrand::Rng);

impl Hostile {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }

    pub fn integer(&mut self) -> u64 {
        self.pick(INTEGERS)
    }

    pub fn number(&mut self) -> String {
        match self.0.u8(..3) {
            0 => self.pick(OTHER_NUMBERS).into(),
            _ => self.integer().to_string(),
        }
    }

    pub fn duration(&mut self) -> String {
        // After one of these terms, a sum is about to carry or to overflow.
        let first = self.pick(&["", "", "1h ", "999999999ns", "18446744073709551615s"]);
        let text = format!("{first}{}{}", self.number(), self.pick(TIME_UNITS));
        self.maybe_damaged(&text)
    }

    pub fn date(&mut self) -> String {
        let date = self.pick(DATES);
        self.maybe_damaged(date)
    }

    /// A number, a duration or a date.
    pub fn value(&mut self) -> String {
        let kind = self.pick(&[Self::number, Self::duration, Self::date]);
        kind(self)
    }

    /// Half of the time, replaces a few characters of `text`, or cuts it short.
    pub fn maybe_damaged(&mut self, text: &str) -> String {
        let mut characters: Vec<char> = text.chars().collect();
        while self.0.bool() {
            let start = self.0.usize(..=characters.len());
            let end = characters.len().min(start + self.0.usize(..3));
            let odd = self.0.choice(CHARACTERS.chars().collect::<Vec<_>>());
            match self.0.u8(..6) {
                0 => characters.truncate(start),
                1 => drop(characters.drain(start..end)),
                2 => drop(characters.splice(start..end, self.number().chars())),
                _ => drop(characters.splice(start..end, odd)),
            }
        }
        characters.into_iter().collect()
    }

    /// Gives some members of a JSON object hostile values of their own types, and removes a few.
    pub fn json_object(&mut self, object: &str) -> String {
        use serde_json::{Map, Value};

        let object: Map<String, Value> = serde_json::from_str(object).unwrap();
        let mut members = Vec::new();
        for (name, value) in object {
            let value = match (self.0.u8(..64), value) {
                (0, _) => continue,
                (1..12, Value::Number(_)) => self.number(),
                (1..12, Value::String(_)) if name == "time" => Value::from(self.date()).to_string(),
                (1..4, Value::String(text)) => Value::from(self.maybe_damaged(&text)).to_string(),
                (_, value) => value.to_string(),
            };
            members.push(format!(r#""{name}":{value}"#));
        }
        // Readers rely on the places of these two members.
        members.sort_by_key(|it| (!it.starts_with(r#""event""#), it.starts_with(r#""line""#)));
        format!("{{{}}}", members.join(","))
    }
}
