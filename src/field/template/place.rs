//! Finds the places in one word of a command where the line, or a field of it, goes.

use crate::field::Field;

/// How a value is written into its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Plain,
    Url,
    Json,
}

#[derive(Clone, Debug)]
pub enum Value {
    Line,
    LineNumber,
    Field(Field),
}

#[derive(Clone, Debug)]
pub struct Place {
    pub value: Value,
    pub encoding: Encoding,
    /// The place as it was written, braces and all.
    pub text: String,
}

impl Place {
    /// Whether this is `{}`, which is a place even without `--fields`.
    pub fn is_bare(&self) -> bool {
        self.text == "{}"
    }
}

#[derive(Clone, Debug)]
pub enum Part<P> {
    Text(Vec<u8>),
    Place(P),
}

/// Whether braces after this text are those of a shell's or of curl's own variables.
fn opens_variable(before: &[u8]) -> bool {
    let openings = ["$", "%", "%header", "%output", "%time"];
    openings
        .iter()
        .any(|opening| before.ends_with(opening.as_bytes()))
}

/// Splits a word at everything that looks like a place.
pub fn split(word: &[u8]) -> Vec<Part<Place>> {
    let mut parts = Vec::new();
    let mut text = Vec::new();
    let mut at = 0;
    while at < word.len() {
        let is_anothers = opens_variable(&word[..at]);
        match place_at(&word[at..]).filter(|place| place.is_bare() || !is_anothers) {
            Some(place) => {
                at += place.text.len();
                if !text.is_empty() {
                    parts.push(Part::Text(std::mem::take(&mut text)));
                }
                parts.push(Part::Place(place));
            }
            None => {
                text.push(word[at]);
                at += 1;
            }
        }
    }
    if !text.is_empty() {
        parts.push(Part::Text(text));
    }
    parts
}

/// The place that `rest` starts with, if there is one.
fn place_at(rest: &[u8]) -> Option<Place> {
    let inside = rest.strip_prefix(b"{")?;
    // A pattern may have braces of its own.
    if inside.starts_with(b"/") {
        return memchr::memchr_iter(b'}', inside)
            .take(16)
            .find_map(|end| parse(&inside[..end]).filter(is_pattern));
    }
    let end = memchr::memchr2(b'{', b'}', inside).filter(|&end| inside[end] == b'}')?;
    parse(&inside[..end])
}

fn is_pattern(place: &Place) -> bool {
    matches!(place.value, Value::Field(Field::Pattern(_)))
}

fn parse(inside: &[u8]) -> Option<Place> {
    let inside = str::from_utf8(inside).ok()?;
    let (name, encoding) = match inside.rsplit_once(':') {
        Some((name, suffix)) if suffix.eq_ignore_ascii_case("url") => (name, Encoding::Url),
        Some((name, suffix)) if suffix.eq_ignore_ascii_case("json") => (name, Encoding::Json),
        _ => (inside, Encoding::Plain),
    };
    let value = match name {
        "" => Value::Line,
        "#" => Value::LineNumber,
        // JSON and GraphQL have braces around text like this.
        _ if name.trim() != name || name.starts_with('"') => return None,
        _ => Value::Field(name.parse().ok()?),
    };
    Some(Place {
        value,
        encoding,
        text: format!("{{{inside}}}"),
    })
}
