//! Which failed attempts may be repeated.

use std::str::FromStr;

use crate::model::cause::Cause;
use crate::records::results::Origin;

/// One item of `--retry-on`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Http(u16),
    /// The HTTP statuses that begin with this digit.
    HttpClass(u16),
    Status(i32),
    Throttled,
    Unreachable,
    Timeout,
    Unknown,
    Transient,
    Any,
}

impl FromStr for Condition {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match text.trim().to_ascii_lowercase().as_str() {
            "throttled" => Self::Throttled,
            "unreachable" => Self::Unreachable,
            "timeout" => Self::Timeout,
            "unknown" => Self::Unknown,
            "transient" => Self::Transient,
            "any" => Self::Any,
            "3xx" => Self::HttpClass(3),
            "4xx" => Self::HttpClass(4),
            "5xx" => Self::HttpClass(5),
            number => match number.parse() {
                Ok(status @ 1..=255) => Self::Status(status.into()),
                Ok(status @ 300..=599) => Self::Http(status),
                _ => {
                    return Err("it is an HTTP status (429, 5xx), an exit status (7), \
                                    throttled, unreachable, timeout, unknown, transient or any");
                }
            },
        })
    }
}

impl Condition {
    pub fn matches(self, cause: &Cause) -> bool {
        // Once work may have been done, a status no longer shows that a repeat is safe.
        let http = cause.last_http().filter(|_| !cause.after_work);
        let status = cause.status.filter(|_| !cause.after_work && !cause.timeout);
        match self {
            Self::Http(wanted) => http == Some(wanted),
            Self::HttpClass(class) => http.is_some_and(|http| http / 100 == class),
            Self::Status(wanted) => status == Some(wanted),
            Self::Throttled => cause.throttled,
            Self::Unreachable => cause.unreachable,
            Self::Timeout => cause.timeout,
            Self::Unknown => cause.cut_off,
            Self::Transient => {
                cause.is_transient() || invites_repeat(cause.last_http()) || cause.cut_off
            }
            Self::Any => true,
        }
    }
}

/// Whether a 4xx says that the same request may work later.
fn invites_repeat(http: Option<u16>) -> bool {
    matches!(http, Some(408 | 409 | 425))
}

/// How often a job is retried if `--retry-on` is given without `--retries`.
const RETRIES_WITH_A_LIST: u16 = 3;

/// The failures that use up no retry while the far side may be down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FreeInOutage {
    Throttled,
    /// Those that were throttled or unreachable.
    NotActedOn,
    Transient,
}

#[derive(Clone, Debug)]
pub struct RetryPolicy {
    /// How many more attempts a job gets.
    pub retries: u16,
    /// The failures that are safe to repeat. If there are none, `retries` says that all are.
    pub conditions: Vec<Condition>,
    pub free_in_outage: FreeInOutage,
}

impl RetryPolicy {
    /// Takes what `--retries` and `--retry-on` say.
    pub fn new(count: Option<u16>, conditions: Vec<Condition>, origin: Origin) -> Self {
        let default_count = match conditions.is_empty() {
            true => 0,
            false => RETRIES_WITH_A_LIST,
        };
        let free_in_outage = match count {
            Some(_) if origin == Origin::Batch => FreeInOutage::Throttled,
            None if conditions.contains(&Condition::Transient) => FreeInOutage::Transient,
            _ => FreeInOutage::NotActedOn,
        };
        Self {
            retries: count.unwrap_or(default_count),
            conditions,
            free_in_outage,
        }
    }

    fn lists(&self, cause: &Cause) -> bool {
        self.conditions
            .iter()
            .any(|condition| condition.matches(cause))
    }

    /// Whether a run tries again after this failure, while the job has retries left.
    pub fn retries_after(&self, cause: &Cause) -> bool {
        if !self.conditions.is_empty() {
            return self.lists(cause);
        }
        match cause.last_http() {
            http if invites_repeat(http) => true,
            // The far side has said that the request itself is wrong, so a retry would fail too.
            Some(300..500) => cause.slows_pace,
            _ => true,
        }
    }

    /// Whether a resumed run starts a job again that ended like this in an earlier run.
    pub fn resumes_after(&self, cause: &Cause) -> bool {
        if self.conditions.is_empty() {
            // A redirect may be the answer to work that is done.
            self.retries > 0 && !Condition::HttpClass(3).matches(cause)
        } else {
            self.lists(cause)
        }
    }
}
