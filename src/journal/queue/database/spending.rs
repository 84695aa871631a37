//! The rows of what has been spent, and of the far side's waits.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use rusqlite::params;

use super::{Database, micros};
use crate::journal::recovery::LedgerRestorer;
use crate::model::digest::Digest;
use crate::pace::{Charge, Cost, Key, Ledger};

#[derive(Clone, Copy)]
pub struct StartRow(i64);

/// Times are rounded down when they are stored, so they are rounded up here.
fn time_of(micros: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_micros(micros) + Duration::from_micros(1)
}

/// The common account has an empty key.
fn key_bytes(key: Option<Key>) -> Vec<u8> {
    key.map_or(Vec::new(), |key| Digest::from(key).to_bytes().into())
}

fn key_in(bytes: Vec<u8>) -> Option<Key> {
    Some(Digest::from_bytes(bytes.try_into().ok()?).into())
}

impl Database {
    pub fn add_start(&self, charge: Charge, launched: Option<SystemTime>) -> Result<StartRow> {
        let key = key_bytes(Some(charge.key).filter(|&key| key != Key::default()));
        let Cost {
            lines,
            bytes,
            points,
        } = charge.cost;
        let values = params![launched.map(micros), key, lines, bytes, points];
        self.run("INSERT INTO starts VALUES (?, ?, ?, ?, ?)", values)?;
        Ok(StartRow(self.connection.last_insert_rowid()))
    }

    pub fn set_launch_time(&self, row: StartRow, launched: SystemTime) -> Result<()> {
        let sql = "UPDATE starts SET launched = ? WHERE rowid = ?";
        self.run(sql, [micros(launched), row.0]).map(drop)
    }

    pub fn remove_start(&self, row: StartRow) -> Result<()> {
        let sql = "DELETE FROM starts WHERE rowid = ?";
        self.run(sql, [row.0]).map(drop)
    }

    /// Gives `time` to each start that has no launch time, and to each start or wait that lies
    /// after it because the clock was set back.
    pub fn clamp_times(&self, time: SystemTime) -> Result<()> {
        let sql = "UPDATE starts SET launched = ?1 WHERE launched IS NULL OR launched > ?1";
        self.run(sql, [micros(time)])?;
        let sql = "UPDATE waits SET asked = ?1 WHERE asked > ?1";
        self.run(sql, [micros(time)]).map(drop)
    }

    pub fn add_wait(&self, key: Option<Key>, asked: SystemTime, wait: Duration) -> Result<()> {
        let sql = "INSERT INTO waits VALUES (?1, ?2, ?3) ON CONFLICT DO \
                   UPDATE SET asked = ?2, length = ?3 WHERE ?2 + ?3 > asked + length";
        let values = params![key_bytes(key), micros(asked), wait.as_micros() as i64];
        self.run(sql, values).map(drop)
    }

    /// Enters the starts since a time, and the waits, in `ledger`.
    pub fn restore_spending(&self, since: SystemTime, ledger: &mut Ledger) -> Result<()> {
        let sql = "SELECT EXISTS (SELECT 1 FROM starts WHERE launched < ?)";
        let has_older: bool = self.value(sql, [micros(since)])?;
        let mut restorer = LedgerRestorer::new(ledger, has_older.then_some(since));
        let sql = "SELECT * FROM starts WHERE launched >= ? OR launched IS NULL \
                   ORDER BY launched NULLS LAST";
        let mut starts = self.connection.prepare(sql)?;
        let mut rows = starts.query([micros(since)])?;
        while let Some(row) = rows.next()? {
            let cost = Cost {
                lines: row.get(2)?,
                bytes: row.get(3)?,
                points: row.get(4)?,
            };
            let charge = Charge::new(key_in(row.get(1)?).unwrap_or_default(), cost);
            restorer.start(charge, row.get::<_, Option<u64>>(0)?.map(time_of));
        }
        let mut waits = self.connection.prepare("SELECT * FROM waits")?;
        let mut rows = waits.query([])?;
        while let Some(row) = rows.next()? {
            let wait = Duration::from_micros(row.get(2)?);
            restorer.wait(key_in(row.get(0)?), time_of(row.get(1)?), wait);
        }
        Ok(())
    }
}
