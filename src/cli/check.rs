//! Refuses an option that lacks what it needs, or that would have no effect.

use super::args::{Args, SharingArgs};
use super::hints;
use crate::field::{BuiltIn, Field};
use crate::pace::{Scope, Unit};

pub fn check(args: &Args) -> Result<(), String> {
    check_limits(args)?;
    check_capacity(args)?;
    check_queue(args)?;
    check_fields(args)?;
    check_command(args)?;
    check_jobs(args)?;
    check_sharing(&args.sharing)
}

fn refuse(is_faulty: bool, message: &str) -> Result<(), String> {
    if is_faulty {
        Err(message.into())
    } else {
        Ok(())
    }
}

fn check_limits(args: &Args) -> Result<(), String> {
    let limits = &args.limits;
    let counts_points = limits.all().any(|limit| limit.unit == Unit::Points);
    let has_key_limit = limits.all().any(|limit| limit.scope == Scope::Key);
    let has_cost = args.input.cost.is_some();
    refuse(
        limits.all().next().is_none(),
        "a limit is required, such as --rate 10/s or --quota 100/m",
    )?;
    refuse(
        has_key_limit && args.input.key.is_none(),
        "a /key limit needs --key, as in --key host --rate 1/s/key",
    )?;
    refuse(
        counts_points && !has_cost,
        "a limit in tokens needs --cost, as in --rate 30000tokens/m --cost .tokens",
    )?;
    refuse(
        has_cost && !counts_points,
        "--cost needs a limit that counts it, such as --rate 30000tokens/m",
    )
}

fn check_capacity(args: &Args) -> Result<(), String> {
    let bucket = &args.bucket;
    let has_key_capacity = bucket.key_capacity().is_some();
    let kinds = usize::from(has_key_capacity) + usize::from(bucket.overall_capacity().is_some());
    refuse(
        bucket.capacity.len() > kinds,
        "give --capacity once overall and once for each key, as in -c 10k -c 100/key",
    )?;
    refuse(
        has_key_capacity && bucket.queue.is_none(),
        "--capacity N/key needs --queue: without one, dropping is fair to keys already",
    )?;
    refuse(
        has_key_capacity && args.input.key.is_none(),
        "--capacity N/key needs --key, as in --key .customer --capacity 100/key",
    )
}

fn check_queue(args: &Args) -> Result<(), String> {
    if args.bucket.queue.is_none() {
        return refuse(
            args.bucket.drain,
            "--drain needs --queue: any other run ends with its input",
        );
    }
    let records = &args.records;
    refuse(
        !args.files.is_empty(),
        "a FILE does not go with --queue: add its lines with leaky add --queue DIR < FILE",
    )?;
    refuse(
        args.bucket.overflow.is_some(),
        "--overflow does not go with --queue: a full queue refuses leaky add",
    )?;
    refuse(
        records.resume.is_some(),
        "--resume does not go with --queue: a worker always goes on from the last one",
    )?;
    refuse(
        records.spill.is_some(),
        "--spill does not go with --queue: the queue keeps the jobs that fail",
    )?;
    refuse(
        args.input.header,
        "--header does not go with --queue: name columns by number, or add lines of JSON",
    )
}

fn check_fields(args: &Args) -> Result<(), String> {
    let input = &args.input;
    if input.header {
        return Ok(());
    }
    if let Some(name) = args.fields().find_map(Field::column_name) {
        return Err(Field::needs_header(name));
    }
    let costs_host = match &input.cost {
        Some(Field::Name(name)) => Field::built_in(name) == Some(BuiltIn::Host),
        _ => false,
    };
    refuse(
        costs_host,
        "a host is not a number: use a field such as --cost 2 or --cost .tokens",
    )?;
    let has_column =
        args.command.fields || args.fields().any(|field| matches!(field, Field::Column(_)));
    refuse(
        input.delimiter.is_some() && !has_column,
        "--delimiter needs a column to find, as in -d , --key 2",
    )
}

fn check_command(args: &Args) -> Result<(), String> {
    let (command, records) = (&args.command, &args.records);
    if let Some(hint) = args
        .words
        .first()
        .and_then(|word| hints::quoted_command(word))
    {
        return Err(hint);
    }
    let has_command = !args.words.is_empty();
    let needing_command = [
        (!command.jobs.is_empty(), "--jobs", "--jobs 8 -- curl {}"),
        (
            command.retries.is_some(),
            "--retries",
            "--retries 3 -- curl {}",
        ),
        (
            !command.retry_on.is_empty(),
            "--retry-on",
            "--retry-on 429 -- curl {}",
        ),
        (
            !command.throttled_if.is_empty(),
            "--throttled-if",
            "--throttled-if RATE_LIMITED -- curl {}",
        ),
        (command.stdin, "--stdin", "--stdin -- wc -c"),
        (command.fields, "--fields", "--fields -- echo {2}"),
        (
            command.timeout.is_some(),
            "--timeout",
            "--timeout 30s -- curl {}",
        ),
        (
            command.give_up_after.is_some(),
            "--give-up-after",
            "--retries 3 --give-up-after 10m -- curl --url {}",
        ),
        (command.halt.is_some(), "--halt", "--halt 10 -- curl {}"),
        (
            records.results.is_some(),
            "--results",
            "--results out.jsonl -- curl {}",
        ),
    ];
    for (is_given, option, example) in needing_command {
        if is_given && !has_command {
            return Err(format!("{option} needs a command, as in {example}"));
        }
    }
    let can_resume = has_command && records.log.is_some();
    refuse(
        records.resume.is_some() && !can_resume,
        "--resume needs a log and a command, as in --log run.log --resume -- curl {}",
    )?;
    refuse(
        has_command && args.bucket.ignore_reader,
        "--ignore-reader has no effect with a command: leave it out",
    )
}

fn check_jobs(args: &Args) -> Result<(), String> {
    let caps = &args.command.jobs;
    let per_key = caps.iter().filter(|cap| cap.scope == Scope::Key).count();
    let overall = caps.len() - per_key;
    refuse(
        per_key > 0 && args.input.key.is_none(),
        "--jobs N/key needs --key, as in --key host --jobs 2/key",
    )?;
    refuse(
        per_key > 1 || overall > 1,
        "give --jobs once overall and once for each key, as in -j 8 -j 2/key",
    )
}

pub fn check_sharing(args: &SharingArgs) -> Result<(), String> {
    let Some(name) = &args.shared else {
        return refuse(
            args.store.is_some(),
            "--store needs a name, as in --shared api --store ./limits",
        );
    };
    // A name goes into file names and messages, so a store's address must not pass for one.
    let name = name.to_string_lossy();
    let has_password = name
        .split_once('@')
        .is_some_and(|(login, _)| login.contains(':'));
    refuse(
        name.is_empty() || name.contains("://") || has_password,
        "--shared takes a name, as in --shared api --store redis://host",
    )
}
