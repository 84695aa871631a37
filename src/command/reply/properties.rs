//! Random sequences of responses, through a model of curl that knows what the far side did.

use std::ffi::OsString;

use fastrand::Rng;

use super::*;
use crate::field::{Braces, Passing, Template};
use crate::table::Table;

const STATUSES: [u16; 16] = [
    200, 200, 201, 302, 303, 304, 307, 401, 403, 404, 429, 429, 500, 502, 503, 529,
];

/// The ways in which a request gets no response: curl's status, its message, and whether the
/// request was sent.
const ERRORS: [(i32, &str, bool); 6] = [
    (7, "Failed to connect to h port 80", false),
    (28, "Connection timed out after 1001 milliseconds", false),
    (60, "SSL certificate problem", false),
    (28, "Operation timed out after 1001 milliseconds", true),
    (52, "Empty reply from server", true),
    (8, "Weird server reply", true),
];

/// One run of curl.
#[derive(Debug, Default)]
struct Transfer {
    words: Vec<&'static str>,
    headers: String,
    stdout: String,
    stderr: String,
    status: i32,
    had_effect: bool,
    has_failed_request: bool,
}

impl Transfer {
    fn draw(random: &mut Rng) -> Self {
        let mut transfer = Self::default();
        transfer.words.push("curl");
        for option in ["-L", "-f", "-s", "-v", "--digest", "-D/dev/null"] {
            if random.u8(..3) == 0 {
                transfer.words.push(option);
            }
        }
        let urls = random.usize(1..=3);
        let has_next = urls > 1 && random.u8(..4) == 0;
        for url in 0..urls {
            if has_next && url > 0 {
                transfer.words.push("--next");
            }
            transfer.words.push("http://h/{}");
        }
        for _ in 0..urls {
            if transfer.status == 0 {
                transfer.request(random);
            }
        }
        transfer
    }

    fn has(&self, option: &str) -> bool {
        self.words.contains(&option)
    }

    fn fail(&mut self, status: i32, message: &str) {
        self.status = status;
        if !self.has("-s") {
            self.stderr += &format!("curl: ({status}) {message}\n");
        }
    }

    /// Requests one URL, and whatever that leads to.
    fn request(&mut self, random: &mut Rng) {
        if random.u8(..6) == 0 {
            let (status, message, was_sent) = ERRORS[random.usize(..ERRORS.len())];
            self.had_effect |= was_sent;
            self.has_failed_request = true;
            return self.fail(status, message);
        }
        let http = STATUSES[random.usize(..STATUSES.len())];
        self.had_effect |= matches!(http, 200..=303 | 500..=503);
        let mut head = format!("HTTP/1.1 {http} Words\r\n");
        if random.bool() {
            head += "Retry-After: 2\r\n";
        }
        if self.has("-v") {
            self.stderr += &format!("< {head}");
        }
        self.headers += &head;
        let is_redirected = matches!(http, 302 | 303 | 307) && self.has("-L");
        if is_redirected || http == 401 && self.has("--digest") {
            return self.request(random);
        }
        self.has_failed_request |= !matches!(http, 200..=299 | 303 | 304);
        if http >= 400 && self.has("-f") {
            self.fail(22, &format!("The requested URL returned error: {http}"));
        } else if http >= 400 && random.bool() {
            self.stdout += "rate limit, SLOW_DOWN";
        }
    }

    /// Returns leaky's judgement, and whether leaky could see the headers.
    fn judge(&self) -> (Outcome, Cause, bool) {
        let words = self.words.iter().map(OsString::from).collect();
        let table = Table::default();
        let template = Template::new(words, Passing::Arguments, Braces::LineOnly, &table);
        let curl = template.unwrap().curl.unwrap();
        let mut headers = Scanner::of_headers(&curl);
        if !curl.hides_headers() {
            headers.scan(self.headers.as_bytes());
        }
        let mut reader = ReplyReader::default();
        reader.read_stderr(self.stderr.as_bytes());
        static PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new("SLOW_DOWN").unwrap());
        // A match on a success is the user's word, so it is used only where leaky sees failures.
        let sees_headers = !curl.hides_headers();
        let patterns = &std::slice::from_ref(&*PATTERN)[..usize::from(sees_headers)];
        let (outcome, stdout) = (Outcome::Exited(self.status), self.stdout.as_bytes());
        let (outcome, reply) = reader.judge(outcome, Some((&curl, headers)), stdout, patterns);
        let cause = Cause::of(&outcome, &reply);
        (outcome, cause, sees_headers)
    }
}

#[test]
fn no_attempt_with_an_effect_is_safe_to_repeat_and_none_with_a_failed_request_is_ok() {
    let (mut safe, mut ok) = (0, 0);
    for seed in 0..10_000 {
        let transfer = Transfer::draw(&mut Rng::with_seed(seed));
        let (outcome, cause, sees_headers) = transfer.judge();
        let story = || format!("seed {seed}: {transfer:?} is judged as {cause:?}");
        if cause.throttled || cause.unreachable {
            assert!(!transfer.had_effect, "{}", story());
            safe += 1;
        }
        if sees_headers {
            let is_ok = outcome == Outcome::SUCCESS;
            assert_eq!(is_ok, !transfer.has_failed_request, "{}", story());
            ok += usize::from(is_ok);
        }
    }
    assert!(safe > 500 && ok > 500, "{safe} safe, {ok} ok");
}
