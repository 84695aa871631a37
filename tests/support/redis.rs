//! A redis-server of the test's own, on a free loopback port.
//!
//! `LEAKY_TEST_REDIS_SERVER` names another program to run, such as `valkey-server`.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

pub struct Redis {
    pub port: u16,
    options: Vec<String>,
    server: Option<Child>,
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

impl Redis {
    pub fn start(options: &[&str]) -> Self {
        let options = options.iter().map(|option| option.to_string()).collect();
        let mut redis = Self {
            port: free_port(),
            options,
            server: None,
        };
        redis.restart();
        redis
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// The server comes back on the same port, empty.
    pub fn restart(&mut self) {
        self.stop();
        let program = std::env::var_os("LEAKY_TEST_REDIS_SERVER").unwrap_or("redis-server".into());
        let server = Command::new(program)
            .args([
                "--bind",
                "127.0.0.1",
                "--save",
                "",
                "--port",
                &self.port.to_string(),
            ])
            .args(&self.options)
            .stdout(Stdio::null())
            .spawn();
        self.server = Some(server.expect("the redis feature's tests need redis-server on PATH"));
        for _ in 0..2000 {
            if self.ask("PING").is_ok() {
                return;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        panic!("redis-server did not start");
    }

    pub fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.kill().unwrap();
            server.wait().unwrap();
        }
    }

    /// Sends one inline command, and returns the raw reply.
    pub fn ask(&self, command: &str) -> std::io::Result<String> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port))?;
        stream.write_all(format!("{command}\r\nQUIT\r\n").as_bytes())?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).map(|_| reply)
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.stop();
    }
}
