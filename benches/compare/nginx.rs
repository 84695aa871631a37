//! A rate-limited nginx on a free loopback port, which answers 429 to what is over its limit.

use std::fs;
use std::net::TcpStream;
use std::process::Child;
use std::time::Duration;

use tempfile::TempDir;

use crate::bench::Bench;
use crate::redis::free_port;

pub struct Nginx {
    pub url: String,
    process: Child,
    folder: TempDir,
}

impl Nginx {
    pub fn start(bench: &Bench, rate: u32, burst: u32) -> Self {
        let port = free_port();
        let folder = TempDir::new().unwrap();
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path tmp;"));
        // nginx refuses `burst=0`.
        let burst = match burst {
            0 => String::new(),
            _ => format!("burst={burst} nodelay"),
        };
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log /dev/null; events {{}}
             http {{ log_format short '$status $uri'; access_log access.log short; {}
               limit_req_zone $server_port zone=all:1m rate={rate}r/s; limit_req_status 429;
               server {{ listen 127.0.0.1:{port};
                 location / {{ limit_req zone=all {burst}; empty_gif; }} }} }}",
            temporary.concat()
        );
        fs::write(folder.path().join("nginx.conf"), config).unwrap();
        let process = bench
            .command("nginx")
            .args(["-e", "/dev/null", "-c", "nginx.conf", "-p"])
            .arg(folder.path())
            .spawn()
            .unwrap();
        let server = Self {
            url: format!("http://127.0.0.1:{port}"),
            process,
            folder,
        };
        wait_until_listening(port);
        server
    }

    /// Returns a script that requests the path in `$1` and prints the status.
    pub fn request(&self) -> String {
        let url = &self.url;
        format!("curl -s --noproxy '*' -o /dev/null -w '%{{http_code}}\\n' {url}/$1")
    }

    /// Returns a line for each request so far, such as `429 /path`.
    pub fn access_log(&self) -> String {
        fs::read_to_string(self.folder.path().join("access.log")).unwrap()
    }
}

fn wait_until_listening(port: u16) {
    for _ in 0..500 {
        std::thread::sleep(Duration::from_millis(10));
        if TcpStream::connect(("127.0.0.1", port)).is_ok() {
            return;
        }
    }
    panic!("nginx did not start");
}

impl Drop for Nginx {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
