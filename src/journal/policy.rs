//! Which failed attempts may be repeated.

use std::str::FromStr;

use crate::model::outcome::Failure;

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
            "any" => Self::Any,
            "3xx" => Self::HttpClass(3),
            "4xx" => Self::HttpClass(4),
            "5xx" => Self::HttpClass(5),
            number => match number.parse() {
                Ok(status @ 1..=255) => Self::Status(status.into()),
                Ok(status @ 300..=599) => Self::Http(status),
                _ => {
                    return Err("it is an HTTP status (429, 5xx), an exit status (7), \
                                    throttled, unreachable, timeout, unknown or any");
                }
            },
        })
    }
}

impl Condition {
    pub fn matches(self, failure: Failure) -> bool {
        match (self, failure) {
            (Self::Any, _)
            | (Self::Unreachable, Failure::Unreachable { .. })
            | (Self::Timeout, Failure::TimedOut)
            | (Self::Unknown, Failure::Unknown) => true,
            (Self::Http(wanted), Failure::Exited { http, .. }) => http == Some(wanted),
            (
                Self::HttpClass(class),
                Failure::Exited {
                    http: Some(http), ..
                },
            ) => http / 100 == class,
            (
                Self::Status(wanted),
                Failure::Exited { status, .. }
                | Failure::Killed { status }
                | Failure::Unreachable { status },
            ) => status == wanted,
            (Self::Throttled, failure) => failure.is_throttled(),
            _ => false,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct RetryPolicy {
    /// How many more attempts a job gets.
    pub retries: u16,
    /// The failures that are safe to repeat. If there are none, `retries` says that all are.
    pub conditions: Vec<Condition>,
}

impl RetryPolicy {
    fn lists(&self, failure: Failure) -> bool {
        self.conditions
            .iter()
            .any(|condition| condition.matches(failure))
    }

    /// Whether a run tries again after this failure, while the job has retries left.
    pub fn retries_after(&self, failure: Failure) -> bool {
        if !self.conditions.is_empty() {
            return self.lists(failure);
        }
        let (http, is_refusal) = match failure {
            Failure::Exited {
                http, is_throttled, ..
            } => (http, is_throttled),
            Failure::AfterWork { http, is_refusal } => (http, is_refusal),
            _ => return true,
        };
        match http {
            Some(408 | 409 | 425) => true,
            // The far side has said that the request itself is wrong, which time will not mend.
            Some(300..500) => is_refusal,
            _ => true,
        }
    }

    /// Whether a resumed run starts a job again that ended like this in an earlier run.
    pub fn resumes_after(&self, failure: Failure) -> bool {
        if self.conditions.is_empty() {
            // A redirect may be the answer to work that is done.
            self.retries > 0 && !Condition::HttpClass(3).matches(failure)
        } else {
            self.lists(failure)
        }
    }
}
