//! A path into a JSON line, followed without building the rest of the document.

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
            let (step, rest) = if let Some(quoted) = text.strip_prefix(".\"") {
                quoted.split_once('"')?
            } else if let Some(index) = text.strip_prefix(".[").or(text.strip_prefix('[')) {
                let (index, rest) = index.split_once(']')?;
                let name = index
                    .strip_prefix('"')
                    .and_then(|name| name.strip_suffix('"'));
                (name.or(index.parse::<usize>().ok().map(|_| index))?, rest)
            } else {
                let name = text.strip_prefix('.')?;
                name.split_at(name.find(['.', '[']).unwrap_or(name.len()))
            };
            steps.push(Some(step).filter(|step| !step.is_empty())?.to_owned());
            text = rest;
        }
        Some(Self(steps)).filter(|path| !path.0.is_empty())
    }

    /// A string's contents, or any other value's JSON. `null` counts as missing.
    pub fn find<'a>(
        &self,
        line: &'a [u8],
        scratch: &'a mut Vec<u8>,
    ) -> serde_json::Result<Option<&'a [u8]>> {
        let mut parser = serde_json::Deserializer::from_slice(line);
        let found = Descend(&self.0).deserialize(&mut parser)?;
        parser.end()?;
        Ok(match found.map(RawValue::get) {
            None | Some("null") => None,
            Some(raw) if !raw.starts_with('"') => Some(raw.as_bytes()),
            Some(raw) if !raw.contains('\\') => Some(&raw.as_bytes()[1..raw.len() - 1]),
            Some(raw) => {
                *scratch = serde_json::from_str::<String>(raw)?.into();
                Some(scratch)
            }
        })
    }
}

/// The steps that are still to be taken.
struct Descend<'p>(&'p [String]);

impl<'de> DeserializeSeed<'de> for Descend<'_> {
    type Value = Option<&'de RawValue>;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        match self.0.split_first() {
            None => Deserialize::deserialize(parser).map(Some),
            Some((step, rest)) => parser.deserialize_any(Step(step, rest)),
        }
    }
}

struct Step<'p>(&'p str, &'p [String]);

/// A scalar has nothing inside it.
macro_rules! missing_in {
    ($($visit:ident($($type:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $type)?) -> Result<Self::Value, E> { Ok(None) })*
    };
}

impl<'de> Visitor<'de> for Step<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some(matches) = map.next_key_seed(NameIs(self.0))? {
            if matches {
                found = map.next_value_seed(Descend(self.1))?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        if let Ok(index) = self.0.parse::<usize>() {
            for _ in 0..index {
                if items.next_element::<IgnoredAny>()?.is_none() {
                    return Ok(None);
                }
            }
            found = items.next_element_seed(Descend(self.1))?.flatten();
        }
        while items.next_element::<IgnoredAny>()?.is_some() {}
        Ok(found)
    }

    missing_in!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );
}

/// Compares a member's name without copying it.
struct NameIs<'p>(&'p str);

impl<'de> DeserializeSeed<'de> for NameIs<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<bool, D::Error> {
        parser.deserialize_bytes(self)
    }
}

impl Visitor<'_> for NameIs<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a name")
    }

    fn visit_bytes<E>(self, name: &[u8]) -> Result<bool, E> {
        Ok(name == self.0.as_bytes())
    }
}
