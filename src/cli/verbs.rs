//! The verbs, which watch and steer runs in place of starting one.

use std::ffi::OsString;
use std::time::Duration;

use clap::{Parser, Subcommand, ValueHint};

use super::args::{LimitArgs, SharingArgs};
use super::check::check_sharing;
use super::quantity;
use crate::field;
use crate::limiter::shared::Sharing;
use crate::model::jobs::Jobs;
use crate::pace::{Change, Rules, Scope, Unit};

#[derive(Parser)]
#[command(max_term_width = 100, disable_help_subcommand = true)]
pub struct VerbArgs {
    #[command(subcommand)]
    pub verb: Verbs,
}

#[derive(Subcommand)]
pub enum Verbs {
    /// List your running leakys, or show one run or name
    Status {
        #[command(flatten)]
        target: TargetArgs,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Change the limits of a run or a name, and keep those not given
    Set {
        #[command(flatten)]
        target: TargetArgs,
        /// Commands that may run at once, or N/key
        #[arg(short, long, value_name = "N", value_hint = ValueHint::Other)]
        #[arg(value_parser = quantity::jobs, conflicts_with = "shared")]
        jobs: Vec<Jobs>,
        /// Let runs under the name bring their own limits again
        #[arg(long, requires = "shared", conflicts_with_all = ["rate", "quota", "burst"])]
        clear: bool,
        #[command(flatten)]
        limits: LimitArgs,
    },
    /// Let nothing more start or leave
    Pause(TargetArgs),
    /// Go on after a pause
    Unpause(TargetArgs),
    /// Wait for one turn under a shared name, and exit
    Wait(WaitArgs),
}

#[derive(clap::Args)]
pub struct TargetArgs {
    /// The run's process id [default: your only run]
    #[arg(value_name = "PID", value_hint = ValueHint::Other, conflicts_with = "shared")]
    pid: Option<u32>,
    #[command(flatten)]
    name: NameArgs,
}

#[derive(clap::Args)]
pub struct NameArgs {
    /// The name that limits are shared under
    #[arg(long, value_name = "NAME", value_hint = ValueHint::Other)]
    shared: Option<OsString>,
    /// Where shared limits live [default: $LEAKY_STORE]
    #[arg(long, value_name = "DIR|URL", value_hint = ValueHint::DirPath)]
    store: Option<OsString>,
}

#[derive(clap::Args)]
pub struct WaitArgs {
    #[command(flatten)]
    name: NameArgs,
    /// The key that the turn is for
    #[arg(short, long, value_name = "VALUE", value_hint = ValueHint::Other)]
    key: Option<OsString>,
    /// What the turn costs, in tokens
    #[arg(long, value_name = "N", value_hint = ValueHint::Other)]
    #[arg(value_parser = points, allow_negative_numbers = true)]
    cost: Option<u64>,
    /// If the turn is further off, print the seconds to wait and exit 3
    #[arg(long, value_name = "DURATION", value_hint = ValueHint::Other)]
    #[arg(value_parser = quantity::seconds)]
    timeout: Option<Duration>,
    #[command(flatten)]
    limits: LimitArgs,
}

fn points(text: &str) -> Result<u64, &'static str> {
    field::points(Ok(text.as_bytes())).map_err(|reason| reason.text())
}

pub enum Target {
    /// The run with this process id, or else the user's only one.
    Run(Option<u32>),
    Name(Sharing),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Text,
    Json,
}

pub struct Turn {
    pub sharing: Sharing,
    /// There are none if the limits in force under the name are to be followed.
    pub rules: Rules,
    pub key: Option<OsString>,
    pub points: u64,
    pub timeout: Option<Duration>,
}

pub enum Verb {
    Status(Target, Style),
    Set(Target, Change, Vec<Jobs>),
    Clear(Sharing),
    Pause(Target),
    Unpause(Target),
    Wait(Turn),
}

fn style(json: bool) -> Style {
    if json { Style::Json } else { Style::Text }
}

impl TryFrom<Verbs> for Verb {
    type Error = String;

    fn try_from(verb: Verbs) -> Result<Self, String> {
        Ok(match verb {
            Verbs::Status { target, json } => Self::Status(target.resolve()?, style(json)),
            Verbs::Set {
                target,
                jobs,
                clear,
                limits,
            } => match target.resolve()? {
                Target::Name(sharing) if clear => Self::Clear(sharing),
                _ if jobs.is_empty() && limits.change().is_empty() => {
                    return Err("set needs something to change, such as --rate 20/s".into());
                }
                target => Self::Set(target, limits.change(), jobs),
            },
            Verbs::Pause(target) => Self::Pause(target.resolve()?),
            Verbs::Unpause(target) => Self::Unpause(target.resolve()?),
            Verbs::Wait(wait) => Self::Wait(wait.resolve()?),
        })
    }
}

impl NameArgs {
    fn resolve(self) -> Result<Option<Sharing>, String> {
        let args = SharingArgs {
            shared: self.shared,
            store: self.store,
        };
        check_sharing(&args)?;
        args.sharing()
    }
}

impl TargetArgs {
    fn resolve(self) -> Result<Target, String> {
        Ok(self
            .name
            .resolve()?
            .map_or(Target::Run(self.pid), Target::Name))
    }
}

impl WaitArgs {
    fn resolve(self) -> Result<Turn, String> {
        let sharing = self
            .name
            .resolve()?
            .ok_or("wait needs a name, as in leaky wait --shared api -r 4/s")?;
        if self.key.is_none() && self.limits.all().any(|limit| limit.scope == Scope::Key) {
            return Err("a /key limit needs --key, as in --key example.com --rate 1/s/key".into());
        }
        if self.cost.is_none() && self.limits.all().any(|limit| limit.unit == Unit::Points) {
            return Err(
                "a limit in tokens needs --cost, as in --rate 30000tokens/m --cost 1200".into(),
            );
        }
        Ok(Turn {
            sharing,
            rules: self.limits.rules()?,
            key: self.key,
            points: self.cost.unwrap_or(0),
            timeout: self.timeout,
        })
    }
}
