//! A path into a JSON line, followed without building the rest of the document.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// The steps of `.choices[0]."odd name"`. A step that is a number also indexes an array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path(Vec<String>);

impl Path {
    pub fn parse(mut text: &str) -> Option<Self> {
        let mut steps = Vec::new();
        while !text.is_empty() {
            let (step, rest) = split_first_step(text)?;
            if step.is_empty() {
                return None;
            }
            steps.push(step.to_owned());
            text = rest;
        }
        if steps.is_empty() {
            return None;
        }
        Some(Self(steps))
    }

    /// Returns the contents of a string, or the JSON text of any other value. A `null` counts as
    /// missing. A string with escapes is decoded into `scratch`.
    pub fn find<'a>(
        &self,
        line: &'a [u8],
        scratch: &'a mut Vec<u8>,
    ) -> serde_json::Result<Option<&'a [u8]>> {
        let mut parser = serde_json::Deserializer::from_slice(line);
        let found = Descend(&self.0).deserialize(&mut parser)?;
        parser.end()?;
        let Some(value) = found else {
            return Ok(None);
        };
        let json = value.get();
        if json == "null" {
            return Ok(None);
        }
        let Some(between_quotes) = json.strip_circumfix('"', '"') else {
            return Ok(Some(json.as_bytes()));
        };
        if !between_quotes.contains('\\') {
            return Ok(Some(between_quotes.as_bytes()));
        }
        let decoded: String = serde_json::from_str(json)?;
        *scratch = decoded.into_bytes();
        Ok(Some(scratch))
    }
}

/// Splits a path into its first step and the rest. A step is written `."name"`, `["name"]`, `[0]`
/// or `.name`, and a dot may stand before the brackets.
fn split_first_step(text: &str) -> Option<(&str, &str)> {
    if let Some(after_quote) = text.strip_prefix(".\"") {
        return after_quote.split_once('"');
    }
    if let Some(after_bracket) = text.strip_prefix(".[").or(text.strip_prefix('[')) {
        let (inside, rest) = after_bracket.split_once(']')?;
        if inside.parse::<usize>().is_ok() {
            return Some((inside, rest));
        }
        let name = inside.strip_circumfix('"', '"')?;
        return Some((name, rest));
    }
    let after_dot = text.strip_prefix('.')?;
    let end = after_dot.find(['.', '[']).unwrap_or(after_dot.len());
    Some(after_dot.split_at(end))
}

/// Follows the remaining steps of a path into a value, and yields the JSON at their end.
struct Descend<'p>(&'p [String]);

impl<'de> DeserializeSeed<'de> for Descend<'_> {
    type Value = Option<&'de RawValue>;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        match self.0.split_first() {
            None => Deserialize::deserialize(parser).map(Some),
            Some((name, rest)) => parser.deserialize_any(Step { name, rest }),
        }
    }
}

/// Looks for the member or item `name` in a value, and follows `rest` from there.
struct Step<'p> {
    name: &'p str,
    rest: &'p [String],
}

impl<'de> Visitor<'de> for Step<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some(MemberName(name)) = map.next_key()? {
            if name == self.name.as_bytes() {
                found = map.next_value_seed(Descend(self.rest))?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        if let Ok(index) = self.name.parse::<usize>() {
            for _ in 0..index {
                if items.next_element::<IgnoredAny>()?.is_none() {
                    return Ok(None);
                }
            }
            found = items.next_element_seed(Descend(self.rest))?.flatten();
        }
        // The parser requires the rest of the array to be read.
        while items.next_element::<IgnoredAny>()?.is_some() {}
        Ok(found)
    }

    // A scalar has nothing inside it, so the path finds nothing in any of the following.

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_str<E>(self, _: &str) -> Result<Self::Value, E> {
        Ok(None)
    }
}

/// The name of an object's member, which is copied only if it has escapes. It need not be UTF-8.
#[derive(Deserialize)]
#[serde(transparent)]
struct MemberName<'a>(#[serde(borrow)] Cow<'a, [u8]>);
