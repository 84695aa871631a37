//! An HTTP server on loopback that notes each request, and answers as a script tells it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub time: Instant,
    pub method: String,
    pub path: String,
    pub body: String,
    headers: Vec<String>,
}

impl Request {
    fn read(stream: &TcpStream) -> Option<Self> {
        let mut reader = BufReader::new(stream);
        let mut head = (&mut reader).lines().map_while(Result::ok);
        let request_line = head.next()?;
        let mut words = request_line.split(' ').map(str::to_owned);
        let (method, path) = (words.next()?, words.next()?);
        let headers = head.take_while(|line| !line.is_empty()).collect();
        let mut request = Self {
            time: Instant::now(),
            method,
            path,
            body: String::new(),
            headers,
        };
        let length = request.header("Content-Length").unwrap_or("0");
        let mut body = reader.take(length.parse().ok()?);
        body.read_to_string(&mut request.body).ok()?;
        Some(request)
    }

    /// Returns the value of a header, whose name may be in any letter case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find_map(|line| {
            let (found, value) = line.split_once(':')?;
            found.eq_ignore_ascii_case(name).then(|| value.trim())
        })
    }
}

#[derive(Default)]
pub struct Reply {
    /// With no status, the server never answers.
    status: Option<u16>,
    headers: String,
    body: String,
    delay: Duration,
    is_cut: bool,
}

impl Reply {
    pub fn ok(body: &str) -> Self {
        Self {
            body: body.to_owned(),
            ..Self::status(200)
        }
    }

    pub fn status(status: u16) -> Self {
        Self {
            status: Some(status),
            ..Self::default()
        }
    }

    /// Keeps the connection open, in silence, until the client closes it.
    pub fn hang() -> Self {
        Self::default()
    }

    /// Closes the connection without an answer.
    pub fn cut() -> Self {
        Self {
            is_cut: true,
            ..Self::default()
        }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    pub fn body(mut self, body: &str) -> Self {
        self.body = body.to_owned();
        self
    }

    pub fn after(mut self, milliseconds: u64) -> Self {
        self.delay = Duration::from_millis(milliseconds);
        self
    }

    fn send(&self, mut stream: &TcpStream) -> io::Result<()> {
        if self.is_cut {
            return Ok(());
        }
        let Some(status) = self.status else {
            return io::copy(&mut stream, &mut io::sink()).map(drop);
        };
        thread::sleep(self.delay);
        let (headers, body, length) = (&self.headers, &self.body, self.body.len());
        let text = format!(
            "HTTP/1.1 {status} Scripted\r\n{headers}Content-Length: {length}\r\nConnection: \
             close\r\n\r\n{body}"
        );
        stream.write_all(text.as_bytes())
    }
}

impl Server {
    /// The first request for `/busy` gets a 429 with `Retry-After: 1`; all others succeed.
    pub fn start() -> Self {
        Self::scripted(|request, earlier| {
            let is_new = earlier.iter().all(|other| other.path != request.path);
            if request.path == "/busy" && is_new {
                return Reply::status(429).header("Retry-After", "1");
            }
            Reply::ok("ok\n")
        })
    }

    /// Serves requests side by side. The script gets each request, and those that came before it.
    pub fn scripted(
        script: impl Fn(&Request, &[Request]) -> Reply + Send + Sync + 'static,
    ) -> Self {
        Self::listening(TcpListener::bind("127.0.0.1:0").unwrap(), script)
    }

    /// Like `scripted`, on a socket that listens already.
    pub fn listening(
        listener: TcpListener,
        script: impl Fn(&Request, &[Request]) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let server = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let requests = Arc::clone(&server.requests);
        let serve = Arc::new(move |stream: TcpStream| {
            let Some(request) = Request::read(&stream) else {
                return;
            };
            let mut requests = requests.lock().unwrap();
            let reply = script(&request, &requests);
            requests.push(request);
            drop(requests);
            // Tests end clients on purpose, so the client may have gone.
            let _ = reply.send(&stream);
        });
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let serve = Arc::clone(&serve);
                thread::spawn(move || serve(stream));
            }
        });
        server
    }

    /// Returns every request so far, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}
