//! Even spacing: an absolute schedule that each line pushes ahead by its cost.

use std::time::Duration;

use super::{Due, Limit, Moment, Time, Unit};

/// Lines closer together than this leave as one batch: a wake-up costs up to 50 µs of CPU,
/// which this keeps to 4% of a core.
pub const BATCH: Duration = Duration::from_micros(1250);

/// From this many bytes a second on, a batch is twice as long. Such a rate is for a copy, where
/// the cost of waking matters more than fine spacing.
const BULK_RATE: f64 = 10e6;

/// The most lateness that is made up. With one `BATCH` on top, 20 ms hold under 1.25 times
/// their share.
pub const CATCH_UP: Duration = Duration::from_millis(3);

/// A schedule further behind than this was idle, not late, and makes up nothing.
const MAX_LAG: Duration = Duration::from_millis(50);

/// The schedule runs a thousandth slow. That absorbs ordinary lateness, which would otherwise make
/// the window hold a line back once per period.
const MARGIN: u128 = 1000;

/// Binary places below a nanosecond: at 1G/s and beyond, an interval is a fraction of one.
const FRACTION_BITS: u32 = 32;

/// A duration in the fractions of a nanosecond that the schedule is kept in.
fn fine(duration: Duration) -> u128 {
    duration.as_nanos() << FRACTION_BITS
}

fn fine_time(time: Time) -> u128 {
    u128::from(time.0) << FRACTION_BITS
}

/// A point on the schedule, rounded up to a whole nanosecond.
fn coarse(fine: u128) -> Time {
    Time(u64::try_from(fine.div_ceil(1 << FRACTION_BITS)).unwrap_or(u64::MAX))
}

/// The constants of one rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SpacingSpec {
    /// The time that one unit takes.
    interval: u128,
    /// How far ahead of the schedule lines may leave: the burst, or else one batch.
    lead: u128,
    batch: u128,
}

impl SpacingSpec {
    pub fn new(limit: Limit, burst: u64) -> Self {
        let Limit {
            amount,
            period,
            unit,
            ..
        } = limit;
        let is_bulk = unit == Unit::Bytes && amount as f64 >= BULK_RATE * period.as_secs_f64();
        let batch = fine(if is_bulk { 2 * BATCH } else { BATCH });
        let interval = (fine(period) + fine(period) / MARGIN).div_ceil(amount.into());
        let lead = interval.saturating_mul(burst.into()).max(batch);
        Self {
            interval,
            lead,
            batch,
        }
    }

    /// How far ahead of the schedule lines may leave.
    pub fn lead(&self) -> Duration {
        coarse(self.lead) - Time::ZERO
    }

    fn span(&self, amount: u64) -> u128 {
        self.interval.saturating_mul(amount.into())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spacing {
    /// When everything charged so far is paid off.
    paid: u128,
}

impl Spacing {
    pub fn paid_at(time: Time) -> Self {
        let paid = fine_time(time);
        Self { paid }
    }

    pub fn paid(&self) -> Time {
        coarse(self.paid)
    }

    /// When `amount` may leave. A line pays after it has left, so an idle schedule lets any line
    /// go at once.
    pub fn due(&self, spec: &SpacingSpec, amount: u64) -> Due {
        let span = spec.span(amount);
        let head_start = spec.lead.saturating_sub(span);
        let at = self.paid.saturating_sub(head_start);
        let rest_of_batch = spec.batch.saturating_sub(span);
        Due {
            at: coarse(at),
            wake: coarse(at.saturating_add(rest_of_batch)),
        }
    }

    /// How much may leave together.
    pub fn room(&self, spec: &SpacingSpec, moment: Moment) -> u64 {
        let horizon = fine_time(moment.now).saturating_add(spec.lead);
        let room = horizon.saturating_sub(self.start(moment)) / spec.interval;
        u64::try_from(room).unwrap_or(u64::MAX)
    }

    pub fn charge(&mut self, spec: &SpacingSpec, amount: u64, moment: Moment) {
        self.paid = self.start(moment).saturating_add(spec.span(amount));
    }

    /// Charges what an earlier run spent at `time`. That run may have had a higher rate, but it
    /// leaves no greater debt than this one could have run up. If `empty_at` is given, no burst is
    /// taken to have been left at that time.
    pub fn remember(
        &mut self,
        spec: &SpacingSpec,
        amount: u64,
        time: Time,
        empty_at: Option<Time>,
    ) {
        let unpaid = empty_at.map_or(0, |empty_at| fine_time(empty_at).saturating_add(spec.lead));
        self.paid = self.paid.max(unpaid);
        self.charge(spec, amount, Moment::at(time));
        let max_debt = spec.lead.max(spec.span(amount));
        self.paid = self.paid.min(fine_time(time).saturating_add(max_debt));
    }

    /// Makes `amount`, already charged, count from no earlier than `time`.
    pub fn postpone(&mut self, spec: &SpacingSpec, amount: u64, time: Time) {
        let paid = fine_time(time).saturating_add(spec.span(amount));
        self.paid = self.paid.max(paid);
    }

    /// Takes back `amount` that was booked for `turn`, unless something has been booked after it.
    pub fn refund(&mut self, spec: &SpacingSpec, amount: u64, turn: Time) {
        let without = self.paid.saturating_sub(spec.span(amount));
        let latest_start = fine_time(turn + BATCH).saturating_add(spec.lead);
        if without <= latest_start {
            self.paid = without;
        }
    }

    /// Takes away the credit that a pause of this length has earned, but for one unit's worth.
    pub fn forfeit(&mut self, spec: &SpacingSpec, pause: Duration, now: Time) {
        let next_is_due = fine_time(now).saturating_add(spec.lead.saturating_sub(spec.interval));
        let as_before_pause = self.paid.saturating_add(fine(pause));
        self.paid = self.paid.max(as_before_pause.min(next_is_due));
    }

    /// Goes over to another rate. What is still owed is paid at the new rate, within `max_debt`.
    pub fn carry_over(
        &mut self,
        old: &SpacingSpec,
        new: &SpacingSpec,
        max_debt: Duration,
        now: Time,
    ) {
        let owed = self.paid.saturating_sub(fine_time(now)) as f64;
        let owed = owed * new.interval as f64 / old.interval as f64;
        self.paid = fine_time(now) + (owed as u128).min(fine(max_debt));
    }

    /// Where on the schedule the next line begins.
    fn start(&self, Moment { now, floor }: Moment) -> u128 {
        if self.paid < fine_time(now - MAX_LAG) {
            fine_time(now)
        } else {
            self.paid.max(fine_time(floor))
        }
    }
}
