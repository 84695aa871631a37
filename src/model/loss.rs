//! Every reason for which a line that was read is not delivered.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LossReason {
    Dropped,
    Evicted,
    Overflow,
    Stopped,
    FarSideDown,
    Unread,
    CostMissing,
    CostNotJson,
    CostNegative,
    CostNotANumber,
    CostAmbiguous,
    CostTooLarge,
    OverQuota,
    /// A field of the command is missing or empty, as this message says.
    FieldMissing(&'static str),
    IdMissing,
    IdRepeated,
    NotJson,
    NotText,
    UnclosedQuote,
    TooManyColumns,
    NeedsTabs,
    DotsInPath,
    LooksLikeOption,
    LooksLikeFile,
    Failed,
    FailedEarlier {
        is_uncertain: bool,
    },
    OutcomeUnknown,
    Damaged,
    Blank,
    DoneEarlier,
    Cancelled,
    /// A person has moved the job to the back of its queue, from where it is read again.
    Superseded,
}

/// The count that a reason adds to, which also decides the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Dropped,
    /// The run ended, or stopped accepting, before the line's turn.
    Undelivered,
    Refused,
    Failed,
    /// There was nothing to do for the line. Only these lines are not spilled.
    Skipped,
}

/// What the log calls a reason. Unlike the reason's text, this stays the same in every release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LossCode {
    Dropped,
    Overflow,
    Stopped,
    FarSideDown,
    Unread,
    Refused,
    Failed,
    FailedEarlier,
    Unknown,
    Damaged,
    Cancelled,
    #[serde(other)]
    Other,
}

impl LossReason {
    pub fn code(self) -> LossCode {
        match self {
            Self::Dropped | Self::Evicted => LossCode::Dropped,
            Self::Overflow => LossCode::Overflow,
            Self::Stopped => LossCode::Stopped,
            Self::FarSideDown => LossCode::FarSideDown,
            Self::Unread => LossCode::Unread,
            Self::Failed => LossCode::Failed,
            Self::FailedEarlier { .. } => LossCode::FailedEarlier,
            Self::OutcomeUnknown => LossCode::Unknown,
            Self::Damaged => LossCode::Damaged,
            Self::Cancelled => LossCode::Cancelled,
            _ if self.class() == Class::Refused => LossCode::Refused,
            _ => LossCode::Other,
        }
    }

    pub fn class(self) -> Class {
        self.describe().0
    }

    pub fn text(self) -> &'static str {
        self.describe().1
    }

    fn describe(self) -> (Class, &'static str) {
        use Class::*;
        match self {
            Self::Dropped => (Dropped, "bucket full"),
            Self::Evicted => (Dropped, "bucket full, made way for a newer line"),
            Self::Overflow => (Undelivered, "rate limit exceeded"),
            Self::Stopped => (Undelivered, "run stopped"),
            Self::FarSideDown => (Undelivered, "the far side stayed down"),
            Self::Unread => (Undelivered, "the reader did not take it"),
            Self::CostMissing => (Refused, "cost is missing"),
            Self::CostNotJson => (Refused, "cost is missing: the line is not valid JSON"),
            Self::CostNegative => (Refused, "cost is negative"),
            Self::CostNotANumber => (Refused, "cost is not a number"),
            Self::CostAmbiguous => (
                Refused,
                "cost is not a number: write 1234 or 1.5, with no comma",
            ),
            Self::CostTooLarge => (Refused, "cost is too large"),
            Self::OverQuota => (Refused, "costs more than the whole quota"),
            Self::LooksLikeFile => (
                Refused,
                "curl would read a file for its @ or <; use --data-raw, --form-string or {:url}",
            ),
            Self::LooksLikeOption => (
                Refused,
                "it starts with - and would be read as an option; put -- before {}, or write \
                 --name={}",
            ),
            Self::UnclosedQuote => (Refused, "a quote is not closed"),
            Self::TooManyColumns => (
                Refused,
                "it has more columns than the header; put quotes around a value that holds the \
                 delimiter",
            ),
            Self::NeedsTabs => (
                Refused,
                r"split at blanks, its columns do not match the header's; add -d '\t'",
            ),
            Self::DotsInPath => (Refused, "a field of . or .. would lead to another path"),
            Self::FieldMissing(message) => (Refused, message),
            Self::NotJson => (Refused, "the line is not JSON"),
            Self::IdRepeated => (Refused, "an earlier line has the same --id"),
            Self::IdMissing => (Refused, "the field that --id names is missing or empty"),
            Self::NotText => (
                Refused,
                "a field is not UTF-8, so it cannot be a JSON string",
            ),
            Self::Failed => (Failed, "command failed"),
            Self::FailedEarlier {
                is_uncertain: false,
            } => (Failed, "failed in an earlier run"),
            Self::FailedEarlier { is_uncertain: true } => (
                Failed,
                "failed in an earlier run, and may have taken effect",
            ),
            Self::OutcomeUnknown => (
                Failed,
                "outcome unknown: it was running when a run was cut off, and may have taken effect",
            ),
            Self::Damaged => (Failed, "its line in the queue is damaged"),
            Self::Cancelled => (Skipped, "cancelled"),
            Self::Superseded => (Skipped, "moved to the back of the queue"),
            Self::Blank => (Skipped, "blank"),
            Self::DoneEarlier => (Skipped, "succeeded in an earlier run"),
        }
    }
}

impl Display for LossReason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.text())
    }
}

impl std::error::Error for LossReason {}
