//! Finds the places in one word of a command where the line, or a field of it, goes.

use super::Braces;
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
    /// A `?` says that the field may be empty or missing.
    pub is_optional: bool,
    /// The place as it was written, braces and all.
    pub text: String,
}

impl Place {
    /// Whether this is `{}`, which is a place even without `--fields`.
    pub fn is_bare(&self) -> bool {
        self.text == "{}"
    }

    /// Whether it has a name that is more likely a piece of code, such as `{print $1}`, than a
    /// column's.
    pub fn has_odd_name(&self) -> bool {
        let Value::Field(Field::Name(name)) = &self.value else {
            return false;
        };
        let is_ordinary = |c: char| c.is_alphanumeric() || " _-.".contains(c);
        !name.chars().all(is_ordinary)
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
pub fn split(word: &[u8], braces: Braces) -> Vec<Part<Place>> {
    let mut parts = Vec::new();
    let mut text = Vec::new();
    let mut at = 0;
    while at < word.len() {
        let is_anothers = opens_variable(&word[..at]);
        let place = place_at(&word[at..]).filter(|place| place.is_bare() || !is_anothers);
        if let Some(inner) = doubled_at(&word[at..]).filter(|_| braces == Braces::Fields) {
            text.extend_from_slice(inner);
            at += inner.len() + 2;
        } else if let Some(place) = place {
            at += place.text.len();
            if !text.is_empty() {
                parts.push(Part::Text(std::mem::take(&mut text)));
            }
            parts.push(Part::Place(place));
        } else {
            text.push(word[at]);
            at += 1;
        }
    }
    if !text.is_empty() {
        parts.push(Part::Text(text));
    }
    parts
}

/// If `rest` starts with a place in doubled braces, returns that with single ones.
fn doubled_at(rest: &[u8]) -> Option<&[u8]> {
    let inner = rest.strip_prefix(b"{")?;
    let place = place_at(inner).filter(|place| !place.has_odd_name())?;
    let (single, after) = inner.split_at(place.text.len());
    after.starts_with(b"}").then_some(single)
}

/// The first of GNU parallel's places for a part of a path, such as `{.}` or `{2/}`, in a word.
pub fn path_place_in(word: &[u8]) -> Option<String> {
    memchr::memchr_iter(b'{', word).find_map(|start| {
        let (before, rest) = word.split_at(start);
        let inside = &rest[1..memchr::memchr(b'}', rest)?];
        let inside = str::from_utf8(inside).ok()?;
        let modifier = inside.trim_start_matches(|c: char| c.is_ascii_digit());
        let is_anothers = opens_variable(before) || before.ends_with(b"{");
        let is_path_place = [".", "/", "//", "/."].contains(&modifier) && !is_anothers;
        is_path_place.then(|| format!("{{{inside}}}"))
    })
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
    let (name, is_optional) = match name.strip_suffix('?') {
        Some(name) if !name.is_empty() => (name, true),
        _ => (name, false),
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
        is_optional,
        text: format!("{{{inside}}}"),
    })
}
