//! A server that can be down, and that remembers how it has answered each job.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use crate::server::{Reply, Server};

/// Sends the number in `$1` to the port in `$0`, and shows a failure's status on stderr.
const CLIENT: &str = r#"
    exec 3<> "/dev/tcp/127.0.0.1/$0"
    printf "GET /$1 HTTP/1.1\r\n\r\n" >&3
    read -r status <&3
    [[ $status == *" 200"* ]] && exit
    echo "$status" >&2
    exit 22"#;

#[derive(Clone, Copy, Debug)]
pub struct Visit {
    pub time: Instant,
    pub job: usize,
    pub status: u16,
}

#[derive(Default)]
pub struct State {
    /// While there is one, every job gets this status.
    pub outage: Option<u16>,
    /// The jobs that get a 404.
    pub missing: BTreeSet<usize>,
    pub visits: Vec<Visit>,
}

pub struct FarSide {
    server: Server,
    state: Arc<Mutex<State>>,
}

impl FarSide {
    pub fn start(delay_in_ms: u64) -> Self {
        let state = Arc::<Mutex<State>>::default();
        let served_state = Arc::clone(&state);
        let server = Server::scripted(move |request, _| {
            let mut state = served_state.lock().unwrap();
            let job = request.path[1..].parse().unwrap();
            let status = match state.outage {
                Some(status) => status,
                None if state.missing.contains(&job) => 404,
                None => 200,
            };
            let time = Instant::now();
            state.visits.push(Visit { time, job, status });
            Reply::status(status).after(delay_in_ms)
        });
        Self { server, state }
    }

    /// Returns the command that sends the first field of its line here.
    pub fn command(&self) -> String {
        let port = self.server.url.rsplit(':').next().unwrap();
        format!("bash -c '{CLIENT}' {port} {{1}}")
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn visits_of(&self, job: usize) -> Vec<Visit> {
        let mut visits = self.state().visits.clone();
        visits.retain(|visit| visit.job == job);
        visits
    }

    pub fn times_done(&self, job: usize) -> usize {
        let visits = self.visits_of(job);
        visits.iter().filter(|visit| visit.status == 200).count()
    }
}
