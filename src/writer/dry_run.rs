//! `--dry-run`: the real writer, with a clock that jumps to each moment that it would sleep until.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Writer;
use crate::engine::{Engine, Observers};
use crate::journal::Journal;
use crate::model::exit::{Status, Stop};
use crate::model::item::Item;
use crate::os::clock;
use crate::os::waker::Waker;
use crate::pace::{Rule, Time};
use crate::report::{Estimate, Report};

pub fn dry_run<T: Item>(mut writer: Writer<T>, mut report: Report, waker: &Waker) -> Status {
    let estimate = play(&mut writer, &mut report, waker);
    let (_, input_end) = writer.pacer.bucket.close(&mut report);
    // Dropping the sink prints the last of the commands.
    drop(writer);
    report.finish_dry_run(estimate, input_end)
}

fn play<T: Item>(
    writer: &mut Writer<T>,
    report: &mut Report,
    waker: &Waker,
) -> Result<Estimate, Stop> {
    let start = clock::now();
    let mut now = start;
    let mut waits = BTreeMap::<Rule, Duration>::new();
    let journal = &mut Journal::default();
    let observers = &mut Observers { journal, report };
    loop {
        let wake = writer.step(&|| now, observers)?;
        if writer.is_finished() {
            let binding = waits
                .into_iter()
                .max_by_key(|&(_, waited)| waited)
                .map(|(rule, _)| rule);
            return Ok(Estimate {
                takes: now - start,
                binding,
            });
        }
        if wake <= now {
            continue;
        }
        // Time stands still until the reader has filled the bucket, as it is far quicker than any wait.
        if wake == Time::NEVER || writer.pacer.bucket.awaits_reader() {
            waker.sleep(&mut Vec::new(), Time::NEVER);
            continue;
        }
        if let Some(rule) = binding_rule(writer, now) {
            *waits.entry(rule).or_default() += wake - now;
        }
        now = wake;
    }
}

fn binding_rule<T: Item>(writer: &Writer<T>, now: Time) -> Option<Rule> {
    let ledger = writer.pacer.limiter.ledger();
    let forecast = match writer.pacer.bucket.next() {
        Some(next) => ledger.forecast_next(next.first_charge(), now),
        None => ledger.forecast_end(writer.pacer.limiter.waiting(), now),
    };
    forecast.rule
}
