//! Finds the user's running leakys, and sends requests to them.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::folder::{Socket, SocketFolder, is_alive};
use super::{Answer, Request};
use crate::model::exit::UsageError;
use crate::os::clock;

/// How long a run that has only just started is given to begin listening.
const START_UP_TIMEOUT: Duration = Duration::from_secs(1);

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

pub struct RunningLeaky(Socket);

/// The user's runs, in the order of their process ids.
pub fn list() -> Result<Vec<RunningLeaky>> {
    let folder = match SocketFolder::open() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        folder => folder.context("cannot look for running leakys")?,
    };
    let alive = folder
        .sockets()
        .into_iter()
        .filter(|socket| socket.connect().is_ok());
    Ok(alive.map(RunningLeaky).collect())
}

/// The run with this process id.
pub fn find(pid: u32) -> Result<RunningLeaky> {
    let give_up_at = clock::now() + START_UP_TIMEOUT;
    loop {
        let sockets = SocketFolder::open()
            .map(|folder| folder.sockets())
            .unwrap_or_default();
        for socket in sockets {
            if socket.pid == pid && socket.connect().is_ok() {
                return Ok(RunningLeaky(socket));
            }
        }
        if clock::now() >= give_up_at || !is_alive(pid) {
            bail!("no running leaky of this user has the process id {pid}");
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn find_only() -> Result<RunningLeaky> {
    let mut runs = list()?;
    if runs.len() > 1 {
        let pids: Vec<_> = runs.iter().map(|run| run.pid().to_string()).collect();
        bail!(UsageError(format!(
            "several leakys are running: give one of the process ids {}",
            pids.join(", ")
        )));
    }
    runs.pop().context("there is no running leaky of this user")
}

impl RunningLeaky {
    pub fn pid(&self) -> u32 {
        self.0.pid
    }

    /// Sends a request to the run. A refusal is a usage error.
    pub fn ask(&self, request: &Request) -> Result<Answer> {
        let pid = self.pid();
        let stream = self
            .0
            .connect()
            .with_context(|| format!("leaky {pid} has ended"))?;
        let Ok(answer) = exchange(stream, request) else {
            bail!("leaky {pid} does not answer: it may be stopped, blocked in a write, or ending");
        };
        match answer {
            Answer::Refused(why) => bail!(UsageError(why)),
            Answer::Failed(why) => bail!(why),
            answer => Ok(answer),
        }
    }
}

fn exchange(mut stream: UnixStream, request: &Request) -> Result<Answer> {
    stream.set_read_timeout(Some(ANSWER_TIMEOUT))?;
    let mut line = serde_json::to_vec(request)?;
    line.push(b'\n');
    stream.write_all(&line)?;
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer)?;
    Ok(serde_json::from_slice(&answer)?)
}
