//! An HTTP server on loopback that notes when each request came.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::Instant;

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<(Instant, String)>>>,
}

impl Server {
    /// The first request for `/busy` gets a 429 with `Retry-After: 1`; all others succeed.
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let requests = Arc::clone(&server.requests);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let mut reader = BufReader::new(&stream);
                let head: Vec<_> = (&mut reader)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .collect();
                let length = head
                    .iter()
                    .find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
                reader
                    .read_exact(&mut vec![0; length.unwrap_or(0)])
                    .unwrap();
                let path = head[0].split(' ').nth(1).unwrap().to_owned();
                let mut requests = requests.lock().unwrap();
                let busy = path == "/busy" && requests.iter().all(|(_, earlier)| *earlier != path);
                requests.push((Instant::now(), path));
                let status = if busy {
                    "429 Too Many Requests\r\nRetry-After: 1"
                } else {
                    "200 OK"
                };
                write!(
                    &stream,
                    "HTTP/1.1 {status}\r\nContent-Length: 3\r\nConnection: close\r\n\r\nok\n"
                )
                .unwrap();
            }
        });
        server
    }

    pub fn take_requests(&self) -> Vec<(Instant, String)> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}
