//! Shared records in Redis or Valkey: read under WATCH, written in a MULTI, timed by the server.
//!
//! A distant process would lose every race to a near one, which writes several times in its round
//! trip. So once it has lost, it leaves a claim while it reads, and nearer processes hold off for
//! that long. The claim is only a courtesy: WATCH alone keeps the state right.

use std::error::Error;
use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use redis::io::tcp::TcpSettings;
use redis::{
    Client, Cmd, Connection, ConnectionAddr, ConnectionInfo, ErrorKind, FromRedisValue, RedisError,
    RedisResult, Value, cmd,
};

use super::Name;
use super::backend::{Backend, BackendError, Fetched, Reading, RecordId, Write};
use crate::os::clock;
use crate::pace::Time;

/// The longest wait for a connection, and for each reply.
const TIMEOUT: Duration = Duration::from_secs(2);

/// Processes are ranked by how many of these round trips, in milliseconds, theirs exceeds. Each
/// rank has a claim of its own, which only lower ranks give way to.
const RANKS: [u64; 4] = [2, 8, 32, 128];

/// How long a process waits before it checks again whether a more distant one still has a claim.
const CLAIM_BACKOFF: Duration = Duration::from_millis(2);

/// How many times in a row a read is tried again at another node, or on a new connection.
const MAX_READ_RETRIES: u32 = 4;

pub struct Redis {
    /// The server that was named, and the node of its cluster that it has pointed to.
    named: ConnectionInfo,
    node: Option<ConnectionAddr>,
    name: Name,
    connection: Option<Connection>,
    reading: Option<Reading>,
    /// The shortest round trip that a read has had.
    round_trip: Duration,
    /// The last write lost a race.
    has_lost: bool,
    /// The last read showed the claim of a more distant process.
    is_claimed: bool,
}

/// One round trip. The crate's own pipeline would sit out the timeout once for every reply.
fn exchange(connection: &mut Connection, commands: &[Cmd]) -> RedisResult<Vec<Value>> {
    let mut packed = Vec::new();
    for command in commands {
        command.write_packed_command(&mut packed);
    }
    connection.send_packed_command(&packed)?;
    commands
        .iter()
        .map(|_| connection.recv_response()?.extract_error())
        .collect()
}

/// A read with a timeout is not restarted after a signal.
fn is_interrupted(error: &RedisError) -> bool {
    let shared = error
        .source()
        .and_then(|cause| cause.downcast_ref::<Arc<dyn Error + Send + Sync>>());
    let cause = shared.and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::Interrupted)
}

fn parse<T: FromRedisValue>(reply: Option<Value>) -> RedisResult<T> {
    Ok(T::from_redis_value(reply.unwrap_or(Value::Nil))?)
}

/// Whether `name` leads to the IP address `address`, and to no other of its family.
fn is_name_of(name: &str, address: &str) -> bool {
    let Ok(address) = address.parse::<IpAddr>() else {
        return false;
    };
    let found = (name, 0).to_socket_addrs().into_iter().flatten();
    let mut found: Vec<_> = found.map(|socket| socket.ip()).collect();
    found.retain(|other| other.is_ipv4() == address.is_ipv4());
    found.dedup();
    found == [address]
}

impl Redis {
    pub fn new(client: &Client, name: Name) -> Self {
        let info = client.get_connection_info().clone();
        // Each command of the greeting would add a timeout to the wait for a hung server.
        let terse = info.redis_settings().clone().set_skip_set_lib_name();
        let named = info
            .set_redis_settings(terse)
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        Self {
            named,
            node: None,
            name,
            connection: None,
            reading: None,
            round_trip: Duration::MAX,
            has_lost: false,
            is_claimed: false,
        }
    }

    /// The braces keep all records of one name in one slot of a cluster.
    fn key(&self, id: RecordId) -> String {
        format!("leaky:{{{}}}{}", self.name, id.suffix(':'))
    }

    fn claim_key(&self, rank: usize) -> String {
        format!("{}:claim{rank}", self.key(RecordId::Head))
    }

    fn rank(&self) -> usize {
        let exceeded = RANKS
            .iter()
            .filter(|&&millis| self.round_trip > Duration::from_millis(millis));
        exceeded.count()
    }

    fn is_claiming(&self) -> bool {
        self.has_lost && self.rank() > 0
    }

    /// Takes the connection. It is put back only after an exchange that has left it in order.
    fn connection(&mut self) -> RedisResult<Connection> {
        if let Some(connection) = self.connection.take() {
            return Ok(connection);
        }
        let mut info = self.named.clone();
        if let Some(node) = &self.node {
            info = info.set_addr(node.clone());
        }
        let connection = Client::open(info)?.get_connection_with_timeout(TIMEOUT)?;
        connection.set_read_timeout(Some(TIMEOUT))?;
        connection.set_write_timeout(Some(TIMEOUT))?;
        Ok(connection)
    }

    fn try_read(&mut self, ids: &[RecordId]) -> RedisResult<Fetched> {
        let mut connection = self.connection()?;
        let mut commands = vec![cmd("UNWATCH")];
        if self.is_claiming() {
            let lasts = 2 * self.round_trip + Duration::from_millis(5);
            commands.push(Cmd::pset_ex(
                self.claim_key(self.rank()),
                "1",
                lasts.as_millis() as u64,
            ));
        }
        commands.push(cmd("WATCH").arg(self.key(RecordId::Head)).take());
        let before_time = commands.len();
        commands.push(cmd("TIME"));
        let higher_ranks = self.rank() + 1..=RANKS.len();
        commands.extend(
            higher_ranks
                .clone()
                .map(|rank| Cmd::get(self.claim_key(rank))),
        );
        // MGET would pass off a key of another type as missing.
        commands.extend(ids.iter().map(|&id| Cmd::get(self.key(id))));

        let asked = clock::now();
        let mut replies = exchange(&mut connection, &commands)?
            .into_iter()
            .skip(before_time);
        let answered = clock::now();
        let (seconds, micros) = parse(replies.next())?;
        let time = Time::ZERO + Duration::from_secs(seconds) + Duration::from_micros(micros);
        let reading = Reading {
            time,
            asked,
            answered,
        };
        let claims: Vec<_> = replies.by_ref().take(higher_ranks.count()).collect();
        self.is_claimed = claims.contains(&Value::BulkString(b"1".into()));
        let records = replies
            .map(|reply| parse(Some(reply)))
            .collect::<RedisResult<_>>()?;
        self.connection = Some(connection);
        self.reading = Some(reading);
        self.round_trip = self.round_trip.min(answered - asked);
        Ok(Fetched { reading, records })
    }

    fn try_write(&mut self, writes: &[Write]) -> RedisResult<bool> {
        let (Some(mut connection), Some(reading)) = (self.connection.take(), self.reading) else {
            return Ok(false);
        };
        let mut commands = vec![cmd("MULTI")];
        for Write { id, bytes, expires } in writes {
            let lasts = (*expires - reading.time).as_millis() as u64 + 1;
            commands.push(Cmd::pset_ex(self.key(*id), bytes, lasts));
        }
        if self.is_claiming() {
            commands.push(Cmd::pset_ex(self.claim_key(self.rank()), "0", 1));
        }
        commands.push(cmd("EXEC"));
        let has_won = exchange(&mut connection, &commands)?.pop() != Some(Value::Nil);
        self.connection = Some(connection);

        self.has_lost = !has_won;
        Ok(has_won)
    }

    /// Switches to the node that a cluster has pointed to. Returns false for any other error.
    fn follow(&mut self, error: &RedisError) -> bool {
        let Some((address, _)) = error
            .redirect_node()
            .filter(|_| error.code() == Some("MOVED"))
        else {
            return false;
        };
        let Some((new_host, Ok(new_port))) = address
            .rsplit_once(':')
            .map(|(host, port)| (host, port.parse()))
        else {
            return false;
        };
        // A certificate is checked against the host that is dialled, and seldom lists addresses.
        let new_host = match self.named.addr() {
            ConnectionAddr::TcpTls { host, .. } if is_name_of(host, new_host) => host,
            _ => new_host,
        };
        let mut node = self
            .node
            .clone()
            .unwrap_or_else(|| self.named.addr().clone());
        let (ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. }) =
            &mut node
        else {
            return false;
        };
        // A cluster leaves the host out if it is the same.
        if !new_host.is_empty() {
            *host = new_host.into();
        }
        *port = new_port;
        self.node = Some(node);
        true
    }

    /// Tells a server that refuses, which waiting will not mend, from one that is away.
    fn explain(&mut self, error: &RedisError) -> BackendError {
        let place = self.describe(RecordId::Head);
        // After a failure, the named server is asked again where the records are.
        self.node = None;
        if error.is_timeout() {
            return BackendError::Unreachable(anyhow!("cannot reach {place}: no answer in time"));
        }
        let text = self.without_password(match (error.code(), error.detail()) {
            (Some(code), Some(detail)) => format!("{code} {detail}"),
            _ => error.to_string(),
        });
        if text.contains("CertificateRequired") {
            return anyhow!(
                "cannot use {place}: the server wants a client certificate, which leaky cannot \
                 give"
            )
            .into();
        }
        let is_refusal = match error.code() {
            Some(code) => {
                ["NOPERM", "NOAUTH", "WRONGPASS", "WRONGTYPE", "DENIED"].contains(&code)
                    || text.contains("unknown command")
            }
            None => error.kind() == ErrorKind::AuthenticationFailed || text.contains("certificate"),
        };
        if is_refusal {
            return anyhow!("cannot use {place}: {text}").into();
        }
        // A server that is full or read-only does answer, and may recover like one that is away.
        let verb = if error.code().is_some() {
            "use"
        } else {
            "reach"
        };
        BackendError::Unreachable(anyhow!("cannot {verb} {place}: {text}"))
    }

    /// A server that does not know AUTH quotes the command, password and all.
    fn without_password(&self, mut text: String) -> String {
        if let Some(at) = text.find(", with args") {
            text.truncate(at);
        }
        match self.named.redis_settings().password() {
            Some(password) if !password.is_empty() => text.replace(password, "***"),
            _ => text,
        }
    }
}

impl Backend for Redis {
    fn read(&mut self, ids: &[RecordId]) -> Result<Fetched, BackendError> {
        let mut retries = 0;
        loop {
            let was_connected = self.connection.is_some();
            let error = match self.try_read(ids) {
                Ok(fetched) => return Ok(fetched),
                Err(error) => error,
            };
            // Servers close idle connections, and a signal can break off a greeting. Neither is an
            // outage.
            let is_stale = is_interrupted(&error)
                || was_connected && error.is_io_error() && !error.is_timeout();
            retries += 1;
            if retries > MAX_READ_RETRIES || !(is_stale || self.follow(&error)) {
                return Err(self.explain(&error));
            }
        }
    }

    fn write(&mut self, writes: &[Write]) -> Result<bool, BackendError> {
        if writes.is_empty() {
            return Ok(true);
        }
        if self.is_claimed {
            std::thread::sleep(CLAIM_BACKOFF);
            return Ok(false);
        }
        match self.try_write(writes) {
            Ok(has_won) => Ok(has_won),
            Err(error) if self.follow(&error) => Ok(false),
            // The next read opens a new connection, and so finds out whether this is an outage.
            Err(error) if error.is_io_error() && !error.is_timeout() => {
                Err(BackendError::contended(&self.describe(RecordId::Head)))
            }
            Err(error) => Err(self.explain(&error)),
        }
    }

    fn describe(&self, id: RecordId) -> String {
        format!(
            "{} in Redis at {}",
            self.key(id),
            self.node.as_ref().unwrap_or(self.named.addr())
        )
    }
}
