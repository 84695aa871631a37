//! A run's end of the socket. Requests are read on threads of their own, so no client can delay
//! a line.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, unbounded};
use rustix::net::sockopt::set_socket_send_buffer_size;

use super::folder::SocketFolder;
use super::{Answer, Request};
use crate::os::waker::Waker;
use crate::os::{clock, fd, signals};
use crate::pace::Time;

/// A run that ends sooner than this is spared the cost of listening.
const LISTEN_AFTER: Duration = Duration::from_millis(20);

/// How long a client may take to send its request.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(1);

const MAX_REQUEST: u64 = 16 << 10;
const MAX_CLIENTS: usize = 256;

/// A request on its way to the engine, and the client that waits for the answer.
type PendingRequest = (Request, UnixStream);

/// What a client's thread needs in order to pass a request to the engine.
struct EngineLink {
    requests: Sender<PendingRequest>,
    waker: Waker,
}

pub struct Server {
    engine: Waker,
    listen_at: Time,
    listening: Option<(PathBuf, Receiver<PendingRequest>)>,
}

impl Server {
    pub fn new(engine: Waker) -> Self {
        Self {
            engine,
            listen_at: clock::now() + LISTEN_AFTER,
            listening: None,
        }
    }

    /// When `serve` has to be called, even if no request comes.
    pub fn deadline(&self) -> Time {
        self.listen_at
    }

    /// Answers the requests that have come. Returns whether there were any.
    pub fn serve(&mut self, now: Time, mut answer: impl FnMut(Request) -> Answer) -> bool {
        if now >= self.listen_at {
            self.listen_at = Time::NEVER;
            // A run that cannot be reached still does its work.
            self.listening = listen(self.engine.clone()).ok();
        }
        let Some((_, requests)) = &self.listening else {
            return false;
        };
        let mut has_served = false;
        for (request, mut client) in requests.try_iter() {
            // The answer is written from here, as the request may be what lets the run end. The socket
            // does not block, so its buffer has to take all of it.
            let text = serde_json::to_vec(&answer(request)).unwrap_or_default();
            let _ = set_socket_send_buffer_size(&client, 2 * text.len().max(4096));
            let _ = client.write_all(&text);
            has_served = true;
        }
        has_served
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((path, _)) = &self.listening {
            let _ = fs::remove_file(path);
        }
    }
}

fn listen(engine: Waker) -> io::Result<(PathBuf, Receiver<PendingRequest>)> {
    let folder = SocketFolder::create()?;
    let path = folder.new_socket();
    // systemd-tmpfiles spares an old socket only under the name that it was bound to.
    let listener = UnixListener::bind(&path)?;
    let (sender, requests) = unbounded();
    let thread = std::thread::Builder::new().spawn(move || {
        signals::leave_to_other_threads();
        folder.sweep();
        let link = EngineLink {
            requests: sender,
            waker: engine,
        };
        accept(&listener, Arc::new(link));
    });
    if let Err(error) = thread {
        let _ = fs::remove_file(&path);
        return Err(error);
    }
    Ok((path, requests))
}

fn accept(listener: &UnixListener, engine: Arc<EngineLink>) {
    loop {
        match listener.accept() {
            // Each client's thread holds the link, so its reference count counts the clients.
            Ok((client, _)) if Arc::strong_count(&engine) <= MAX_CLIENTS => {
                let engine = Arc::clone(&engine);
                let _ = std::thread::Builder::new().spawn(move || serve_client(client, &engine));
            }
            Ok(_) => {}
            // The process is short of descriptors, which the run needs more than a client does.
            Err(_) => std::thread::sleep(Duration::from_millis(100)),
        }
    }
}

fn serve_client(client: UnixStream, engine: &EngineLink) -> io::Result<()> {
    client.set_read_timeout(Some(CLIENT_TIMEOUT))?;

    let mut line = Vec::new();
    BufReader::new((&client).take(MAX_REQUEST)).read_until(b'\n', &mut line)?;
    let request = serde_json::from_slice(&line)?;

    // A client that has given up on a stopped run must not have its request carried out later.
    if fd::is_hung_up(&client) {
        return Ok(());
    }
    client.set_nonblocking(true)?;
    let sent = engine.requests.send((request, client));
    sent.map_err(|_| io::ErrorKind::BrokenPipe)?;
    engine.waker.wake();
    Ok(())
}
