//! The one rule for what follows a failed attempt.

use std::time::Duration;

use crate::journal::policy::{FreeInOutage, RetryPolicy};
use crate::model::cause::Cause;

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

/// While the far side answers other jobs, a job gets no free attempt once it has had this many.
const MAX_FREE_ATTEMPTS: u16 = 5;

/// What the far side has done, apart from the failure that is being judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Context {
    /// This is the job's first failure, and it follows no transient failure.
    FirstFailure,
    /// The far side has answered since the job last failed.
    Answering,
    /// The failure follows another transient one, and no answer has come since the job last failed.
    Failing,
    /// As `Failing`, but `--give-up-after` has run out. The far side is not down and no job waits
    /// behind this one, so the job alone is given up on.
    OutOfTime,
}

/// The retries and the free attempts that a job has had so far.
#[derive(Clone, Copy, Debug)]
pub struct Spent {
    pub retries: u16,
    pub free_attempts: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// The job has failed for good.
    Fail,
    /// It gets another attempt, which uses up a retry.
    Retry,
    /// It gets another attempt for free.
    Wait,
}

pub fn decide(policy: &RetryPolicy, cause: &Cause, spent: Spent, context: Context) -> Decision {
    if policy.retries == 0 || !policy.retries_after(cause) {
        return Decision::Fail;
    }
    let is_free_in_outage = match policy.free_in_outage {
        FreeInOutage::Throttled => cause.throttled,
        FreeInOutage::NotActedOn => cause.throttled || cause.unreachable,
        FreeInOutage::Transient => cause.is_transient(),
    };
    let is_overload = cause.throttled || cause.last_http() == Some(503);
    let is_free_beside_answers = is_overload && spent.free_attempts < MAX_FREE_ATTEMPTS;
    match context {
        Context::Failing if is_free_in_outage => Decision::Wait,
        Context::OutOfTime if is_free_in_outage => Decision::Fail,
        Context::Answering if is_free_beside_answers => Decision::Wait,
        _ if spent.retries < policy.retries => Decision::Retry,
        _ => Decision::Fail,
    }
}

/// How long a job waits for its next attempt. `spent` includes that attempt.
pub fn backoff(spent: Spent) -> Duration {
    let failures = spent.retries.saturating_add(spent.free_attempts);
    let factor = 2_u32.saturating_pow(failures.saturating_sub(1).into());
    FIRST_BACKOFF.saturating_mul(factor).min(MAX_BACKOFF)
}

#[cfg(test)]
mod tests {
    use super::Context::*;
    use super::Decision::*;
    use super::*;
    use crate::cli::{Config, Destination};
    use crate::model::outcome::{Outcome, Reply};

    fn policy(options: &str) -> RetryPolicy {
        match Config::of(&format!("-r 1/s {options} -- true")).destination {
            Destination::Command(plan, _) => plan.retry,
            Destination::Stdout(..) => unreachable!("a command was given"),
        }
    }

    /// A failure is an HTTP status, or a word for one without a response.
    fn cause(failure: &str) -> Cause {
        let reply = Reply {
            http: failure.parse().ok(),
            is_unreachable: failure == "unreachable",
            is_uncertain: failure == "reset",
            ..Reply::default()
        };
        match failure {
            "timeout" => Cause::of(&Outcome::TimedOut, &reply),
            _ => Cause::of(&Outcome::Exited(22), &reply),
        }
    }

    fn spent(retries: u16, free_attempts: u16) -> Spent {
        Spent {
            retries,
            free_attempts,
        }
    }

    const COUNT: &str = "--retries 3";
    const QUEUE: &str = "--queue q --retries 3";
    const SAFE: &str = "--retry-on 429,unreachable";
    const TRANSIENT: &str = "--retry-on transient";
    const COUNTED: &str = "--retry-on transient --retries 3";
    const COUNTED_QUEUE: &str = "--queue q --retry-on transient --retries 3";

    #[test]
    fn each_failure_has_its_decision() {
        for (options, failure, (retries, free), context, expected) in [
            // The options say which failures are repeated.
            ("--queue q", "429", (0, 0), Failing, Fail),
            ("--retry-on 429 --retries 0", "429", (0, 0), Failing, Fail),
            (COUNT, "404", (0, 0), FirstFailure, Fail),
            (COUNT, "exit", (0, 0), FirstFailure, Retry),
            (SAFE, "502", (0, 0), Failing, Fail),
            (SAFE, "timeout", (0, 0), Failing, Fail),
            (TRANSIENT, "404", (0, 0), FirstFailure, Fail),
            (TRANSIENT, "exit", (0, 0), FirstFailure, Fail),
            (TRANSIENT, "408", (0, 0), FirstFailure, Retry),
            (TRANSIENT, "409", (0, 0), FirstFailure, Retry),
            (TRANSIENT, "425", (0, 0), FirstFailure, Retry),
            // Each failure uses up a retry.
            (COUNT, "429", (0, 0), FirstFailure, Retry),
            (COUNT, "500", (2, 0), Answering, Retry),
            (COUNT, "500", (3, 0), Answering, Fail),
            (TRANSIENT, "unreachable", (3, 0), Answering, Fail),
            // Some are free while the far side may be down.
            (COUNT, "429", (3, 99), Failing, Wait),
            (COUNT, "unreachable", (0, 0), Failing, Retry),
            (COUNT, "503", (0, 0), Failing, Retry),
            (COUNT, "500", (3, 0), Failing, Fail),
            (COUNTED, "unreachable", (3, 0), Failing, Fail),
            (QUEUE, "unreachable", (3, 0), Failing, Wait),
            (QUEUE, "500", (3, 0), Failing, Fail),
            (COUNTED_QUEUE, "500", (3, 0), Failing, Fail),
            (SAFE, "429", (3, 0), Failing, Wait),
            (SAFE, "unreachable", (3, 0), Failing, Wait),
            ("--retry-on 5xx", "500", (3, 0), Failing, Fail),
            (TRANSIENT, "500", (3, 0), Failing, Wait),
            (TRANSIENT, "timeout", (3, 0), Failing, Wait),
            (TRANSIENT, "reset", (3, 0), Failing, Wait),
            (TRANSIENT, "409", (3, 0), Failing, Fail),
            // Five are free beside other jobs' answers.
            (COUNT, "429", (3, 4), Answering, Wait),
            (COUNT, "503", (3, 4), Answering, Wait),
            (COUNT, "429", (2, 5), Answering, Retry),
            (COUNT, "429", (3, 5), Answering, Fail),
            // When the time has run out, a job that would get a free attempt fails.
            (SAFE, "429", (0, 0), OutOfTime, Fail),
            (COUNT, "500", (2, 0), OutOfTime, Retry),
        ] {
            let spent = spent(retries, free);
            assert_eq!(
                decide(&policy(options), &cause(failure), spent, context),
                expected,
                "{options}: {failure}, {spent:?}, {context:?}"
            );
        }
    }

    #[test]
    fn the_backoff_doubles_from_half_a_second_to_half_a_minute() {
        let spendings = [(1, 0), (0, 1), (1, 1), (3, 3), (3, 4), (u16::MAX, 9)];
        let backoffs = spendings.map(|(retries, free)| backoff(spent(retries, free)).as_secs_f64());
        assert_eq!(backoffs, [0.5, 0.5, 1.0, 16.0, 30.0, 30.0]);
    }
}
