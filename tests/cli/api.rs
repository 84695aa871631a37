//! A server whose status a test chooses for each request. A job's line is the path that it asks for.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::server::{Reply, Server};

pub struct Api {
    server: Server,
    exchanges: Arc<Mutex<Vec<Exchange>>>,
}

/// What the server knows of a request when it chooses the status.
#[derive(Clone, Debug)]
pub struct Call {
    pub job: String,
    /// This counts the job's requests, from 1.
    pub attempt: usize,
    /// This counts all requests, from 1.
    pub number: usize,
    /// The time since the first request.
    pub time: Duration,
}

#[derive(Clone, Debug)]
pub struct Exchange {
    pub call: Call,
    pub status: u16,
}

impl Api {
    pub fn new(choose_status: impl Fn(&Call) -> u16 + Send + Sync + 'static) -> Self {
        let exchanges = Arc::new(Mutex::new(Vec::new()));
        let history = Arc::clone(&exchanges);
        let server = Server::scripted(move |request, earlier| {
            let first = earlier.first().unwrap_or(request);
            let repeats = earlier.iter().filter(|other| other.path == request.path);
            let call = Call {
                job: request.path[1..].to_owned(),
                attempt: repeats.count() + 1,
                number: earlier.len() + 1,
                time: request.time.saturating_duration_since(first.time),
            };
            let status = choose_status(&call);
            history.lock().unwrap().push(Exchange { call, status });
            Reply::status(status)
        });
        Self { server, exchanges }
    }

    /// Answers with `status` to the requests that `fails` picks, and with 200 to the others.
    pub fn failing(status: u16, fails: impl Fn(&Call) -> bool + Send + Sync + 'static) -> Self {
        Self::new(move |call| if fails(call) { status } else { 200 })
    }

    /// Answers with `status` for so many seconds from the first request, and then with 200.
    pub fn down_for(seconds: u64, status: u16) -> Self {
        Self::failing(status, move |call| call.time.as_secs() < seconds)
    }

    /// Returns the command that sends a job's request.
    pub fn curl(&self) -> String {
        format!("curl -sS {}/{{}}", self.server.url)
    }

    pub fn exchanges(&self) -> Vec<Exchange> {
        self.exchanges.lock().unwrap().clone()
    }

    /// Returns the requests that got `status`, in order of arrival.
    pub fn answered(&self, status: u16) -> Vec<Call> {
        let exchanges = self.exchanges().into_iter();
        let matching = exchanges.filter(|exchange| exchange.status == status);
        matching.map(|exchange| exchange.call).collect()
    }

    /// Returns the jobs that got a 200, one to a line, in order of arrival.
    pub fn served(&self) -> String {
        let calls = self.answered(200).into_iter();
        calls.map(|call| call.job + "\n").collect()
    }

    pub fn attempts(&self, job: &str) -> usize {
        let exchanges = self.exchanges().into_iter();
        exchanges.filter(|it| it.call.job == job).count()
    }
}
