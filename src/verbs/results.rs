//! `leaky results`.

use std::collections::HashSet;
use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;

use super::{INCOMPLETE_INPUT, open_to_read};
use crate::cli::JobLocation;
use crate::journal::life::JobState;
use crate::journal::settling::{JobName, JobStore, ListedJob};
use crate::model::exit::{Status, Stop};
use crate::os::stderr::Stderr;
use crate::records::results::{ResultIndex, ResultsMark};

/// What is printed of a job that has no result.
#[derive(Serialize)]
struct WithoutResult {
    state: JobState,
    id: Value,
    line: Option<String>,
}

/// Prints the results of the jobs with these names, or else of all.
pub fn print(location: &JobLocation, names: &[JobName]) -> Result<Status> {
    let store = open_to_read(location)?;
    let mut warnings = Vec::new();
    let mut index = index_of(store.results()?, &mut warnings)?;
    let mut stdout = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let mut print = |job| Ok(print_job(job, &*store, &mut index, &mut stdout)?);
    let printed = match names {
        [] => store.each(&mut print),
        names => names.iter().try_for_each(|name| match store.named(name)? {
            Some(job) => print(job),
            None => {
                warnings.push(store.explain_absence(name));
                Ok(())
            }
        }),
    };
    if let Err(error) = printed.and_then(|()| Ok(stdout.flush()?)) {
        return Stop::of_write(error.downcast()?, "cannot print the results").into_result();
    }

    for warning in &warnings {
        Stderr::default().say(warning);
    }
    if names.is_empty() && store.is_input_complete() == Some(false) {
        Stderr::default().say(INCOMPLETE_INPUT);
    }
    Ok(match warnings.is_empty() {
        true => Status::Success,
        false => Status::Error,
    })
}

/// Reads each file once, from its earliest mark on. The spare files have the latest results.
fn index_of(marks: Vec<ResultsMark>, warnings: &mut Vec<String>) -> Result<ResultIndex> {
    let own = marks.iter().map(|mark| &mark.path);
    let spares = marks.iter().filter_map(|mark| mark.spare.as_ref());
    let mut index = ResultIndex::default();
    let mut seen = HashSet::new();
    for path in own.chain(spares.filter(|spare| spare.exists())) {
        if !seen.insert(path) {
            continue;
        }
        let name = path.display();
        if !path.exists() {
            warnings.push(format!("the results file {name} has gone"));
            continue;
        }
        let of_file = marks.iter().filter(|mark| mark.path == *path);
        let offset = of_file.map(|mark| mark.length).min().unwrap_or(0);
        let added = index.add_file(path, offset);
        added.with_context(|| format!("cannot read {name}"))?;
    }
    Ok(index)
}

fn print_job(
    job: ListedJob,
    store: &dyn JobStore,
    index: &mut ResultIndex,
    stdout: &mut impl Write,
) -> io::Result<()> {
    let state = job.life.state;
    match index.find(store.as_result_owner(&job), job.life.tries.attempts) {
        Some(result) => {
            write!(stdout, r#"{{"state":"{state}","#)?;
            index.copy_members(result, stdout)?;
        }
        None => {
            let ListedJob { id, line, .. } = job;
            serde_json::to_writer(&mut *stdout, &WithoutResult { state, id, line })?;
        }
    }
    stdout.write_all(b"\n")
}
