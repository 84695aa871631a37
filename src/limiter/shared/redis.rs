//! Shared records in Redis or Valkey: read under WATCH, written in a MULTI, timed by the server.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use redis::io::tcp::TcpSettings;
use redis::{Client, Cmd, Connection, FromRedisValue, RedisError, RedisResult, Value, cmd};

use super::Name;
use super::store::{Backend, BackendError, Change, Slot};
use crate::pace::Time;

/// For connecting and for each reply. The writer answers no signal meanwhile.
const TIMEOUT: Duration = Duration::from_secs(1);

/// How long to go on after losing races before the writer gets to answer signals.
const PATIENCE: Duration = Duration::from_millis(100);

pub struct Redis {
    client: Client,
    name: Name,
    connection: Option<Connection>,
}

enum AttemptError {
    Server(RedisError),
    Change(anyhow::Error),
}

impl From<RedisError> for AttemptError {
    fn from(error: RedisError) -> Self {
        Self::Server(error)
    }
}

/// One round trip. The crate's own pipeline would sit out the timeout once for every reply.
fn exchange(connection: &mut Connection, commands: &[Cmd]) -> RedisResult<Vec<Value>> {
    let packed: Vec<_> = commands.iter().map(Cmd::get_packed_command).collect();
    connection.send_packed_command(&packed.concat())?;
    commands
        .iter()
        .map(|_| connection.recv_response()?.extract_error())
        .collect()
}

fn parse<T: FromRedisValue>(reply: Value) -> RedisResult<T> {
    Ok(T::from_redis_value(reply)?)
}

/// A read with a timeout is not restarted after a signal.
fn is_interrupted(error: &RedisError) -> bool {
    let cause = error
        .source()
        .and_then(|cause| cause.downcast_ref::<Arc<dyn Error + Send + Sync>>());
    let cause = cause.and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::Interrupted)
}

impl Redis {
    pub fn new(client: Client, name: Name) -> Self {
        Self {
            client,
            name,
            connection: None,
        }
    }

    /// The braces keep one name's records in one cluster slot.
    fn key(&self, slot: Slot) -> String {
        let key = slot
            .map(|key| format!(":{:016x}{:016x}", key.0, key.1))
            .unwrap_or_default();
        format!("leaky:{{{}}}{key}", self.name)
    }

    fn connect(&self) -> RedisResult<Connection> {
        let info = self.client.get_connection_info().clone();
        // Each command of the greeting would add a timeout to the wait for a hung server.
        let terse = info.redis_settings().clone().set_skip_set_lib_name();
        let info = info
            .set_redis_settings(terse)
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let connection = Client::open(info)?.get_connection_with_timeout(TIMEOUT)?;
        connection.set_read_timeout(Some(TIMEOUT))?;
        connection.set_write_timeout(Some(TIMEOUT))?;
        Ok(connection)
    }

    /// Says whether the change went through before another process's did.
    fn attempt(&mut self, keys: &[String], change: &mut Change) -> Result<bool, AttemptError> {
        let mut connection = self.connection.take().map_or_else(|| self.connect(), Ok)?;
        let mut read = vec![cmd("UNWATCH"), cmd("WATCH").arg(keys).take(), cmd("TIME")];
        // MGET would pass off a key of another type as missing.
        read.extend(keys.iter().map(Cmd::get));
        let mut replies = exchange(&mut connection, &read)?.into_iter().skip(2);
        let (seconds, micros) = parse(replies.next().unwrap_or(Value::Nil))?;
        let now = Time::ZERO + Duration::from_secs(seconds) + Duration::from_micros(micros);
        let stored = replies.map(parse).collect::<RedisResult<Vec<_>>>()?;

        let records = change(now, &stored).map_err(AttemptError::Change)?;
        let mut write = vec![cmd("MULTI")];
        for (key, (bytes, expires)) in keys.iter().zip(&records) {
            write.push(Cmd::pset_ex(
                key,
                bytes,
                (*expires - now).as_millis() as u64 + 1,
            ));
        }
        write.push(cmd("EXEC"));
        let done =
            records.is_empty() || exchange(&mut connection, &write)?.pop() != Some(Value::Nil);
        self.connection = Some(connection);
        Ok(done)
    }
}

impl Backend for Redis {
    fn transact(&mut self, slots: &[Slot], change: &mut Change) -> Result<(), BackendError> {
        let keys: Vec<_> = slots.iter().map(|&slot| self.key(slot)).collect();
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            let reused = self.connection.is_some();
            match self.attempt(&keys, change) {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                // Servers close idle connections; that is no outage.
                Err(AttemptError::Server(error)) if reused && error.is_connection_dropped() => {}
                Err(AttemptError::Server(error)) if is_interrupted(&error) => {}
                Err(AttemptError::Server(error)) => {
                    let place = self.describe(None);
                    let error = if error.is_timeout() {
                        "no answer in time".into()
                    } else {
                        error.to_string()
                    };
                    return Err(BackendError::Unreachable(anyhow!(
                        "cannot reach {place}: {error}"
                    )));
                }
                Err(AttemptError::Change(error)) => return Err(BackendError::Fatal(error)),
            }
        }
        Err(BackendError::Busy(format!(
            "waiting for a turn at {}",
            self.describe(None)
        )))
    }

    fn describe(&self, slot: Slot) -> String {
        format!(
            "{} in Redis at {}",
            self.key(slot),
            self.client.get_connection_info().addr()
        )
    }
}
