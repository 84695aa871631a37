//! What marks a row as another header of a file, as where files have been joined.

use regex::bytes::Regex;

use super::header::Header;

pub struct Signature {
    names: Vec<String>,
    width: usize,
    /// One word of those names. Looking for it spares most rows from being split.
    pub word: Regex,
}

impl Signature {
    /// Takes the names that the run needs, or else all. There is no signature without two, as a
    /// single name could be a row's value.
    pub fn of<'a>(header: &Header, needed: impl Iterator<Item = &'a String>) -> Option<Self> {
        let mut names = distinct(needed);
        if names.len() < 2 {
            names = distinct(header.names.iter());
        }
        if names.len() < 2 {
            return None;
        }
        // Quotes, line ends and bytes that are not UTF-8 stand differently in the file.
        let is_break = |c: char| !c.is_alphanumeric() && c != '_';
        let words = names.iter().flat_map(|name| name.split(is_break));
        let longest = words.max_by_key(|word| word.len())?;
        let pattern = format!(r"(?i)(?-u:\b{{start-half}}){longest}(?-u:\b{{end-half}})");
        let word = Regex::new(&pattern).ok()?;
        Some(Self {
            names,
            width: header.names.len(),
            word,
        })
    }

    /// Whether a row is a header. Between blanks, the names could also be words of a sentence, so
    /// there it must be as wide as the first header.
    pub fn matches(&self, row: &Header, delimiter: Option<u8>) -> bool {
        let has_names = self.names.iter().all(|name| row.column(name).is_some());
        has_names && (delimiter.is_some() || row.names.len() == self.width)
    }
}

fn distinct<'a>(names: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut names: Vec<_> = names.map(|name| name.to_lowercase()).collect();
    names.retain(|name| !name.is_empty());
    names.sort();
    names.dedup();
    names
}
