//! A `/pattern/` field: the first capture group of a regular expression, or else its match.
//!
//! The engine is the one inside the regex crate, so matching takes linear time.

use regex_automata::meta::{Cache, Regex};
use regex_automata::util::captures::Captures;
use regex_automata::util::prefilter::Prefilter;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input, MatchKind, Span};

#[derive(Clone, Debug)]
pub struct Pattern {
    regex: Regex,
    /// Finds the literal text that every match starts with, if there is such text.
    prefix: Option<Prefilter>,
    cache: Cache,
    captures: Captures,
}

impl Pattern {
    pub fn new(pattern: &str) -> Result<Self, String> {
        // A line need not be UTF-8.
        let config = syntax::Config::new().utf8(false);
        let tree = syntax::parse_with(pattern, &config).map_err(|error| error.to_string())?;
        let regex = Regex::builder()
            .configure(Regex::config().utf8_empty(false))
            .build_from_hir(&tree);
        let regex = regex.map_err(|error| error.to_string())?;
        Ok(Self {
            prefix: Prefilter::from_hir_prefix(MatchKind::LeftmostFirst, &tree),
            cache: regex.create_cache(),
            captures: regex.create_captures(),
            regex,
        })
    }

    pub fn find<'a>(&mut self, line: &'a [u8]) -> Option<&'a [u8]> {
        let mut input = Input::new(line);
        // An open search goes over a match three times. A search at the first place where a match
        // could start goes over it once, and is nearly always the right place.
        let mut is_found = false;
        if let Some(prefix) = &self.prefix {
            input.set_start(prefix.find(line, Span::from(0..line.len()))?.start);
            is_found = self.search(&input.clone().anchored(Anchored::Yes));
        }
        if !is_found && !self.search(&input) {
            return None;
        }
        let mut groups = (1..self.captures.group_len()).chain([0]);
        let span = groups.find_map(|group| self.captures.get_group(group))?;
        Some(&line[span])
    }

    fn search(&mut self, input: &Input) -> bool {
        self.regex
            .search_captures_with(&mut self.cache, input, &mut self.captures);
        self.captures.is_match()
    }
}
