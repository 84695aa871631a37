//! The verbs, which watch and steer runs in place of starting one.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, Parser, Subcommand, ValueHint};

use super::args::{LimitArgs, SharingArgs};
use super::check::check_sharing;
use super::quantity;
use crate::field::{self, Field};
use crate::journal::life::Move;
use crate::journal::policy::Condition;
use crate::journal::settling::{Choice, JobName, Selector};
use crate::model::caps::Concurrency;
use crate::pace::{Change, Rules, Scope, Unit};
use crate::shared::Sharing;

#[derive(Parser)]
#[command(max_term_width = 100, disable_help_subcommand = true)]
pub struct VerbArgs {
    #[command(subcommand)]
    pub verb: Verbs,
}

#[derive(Subcommand)]
pub enum Verbs {
    /// List your running leakys, or show one run, name, queue, batch or job
    Status {
        /// A run's process id, or with --queue or --log a job's id [default: all your runs]
        #[arg(value_name = "PID|ID", value_hint = ValueHint::Other, conflicts_with = "shared")]
        id: Option<String>,

        #[command(flatten)]
        location: JobLocationArgs,

        #[command(flatten)]
        name: NameArgs,

        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Change the limits of a run, a queue or a name, and keep those not given
    #[command(
        mut_arg("rate", help("The new rate: 10/s, 1MB/s, 1/s/key")),
        mut_arg("quota", help("The new quota: 100/m")),
        mut_arg("burst", help("The new burst: 40, 5/key"))
    )]
    Set {
        #[command(flatten)]
        target: TargetArgs,
        /// Commands that may run at once, or N/key
        #[arg(short, long, value_name = "N", value_hint = ValueHint::Other)]
        #[arg(value_parser = quantity::jobs, conflicts_with = "shared")]
        jobs: Vec<Concurrency>,
        /// Let the runs of the name or the queue follow their own limits again
        #[arg(long, conflicts_with_all = ["rate", "quota", "burst", "jobs"])]
        clear: bool,
        #[command(flatten)]
        limits: LimitArgs,
    },
    /// Let nothing more start or leave
    Pause(TargetArgs),
    /// Go on after a pause, or after a wait that the far side asked for
    Unpause(TargetArgs),
    /// Wait for one turn under a shared name, and exit
    #[command(
        override_usage = "leaky wait --shared <NAME> [OPTIONS]",
        mut_arg(
            "rate",
            help("Space turns evenly: 4/s, 1/s/key [default: the name's limits]")
        ),
        mut_arg("quota", help("Allow this many turns in any period, with no spacing")),
        mut_arg("burst", help("After a rest, allow this many turns at once"))
    )]
    Wait(WaitArgs),
    /// Put jobs in a queue, and print their ids
    Add {
        /// The queue's folder, which is made if need be
        #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
        queue: PathBuf,
        /// Add no line whose FIELD is that of a job in the queue, but print that job's id
        #[arg(long, value_name = "FIELD", value_hint = ValueHint::Other)]
        id: Option<Field>,

        /// Print JSON, with the expected wait in seconds
        #[arg(long)]
        json: bool,
        /// The jobs [default: the lines of standard input]
        #[arg(value_name = "LINE", value_hint = ValueHint::Other)]
        lines: Vec<OsString>,
    },
    /// Make failed or unknown jobs wait again, with fresh retries
    #[command(override_usage = "leaky retry <--queue <DIR>|--log <FILE>> <ID...|--on <LIST>>")]
    Retry(SettleArgs),
    /// Make sure that waiting, failed or unknown jobs never run
    #[command(
        override_usage = "leaky cancel <--queue <DIR>|--log <FILE>> <ID...|--on <LIST>>",
        mut_arg(
            "on",
            help("The jobs that wait or ended so: waiting, 429, 5xx, unknown, any")
        )
    )]
    Cancel(SettleArgs),
    /// Mark jobs as ok that you have seen to take effect
    #[command(override_usage = "leaky confirm <--queue <DIR>|--log <FILE>> <ID>...")]
    Confirm(NamedJobsArgs),
    /// Print each job's state and last result as JSON, in the order of the input
    #[command(override_usage = "leaky results <--queue <DIR>|--log <FILE>> [ID]...")]
    Results(NamedJobsArgs),
}

/// Gives an option that several commands have the help that fits one verb.
fn help(text: &'static str) -> impl FnOnce(Arg) -> Arg {
    move |option| option.help(text).long_help(None)
}

#[derive(clap::Args)]
pub struct JobLocationArgs {
    /// The folder of a queue
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, conflicts_with = "log")]
    queue: Option<PathBuf>,

    /// The log of a batch of commands
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    log: Option<PathBuf>,

    /// In a queue, the job with this value of the producer's or the worker's --id
    #[arg(long, value_name = "VALUE", value_hint = ValueHint::Other)]
    job: Vec<String>,

    /// In a queue, keep to the jobs of this key
    #[arg(short, long, value_name = "VALUE", value_hint = ValueHint::Other)]
    key: Option<OsString>,
}

#[derive(clap::Args)]
pub struct NamedJobsArgs {
    #[command(flatten)]
    location: JobLocationArgs,

    /// The id that add printed; in a batch the job's --id, or else its line in the last run
    #[arg(value_name = "ID", value_hint = ValueHint::Other)]
    ids: Vec<String>,
}

#[derive(clap::Args)]
pub struct SettleArgs {
    #[command(flatten)]
    jobs: NamedJobsArgs,

    /// The jobs that ended so, as for --retry-on: 429, 5xx, unreachable, unknown, any
    #[arg(long, value_name = "LIST", value_hint = ValueHint::Other)]
    #[arg(value_delimiter = ',', conflicts_with_all = ["ids", "job"])]
    on: Vec<Selector>,
}

#[derive(clap::Args)]
pub struct TargetArgs {
    /// The run's process id [default: your only run]
    #[arg(value_name = "PID", value_hint = ValueHint::Other, conflicts_with = "shared")]
    pid: Option<String>,
    /// The folder of a queue
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, conflicts_with = "shared")]
    queue: Option<PathBuf>,
    #[command(flatten)]
    name: NameArgs,
}

#[derive(clap::Args)]
pub struct NameArgs {
    /// The name that limits are shared under
    #[arg(long, value_name = "NAME", value_hint = ValueHint::Other)]
    shared: Option<OsString>,
    /// Where shared limits live [default: $LEAKY_STORE, or else $XDG_STATE_HOME/leaky]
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

/// A way to pick one of the user's runs.
pub enum Process {
    Only,
    WithId(u32),
}

pub enum Target {
    Run(Process),
    Name(Sharing),
    Queue(PathBuf),
}

/// Where jobs are kept.
pub enum JobLocation {
    /// A queue's folder, and the key to keep to.
    Queue(PathBuf, Option<Vec<u8>>),
    Log(PathBuf),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Text,
    Json,
}

pub struct TurnRequest {
    pub sharing: Sharing,
    /// There are none if the limits in force under the name are to be followed.
    pub rules: Rules,
    pub key: Option<OsString>,
    pub points: u64,
    pub timeout: Option<Duration>,
}

pub struct AddRequest {
    pub queue: PathBuf,
    pub id: Option<Field>,
    /// If there are none, they are read from stdin.
    pub lines: Vec<OsString>,
    pub style: Style,
}

pub enum Verb {
    Add(AddRequest),
    /// Shows all the jobs, or the one with this id.
    JobStatus(JobLocation, Option<JobName>, Style),
    Results(JobLocation, Vec<JobName>),
    Settle(JobLocation, Choice, Move),
    Status(Target, Style),
    Set(Target, Change, Vec<Concurrency>),
    Clear(Target),
    Pause(Target),
    Unpause(Target),
    Wait(TurnRequest),
}

fn style(json: bool) -> Style {
    if json { Style::Json } else { Style::Text }
}

impl TryFrom<Verbs> for Verb {
    type Error = String;

    fn try_from(verb: Verbs) -> Result<Self, String> {
        Ok(match verb {
            Verbs::Status {
                id,
                location,
                name,
                json,
            } => status(id, location, name, style(json))?,
            Verbs::Add {
                queue,
                id,
                json,
                lines,
            } => {
                if let Some(name) = id.as_ref().and_then(Field::column_name) {
                    return Err(format!(
                        "add has no header to find '{name}' in: give a column's number, a JSON path such as .{name}, a /pattern/ or line"
                    ));
                }
                check_lines(&lines)?;
                Self::Add(AddRequest {
                    queue,
                    id,
                    lines,
                    style: style(json),
                })
            }
            Verbs::Set {
                target,
                jobs,
                clear,
                limits,
            } => match target.resolve()? {
                Target::Run(_) if clear => return Err("--clear needs --shared or --queue".into()),
                target if clear => Self::Clear(target),
                _ if jobs.is_empty() && limits.change().is_empty() => {
                    return Err("set needs something to change, such as --rate 20/s".into());
                }
                target => Self::Set(target, limits.change(), jobs),
            },
            Verbs::Pause(target) => Self::Pause(target.resolve()?),
            Verbs::Unpause(target) => Self::Unpause(target.resolve()?),
            Verbs::Retry(args) if args.on.contains(&Selector::Waiting) => {
                return Err("a waiting job needs no retry".into());
            }
            Verbs::Retry(args) => args.resolve(Move::Retry)?,
            Verbs::Cancel(args) => args.resolve(Move::Cancel)?,
            Verbs::Confirm(args) => match args.resolve()? {
                (_, names) if names.is_empty() => return Err("say which jobs, by their ids".into()),
                (location, names) => Self::Settle(location, Choice::Names(names), Move::Confirm),
            },
            Verbs::Results(args) => {
                let (location, names) = args.resolve()?;
                Self::Results(location, names)
            }
            Verbs::Wait(wait) => Self::Wait(wait.resolve()?),
        })
    }
}

fn check_lines(lines: &[OsString]) -> Result<(), String> {
    for (line, number) in lines.iter().map(|line| line.as_bytes()).zip(1..) {
        if line.trim_ascii().is_empty() {
            return Err(format!("line {number} is blank, so nothing was added"));
        }
        if line.contains(&b'\n') {
            return Err(format!(
                "line {number} holds a newline, so nothing was added: a job is one line"
            ));
        }
    }
    Ok(())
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
        if let Some(sharing) = self.name.resolve()? {
            return Ok(Target::Name(sharing));
        }
        Ok(match (self.queue, self.pid) {
            (Some(_), Some(_)) => return Err("give a process id or --queue, not both".into()),
            (Some(queue), None) => Target::Queue(queue),
            (None, Some(pid)) => match pid.parse() {
                Ok(pid) => Target::Run(Process::WithId(pid)),
                Err(_) => return Err(format!("{pid} is no process id")),
            },
            (None, None) => Target::Run(Process::Only),
        })
    }
}

impl NamedJobsArgs {
    fn resolve(self) -> Result<(JobLocation, Vec<JobName>), String> {
        let JobLocationArgs {
            queue,
            log,
            job,
            key,
        } = self.location;
        let location = match (queue, log) {
            (Some(folder), _) => JobLocation::Queue(folder, key.map(OsString::into_vec)),
            _ if key.is_some() || !job.is_empty() => {
                return Err(
                    "--job and --key need --queue; in a batch, a job's ID is its --id".into(),
                );
            }
            (None, Some(path)) => JobLocation::Log(path),
            (None, None) => {
                return Err("say where the jobs are, with --queue DIR or --log FILE".into());
            }
        };
        let ids = self.ids.into_iter().map(JobName::Id);
        Ok((
            location,
            ids.chain(job.into_iter().map(JobName::Field)).collect(),
        ))
    }
}

impl SettleArgs {
    fn resolve(self, step: Move) -> Result<Verb, String> {
        let (location, names) = self.jobs.resolve()?;
        let choice = match (&location, &step) {
            _ if !names.is_empty() => Choice::Names(names),
            _ if !self.on.is_empty() => Choice::On(self.on),
            (JobLocation::Queue(_, Some(_)), Move::Cancel) => {
                Choice::On(vec![Selector::Waiting, Selector::After(Condition::Any)])
            }
            _ => return Err("say which jobs, by their ids or as in --on 5xx".into()),
        };
        Ok(Verb::Settle(location, choice, step))
    }
}

fn status(
    id: Option<String>,
    location: JobLocationArgs,
    name: NameArgs,
    style: Style,
) -> Result<Verb, String> {
    let is_about_jobs = location.queue.is_some()
        || location.log.is_some()
        || location.key.is_some()
        || !location.job.is_empty();
    if !is_about_jobs {
        let (pid, queue) = (id, None);
        return Ok(Verb::Status(
            TargetArgs { pid, queue, name }.resolve()?,
            style,
        ));
    }
    let ids = Vec::from_iter(id);
    let (location, mut names) = NamedJobsArgs { location, ids }.resolve()?;
    if name.shared.is_some() || names.len() > 1 {
        return Err("give one target".into());
    }
    Ok(Verb::JobStatus(location, names.pop(), style))
}

impl WaitArgs {
    fn resolve(self) -> Result<TurnRequest, String> {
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
        Ok(TurnRequest {
            sharing,
            rules: self.limits.rules()?,
            key: self.key,
            points: self.cost.unwrap_or(0),
            timeout: self.timeout,
        })
    }
}
