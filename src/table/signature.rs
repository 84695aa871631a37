//! Recognises a header that is repeated inside a file, as where files have been joined.

use regex::bytes::Regex;

use super::header::Header;

pub struct Signature {
    /// The names that make a row look like a header.
    names: Vec<String>,
    /// Only a row that has all of the header's names surely is one.
    all_names: Vec<String>,
    width: usize,
    /// One word of `names`. Looking for it spares most rows from being split.
    pub word: Regex,
}

impl Signature {
    /// Takes the names that the run needs, or else all. There is no signature without two, as a
    /// single name could be a row's value.
    pub fn of<'a>(header: &Header, needed: impl Iterator<Item = &'a String>) -> Option<Self> {
        let all_names = distinct(header.names.iter());
        let mut names = distinct(needed);
        if names.len() < 2 {
            names.clone_from(&all_names);
        }
        if names.len() < 2 {
            return None;
        }
        // The search is for one word, as a name with quotes, line ends or bytes that are not UTF-8
        // is spelled differently in the file.
        let is_break = |c: char| !c.is_alphanumeric() && c != '_';
        let words = names.iter().flat_map(|name| name.split(is_break));
        let longest = words.max_by_key(|word| word.len())?;
        let pattern = format!(r"(?i)(?-u:\b{{start-half}}){longest}(?-u:\b{{end-half}})");
        let word = Regex::new(&pattern).ok()?;
        Some(Self {
            names,
            all_names,
            width: header.names.len(),
            word,
        })
    }

    /// Whether a row looks like a header. Without a delimiter, the names could also be words of a
    /// sentence, so the row must then be as wide as the first header.
    pub fn matches(&self, row: &Header, delimiter: Option<u8>) -> bool {
        let has_names = self.names.iter().all(|name| row.column(name).is_some());
        has_names && (delimiter.is_some() || row.names.len() == self.width)
    }

    pub fn has_all_names(&self, row: &Header) -> bool {
        self.all_names.iter().all(|name| row.column(name).is_some())
    }
}

fn distinct<'a>(names: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut names: Vec<_> = names.map(|name| name.to_lowercase()).collect();
    names.retain(|name| !name.is_empty());
    names.sort();
    names.dedup();
    names
}
