//! What `leaky status --shared` shows: the limits under a name, and what is left of them.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde::Serialize;

use crate::os::clock;
use crate::pace::{POINT, Rule, Unit};
use crate::shared::{LimitSource, Sharing};
use crate::text::spelling;

#[derive(Serialize)]
struct LimitStatus {
    limit: String,
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    burst: Option<u64>,
    /// What its window has room for. For a `/key` limit that is what an unused key has.
    left: u64,
}

impl LimitStatus {
    fn new(rule: &Rule, left: u64) -> Self {
        let scale = if rule.limit.unit == Unit::Points {
            POINT
        } else {
            1
        };
        Self {
            limit: spelling::limit(rule.limit),
            kind: rule.kind(),
            burst: Some(rule.burst() / scale).filter(|&burst| burst > 0),
            left: left / scale,
        }
    }

    fn describe(&self) -> String {
        let burst = match self.burst {
            Some(burst) => format!(" with a burst of {burst}"),
            None => String::new(),
        };
        format!("{} {}{burst}: {} left", self.kind, self.limit, self.left)
    }
}

#[derive(Serialize)]
pub struct NameStatus {
    limits: Vec<LimitStatus>,
    /// Whether the limits were given with `leaky set`.
    set: bool,
    paused: bool,
    /// The seconds that are left of a pause that the far side has asked for.
    wait: Option<f64>,
    slowed_to: Option<f64>,
}

impl NameStatus {
    pub fn of(sharing: &Sharing) -> Result<Self> {
        let state = sharing.look()?;
        let (ledger, now) = (&state.ledger, clock::now());
        let rules = &ledger.rules;
        let mut limits = Vec::new();
        let common_left = ledger.common.left(&rules.common, now);
        for (rule, left) in rules.common.iter().zip(common_left) {
            limits.push(LimitStatus::new(rule, left));
        }
        for rule in &rules.per_key {
            limits.push(LimitStatus::new(rule, rule.limit.amount + rule.burst()));
        }
        let wait = ledger.common.waits_until - now;
        Ok(Self {
            limits,
            set: state.limit_source == LimitSource::Set,
            paused: state.paused_since.is_some(),
            wait: (!wait.is_zero()).then_some(wait.as_secs_f64()),
            slowed_to: ledger.learned_pace(None),
        })
    }

    pub fn describe(&self) -> String {
        let mut lines: Vec<_> = self.limits.iter().map(LimitStatus::describe).collect();
        if self.limits.is_empty() {
            lines.push("no limits are in force".into());
        }
        if self.set {
            lines.push("the limits were set, and stay until leaky set --clear".into());
        }
        if self.paused {
            lines.push("paused until leaky unpause".into());
        }
        if let Some(wait) = self.wait {
            let end = spelling::moment(SystemTime::now(), Duration::from_secs_f64(wait));
            lines.push(format!("paused until {end}, as the far side has asked"));
        }
        if let Some(pace) = self.slowed_to {
            lines.push(format!("slowed to {}", spelling::rate(pace)));
        }
        lines.join("\n")
    }
}
