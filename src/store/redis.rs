//! Shared records in Redis or Valkey: read under WATCH, written in a MULTI, timed by the server.

use std::time::{Duration, Instant};

use anyhow::anyhow;
use redis::io::tcp::TcpSettings;
use redis::{Client, Connection, RedisError, RedisResult};

use super::Name;
use super::shared::{Backend, Change, Failure, Slot};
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

enum Lapse {
    Server(RedisError),
    Change(anyhow::Error),
}

impl From<RedisError> for Lapse {
    fn from(error: RedisError) -> Self {
        Self::Server(error)
    }
}

impl Redis {
    pub fn new(client: Client, name: Name) -> Self {
        Self { client, name, connection: None }
    }

    /// The braces keep one name's records in one cluster slot.
    fn key(&self, slot: Slot) -> String {
        let key = slot.map(|key| format!(":{key}")).unwrap_or_default();
        format!("leaky:{{{}}}{key}", self.name)
    }

    fn connect(&self) -> RedisResult<Connection> {
        let info = self.client.get_connection_info().clone();
        let info = info.set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let connection = Client::open(info)?.get_connection_with_timeout(TIMEOUT)?;
        connection.set_read_timeout(Some(TIMEOUT))?;
        connection.set_write_timeout(Some(TIMEOUT))?;
        Ok(connection)
    }

    /// Says whether the change went through before another process's did.
    fn attempt(&mut self, keys: &[String], change: &mut Change) -> Result<bool, Lapse> {
        let mut connection = self.connection.take().map_or_else(|| self.connect(), Ok)?;
        let mut read = redis::pipe();
        read.cmd("UNWATCH").ignore().cmd("WATCH").arg(keys).ignore();
        // MGET would pass off a key of another type as missing.
        keys.iter().for_each(|key| _ = read.get(key));
        let mut replies: Vec<redis::Value> = read.cmd("TIME").query(&mut connection)?;
        let time = replies.pop().unwrap_or(redis::Value::Nil);
        let (seconds, micros): (u64, u64) =
            redis::from_redis_value(time).map_err(RedisError::from)?;
        let now = Time::ZERO + Duration::from_secs(seconds) + Duration::from_micros(micros);
        let stored =
            replies.into_iter().map(redis::from_redis_value).collect::<Result<Vec<_>, _>>();

        let records = change(now, &stored.map_err(RedisError::from)?).map_err(Lapse::Change)?;
        let mut write = redis::pipe();
        for (key, (bytes, expires)) in keys.iter().zip(&records) {
            write.pset_ex(key, bytes, (*expires - now).as_millis() as u64 + 1).ignore();
        }
        let done =
            records.is_empty() || write.atomic().query::<Option<()>>(&mut connection)?.is_some();
        self.connection = Some(connection);
        Ok(done)
    }
}

impl Backend for Redis {
    fn transact(&mut self, slots: &[Slot], change: &mut Change) -> Result<(), Failure> {
        let keys: Vec<_> = slots.iter().map(|&slot| self.key(slot)).collect();
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            let reused = self.connection.is_some();
            match self.attempt(&keys, change) {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                // Servers close idle connections; that is no outage.
                Err(Lapse::Server(error)) if reused && error.is_connection_dropped() => {}
                Err(Lapse::Server(error)) => {
                    let place = self.describe(None);
                    return Err(Failure::Unreachable(anyhow!("cannot reach {place}: {error}")));
                }
                Err(Lapse::Change(error)) => return Err(Failure::Fatal(error)),
            }
        }
        Err(Failure::Busy(format!("waiting for a turn at {}", self.describe(None))))
    }

    fn describe(&self, slot: Slot) -> String {
        format!("{} in Redis at {}", self.key(slot), self.client.get_connection_info().addr())
    }
}
