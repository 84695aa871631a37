//! Finds the placeholders in one word of a command.

use super::Braces;
use crate::field::Field;
use crate::table::Table;

/// How a value is escaped when it is filled in.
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
    /// Text that is no field, such as `"END"`, though a header may yet have it as a name.
    Unknown(String),
}

#[derive(Clone, Debug)]
pub struct Placeholder {
    pub value: Value,
    pub encoding: Encoding,
    /// A `?` says that the field may be empty or missing.
    pub is_optional: bool,
    /// The placeholder as it was written, braces and all.
    pub text: String,
}

impl Placeholder {
    /// Whether this is `{}`, which is filled in even without `--fields`.
    pub fn is_bare(&self) -> bool {
        self.text == "{}"
    }

    /// The name, if it is more likely a piece of code, such as `{print $1}`, than a column's.
    pub fn code_like_name(&self) -> Option<&str> {
        match &self.value {
            Value::Field(Field::Name(name)) if !is_ordinary_name(name) => Some(name),
            Value::Unknown(name) => Some(name),
            _ => None,
        }
    }

    /// The names that this could mean if its suffixes belong to the name. For `{paid?:url}` they
    /// are `paid?:url` and `paid?`.
    pub fn longer_names(&self) -> Vec<String> {
        let mut readings = readings(&self.text[1..self.text.len() - 1]);
        readings.pop();
        readings.iter().map(|reading| reading.name.into()).collect()
    }
}

/// Whether a name is plain words, or words and a unit such as `Amount (EUR)`. The second form must
/// start with a capital, which tells it from awk's `exit (1)`.
fn is_ordinary_name(name: &str) -> bool {
    let has_unit = name.starts_with(char::is_uppercase) && name.ends_with(')');
    let words = match name.split_once(" (") {
        Some((words, _)) if has_unit => words,
        _ => name,
    };
    words
        .chars()
        .all(|c| c.is_alphanumeric() || " _-.".contains(c))
}

#[derive(Clone, Debug)]
pub enum Part<P> {
    Text(Vec<u8>),
    Placeholder(P),
}

/// Whether braces after this text are those of a shell's or of curl's own variables.
fn opens_variable(before: &[u8]) -> bool {
    let openings = ["$", "%", "%header", "%output", "%time"];
    openings
        .iter()
        .any(|opening| before.ends_with(opening.as_bytes()))
}

/// Splits a word into literal text and everything that looks like a placeholder.
pub fn split(word: &[u8], braces: Braces, table: &Table) -> Vec<Part<Placeholder>> {
    let mut parts = Vec::new();
    let mut text = Vec::new();
    let mut at = 0;
    while at < word.len() {
        let is_foreign = opens_variable(&word[..at]);
        let placeholder = placeholder_at(&word[at..], table)
            .filter(|placeholder| placeholder.is_bare() || !is_foreign);
        if braces == Braces::Fields
            && let Some(inner) = doubled_at(&word[at..], table)
        {
            let doubled = &word[at..at + inner.text.len() + 2];
            // Doubled braces are the escape for a placeholder, so `{{2}}` becomes `{2}`. Code needs
            // no escape and may have doubled braces of its own, so it keeps them.
            let is_code = inner
                .code_like_name()
                .is_some_and(|name| !table.has_column_near(name));
            text.extend_from_slice(if is_code {
                doubled
            } else {
                inner.text.as_bytes()
            });
            at += doubled.len();
        } else if let Some(placeholder) = placeholder {
            at += placeholder.text.len();
            if !text.is_empty() {
                parts.push(Part::Text(std::mem::take(&mut text)));
            }
            parts.push(Part::Placeholder(placeholder));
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

/// The placeholder in doubled braces that `rest` starts with, if there is one.
fn doubled_at(rest: &[u8], table: &Table) -> Option<Placeholder> {
    let inner = rest.strip_prefix(b"{")?;
    placeholder_at(inner, table)
        .filter(|placeholder| inner[placeholder.text.len()..].starts_with(b"}"))
}

/// The first of GNU parallel's placeholders for a part of a path, such as `{.}` or `{2/}`, in a
/// word.
pub fn path_placeholder_in(word: &[u8]) -> Option<String> {
    memchr::memchr_iter(b'{', word).find_map(|start| {
        let (before, rest) = word.split_at(start);
        let inside = &rest[1..memchr::memchr(b'}', rest)?];
        let inside = str::from_utf8(inside).ok()?;
        let modifier = inside.trim_start_matches(|c: char| c.is_ascii_digit());
        let is_foreign = opens_variable(before) || before.ends_with(b"{");
        let is_path_placeholder = [".", "/", "//", "/."].contains(&modifier) && !is_foreign;
        is_path_placeholder.then(|| format!("{{{inside}}}"))
    })
}

/// The placeholder that `rest` starts with, if there is one.
fn placeholder_at(rest: &[u8], table: &Table) -> Option<Placeholder> {
    let inside = rest.strip_prefix(b"{")?;
    let end = memchr::memchr2(b'{', b'}', inside).filter(|&end| inside[end] == b'}');
    let placeholder = end.and_then(|end| parse(&inside[..end], table));
    if !inside.starts_with(b"/") {
        return placeholder;
    }
    // A pattern may have braces of its own.
    let mut ends = memchr::memchr_iter(b'}', inside).take(16);
    let pattern = ends.find_map(|end| parse(&inside[..end], table).filter(is_pattern));
    pattern.or(placeholder)
}

fn is_pattern(placeholder: &Placeholder) -> bool {
    matches!(placeholder.value, Value::Field(Field::Pattern(_)))
}

/// One way to read the text in braces as a name and its suffixes.
#[derive(Clone, Copy)]
struct Reading<'a> {
    name: &'a str,
    encoding: Encoding,
    is_optional: bool,
}

/// The ways to read the text in braces, longest name first: whole, then without an encoding such as
/// `:url`, then without a `?` too.
fn readings(inside: &str) -> Vec<Reading<'_>> {
    let mut reading = Reading {
        name: inside,
        encoding: Encoding::Plain,
        is_optional: false,
    };
    let mut readings = vec![reading];
    for (suffix, encoding) in [("url", Encoding::Url), ("json", Encoding::Json)] {
        if let Some((name, typed)) = inside.rsplit_once(':')
            && typed.eq_ignore_ascii_case(suffix)
        {
            reading.name = name;
            reading.encoding = encoding;
            readings.push(reading);
        }
    }
    if let Some(name) = reading.name.strip_suffix('?')
        && !name.is_empty()
    {
        reading.name = name;
        reading.is_optional = true;
        readings.push(reading);
    }
    readings
}

/// Whether the header has this name, which then wins over any other meaning. A number that is also
/// the position of a column keeps that meaning.
fn is_column_name(name: &str, table: &Table) -> bool {
    let is_number =
        |number: usize| number.to_string() == name && (1..=table.width()).contains(&number);
    !name.is_empty()
        && name.trim() == name
        && table.has_column(name)
        && !name.parse().is_ok_and(is_number)
}

fn parse(inside: &[u8], table: &Table) -> Option<Placeholder> {
    let inside = str::from_utf8(inside).ok()?;
    let readings = readings(inside);
    let column = readings.iter().find(|it| is_column_name(it.name, table));
    let Reading {
        name,
        encoding,
        is_optional,
    } = *column.or(readings.last())?;
    let value = match name {
        _ if column.is_some() => Value::Field(Field::Name(name.into())),
        "" => Value::Line,
        "#" => Value::LineNumber,
        // Text with blanks just inside its braces is GraphQL or JSON, and no placeholder.
        _ if name.trim() != name => return None,
        _ => match name.parse() {
            Ok(Field::Name(_)) if name.starts_with(['"', '/']) => Value::Unknown(name.into()),
            Ok(field) => Value::Field(field),
            Err(_) => Value::Unknown(name.into()),
        },
    };
    Some(Placeholder {
        value,
        encoding,
        is_optional,
        text: format!("{{{inside}}}"),
    })
}
