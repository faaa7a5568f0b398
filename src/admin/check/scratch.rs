//! What a walk has seen, in a temporary SQLite file that has no name. It does the sorting, so memory stays bounded.

use std::collections::HashSet;

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use rusqlite::{Connection, OptionalExtension, Params, Row};

use crate::error::{Error, Result};
use crate::filer::rows::{self, Ino};
use crate::settings::show;
use crate::store::{Key, Partition};

const SCHEMA: &str = "
    PRAGMA journal_mode = OFF; PRAGMA temp_store = FILE; PRAGMA cache_size = -32768; BEGIN;
    -- `old` marks rows of history.
    CREATE TABLE names (ino, dir, key, old);
    -- `path` is set if names may be hashed, and `lists` if they may be listed.
    CREATE TABLE directories (ino INTEGER PRIMARY KEY, parent, path, lists);
    CREATE TABLE spilled (ino INTEGER PRIMARY KEY, size);
    -- `pack` is -1 for the inbox, and then `frame` is the blob number. `holder` is the key of the extent's row.
    CREATE TABLE extents (round, pack, frame, frame_len, at, len, offset, ino, old, holder);
    CREATE TABLE packs (id INTEGER PRIMARY KEY);
    CREATE TABLE undecodable (key);
    CREATE TABLE judged (id INTEGER PRIMARY KEY);
    CREATE TABLE ledger (topic, ino, amount);
    CREATE TABLE doubted (ino INTEGER PRIMARY KEY, version);
    CREATE TABLE searches (dir, hashed, PRIMARY KEY (dir, hashed)) WITHOUT ROWID;
    CREATE TABLE climbed (ino INTEGER PRIMARY KEY, start);
    CREATE TABLE seen (what, ino, PRIMARY KEY (what, ino)) WITHOUT ROWID;
";

pub struct Scratch(Connection);

fn failed(error: rusqlite::Error) -> Error {
    Error::Io(format!("the scratch file of fsck: {error}; set TMPDIR to a folder with more room"))
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let db = Connection::open("").map_err(failed)?;
        db.set_prepared_statement_cache_capacity(64);
        db.execute_batch(SCHEMA).map_err(failed)?;
        Ok(Self(db))
    }

    /// Returns the number of rows that it changed.
    pub fn run(&self, sql: &str, values: impl Params) -> Result<usize> {
        self.0.prepare_cached(sql).and_then(|mut statement| statement.execute(values)).map_err(failed)
    }

    pub fn first<T>(&self, sql: &str, values: impl Params) -> Result<Option<T>>
    where
        T: for<'r> TryFrom<&'r Row<'r>, Error = rusqlite::Error>,
    {
        let mut statement = self.0.prepare_cached(sql).map_err(failed)?;
        statement.query_row(values, |row| row.try_into()).optional().map_err(failed)
    }

    pub fn each<T>(&self, sql: &str, values: impl Params, mut visit: impl FnMut(T) -> Result<()>) -> Result<()>
    where
        T: for<'r> TryFrom<&'r Row<'r>, Error = rusqlite::Error>,
    {
        let mut statement = self.0.prepare_cached(sql).map_err(failed)?;
        let mut found = statement.query_map(values, |row| row.try_into()).map_err(failed)?;
        found.try_for_each(|row| visit(row.map_err(failed)?))
    }

    /// True only once for each pair.
    pub fn is_first(&self, what: &str, ino: Ino) -> Result<bool> {
        Ok(self.run("INSERT OR IGNORE INTO seen VALUES (?, ?)", (what, ino))? == 1)
    }

    /// A clean volume at rest never needs this index.
    fn index_names(&self) -> Result<()> {
        self.run("CREATE INDEX IF NOT EXISTS names_by_inode ON names (ino, old)", ()).map(drop)
    }

    /// The keys of the names that an inode was seen to have.
    pub fn names_of(&self, ino: Ino) -> Result<Vec<Key>> {
        self.index_names()?;
        let mut keys = Vec::new();
        self.each("SELECT DISTINCT key FROM names WHERE ino = ? AND old = 0", (ino,), |(key,)| {
            keys.push(key);
            Ok(())
        })?;
        Ok(keys)
    }

    /// A path of the inode, or failing that, one that it had.
    pub fn path_of(&self, mut ino: Ino) -> Result<String> {
        self.index_names()?;
        let (mut parts, mut passed) = (Vec::new(), HashSet::new());
        while ino != Ino::ROOT && passed.insert(ino) {
            let found = self.first("SELECT key FROM names WHERE ino = ? ORDER BY old LIMIT 1", (ino,))?;
            let Some((key,)) = found else { break };
            let (dir, name) = rows::split_name(&key)?;
            parts.push(show(name));
            ino = dir;
        }
        parts.push(if ino == Ino::ROOT { String::new() } else { format!("#{ino}") });
        parts.reverse();
        Ok(Some(parts.join("/")).filter(|path| !path.is_empty()).unwrap_or_else(|| "/".into()))
    }

    pub fn path_of_name(&self, key: &Key) -> Result<String> {
        let (dir, name) = rows::split_name(key)?;
        Ok(format!("{}/{}", self.path_of(dir)?.trim_end_matches('/'), show(name)))
    }
}

impl ToSql for Ino {
    fn to_sql(&self, slot: Assign) -> rusqlite::Result<()> {
        self.0.cast_signed().to_sql(slot)
    }
}

impl FromSql for Ino {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_i64().map(|number| Self(number.cast_unsigned()))
    }
}

impl ToSql for Key {
    fn to_sql(&self, slot: Assign) -> rusqlite::Result<()> {
        [&[self.partition.store][..], &self.partition.hash.to_be_bytes(), &self.row].concat().to_sql(slot)
    }
}

impl FromSql for Key {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let (&[store, a, b, c, d], row) = value.as_blob()?.split_first_chunk().ok_or(FromSqlError::InvalidType)?;
        Ok(Self { partition: Partition { store, hash: u32::from_be_bytes([a, b, c, d]) }, row: row.into() })
    }
}
