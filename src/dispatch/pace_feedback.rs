//! Passes the far side's responses on to the limiter, and reports the pace that it learns.

use std::time::Duration;

use super::far_sides::AttemptEnd;
use crate::engine::Pacer;
use crate::journal::policy::RetryPolicy;
use crate::model::event::{Event, Observer, WaitCause};
use crate::model::job::Job;
use crate::pace::{Adjustment, Feedback, KeyMap, Learning, Response};

/// The pace creeps up with every job, so only a change by this share is reported.
const STEP: f64 = 0.1;

/// Makes the feedback on an attempt. This comes before the retry rule, which marks the job as
/// refused.
pub fn feedback(job: &Job, end: AttemptEnd, policy: &RetryPolicy) -> Feedback {
    let has_been_refused = job.retry.as_ref().is_some_and(|it| it.has_been_refused);
    let response = match end.failure {
        // The pace is lowered only where refused jobs can be tried again.
        Some(cause) if cause.slows_pace && policy.retries > 0 => match has_been_refused {
            true => Response::RefusedAgain,
            false => Response::Refused,
        },
        Some(cause) if cause.is_transient() => Response::TransientFailure,
        _ => Response::Served,
    };
    Feedback {
        started: end.started,
        ended: end.ended,
        response,
        outage: None,
    }
}

#[derive(Default)]
pub struct PaceFeedback {
    /// The pace that was last reported for each account that is slowed.
    reported: KeyMap<f64>,
}

impl PaceFeedback {
    /// Tells the limiter how an attempt has ended, and of the `wait` that the far side asks for.
    pub fn apply(
        &mut self,
        job: &Job,
        feedback: Feedback,
        wait: Option<Duration>,
        pacer: &mut Pacer<Job>,
        observer: &mut dyn Observer,
    ) {
        let (key, now) = (job.key, feedback.ended);
        if let Some(wait) = wait {
            let far_side_key = pacer.limiter.ledger().far_side_key(key);
            let of_key = far_side_key.map(|key| (key, &job.line));
            observer.emit(Event::MustWait(wait, WaitCause::RetryAfter, of_key));
        }
        let until = wait.map(|wait| now + wait);
        let adjustment = Adjustment::Feedback {
            key,
            feedback,
            until,
        };
        pacer.limiter.adjust(adjustment, now);
        self.report(job, pacer, observer);
    }

    /// Reports the pace of the account that `job` counts against, if it has changed by a step.
    pub fn report(&mut self, job: &Job, pacer: &Pacer<Job>, observer: &mut dyn Observer) {
        let ledger = pacer.limiter.ledger();
        if ledger.learning == Learning::Off {
            return;
        }
        let far_side_key = ledger.far_side_key(job.key);
        let account = far_side_key.unwrap_or_default();
        let pace = ledger.learned_pace(far_side_key);
        let has_changed = match (self.reported.get(&account), pace) {
            (Some(reported), Some(pace)) => (pace / reported - 1.0).abs() >= STEP,
            (reported, pace) => reported.is_some() != pace.is_some(),
        };
        if !has_changed {
            return;
        }
        match pace {
            Some(pace) => self.reported.insert(account, pace),
            None => self.reported.swap_remove(&account),
        };
        observer.emit(Event::Pace(pace, far_side_key.map(|_| &job.line)));
    }
}
