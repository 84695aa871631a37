//! Finds out which of its arguments a shell's script reads.

use regex::bytes::Regex;

/// Whether a script would miss the word that follows it, which the shell makes `$0`. It would if it
/// never reads `$0`, but reads more than the `arguments` that follow that word.
pub fn misses_first_word(script: &[u8], arguments: usize) -> bool {
    // In a function, or after `set --`, `$1` is something that the script has given itself.
    let sets_arguments = Regex::new(r"\w\s*\(\s*\)|\bfunction\s|\bset\s+(--|[^-+\s])");
    if sets_arguments.is_ok_and(|pattern| pattern.is_match(script)) {
        return false;
    }
    let read = parameters(script);
    !read.contains(&0) && read.iter().any(|&number| number > arguments)
}

/// The numbers of the positional parameters that the shell expands. `$@` and `$*` count as `$1`.
fn parameters(script: &[u8]) -> Vec<usize> {
    let mut numbers = Vec::new();
    // This stack holds the byte that will close each open quote and command substitution.
    let mut closers = Vec::new();
    let mut bytes = script.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        match (closers.last(), byte) {
            (Some(&closer), _) if byte == closer => _ = closers.pop(),
            (Some(b'\''), _) => {}
            (_, b'\\') => _ = bytes.next(),
            (_, b'$') => {
                bytes.next_if_eq(&b'{');
                match bytes.next_if(|&next| next != b'"' && next != b'\'') {
                    Some(b'(') => closers.push(b')'),
                    Some(b'@' | b'*') => numbers.push(1),
                    Some(digit @ b'0'..=b'9') => numbers.push(usize::from(digit - b'0')),
                    _ => {}
                }
            }
            (Some(b'"'), _) => {}
            (_, b'\'' | b'"') => closers.push(byte),
            _ => {}
        }
    }
    numbers
}
