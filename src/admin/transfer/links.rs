//! The first name of each file that has several. There may be any number of them, so the table is a temporary SQLite
//! database, which stays in memory while it is small and has no name on disk.

use rusqlite::{Connection, OptionalExtension};

use crate::error::{Error, Result};
use crate::settings::VolumePath;

#[derive(Default)]
pub struct Links(Option<Connection>);

impl Links {
    /// The name under which the file was met before. If there is none, `name` is remembered.
    pub fn earlier_name(&mut self, file: (u64, u64), name: &VolumePath) -> Result<Option<VolumePath>> {
        let found = self.find_or_add((u128::from(file.0) << 64 | u128::from(file.1)).to_be_bytes(), name.as_bytes());
        let failed = |error| Error::Io(format!("the temporary table of hard links: {error}; check TMPDIR"));
        found.map_err(failed)?.map(|name| VolumePath::parse(&name)).transpose()
    }

    fn find_or_add(&mut self, file: [u8; 16], name: &[u8]) -> rusqlite::Result<Option<Vec<u8>>> {
        let db = match &mut self.0 {
            Some(db) => db,
            none => {
                let db = Connection::open("")?;
                db.execute_batch("PRAGMA journal_mode = OFF; BEGIN; CREATE TABLE links (file BLOB PRIMARY KEY, name)")?;
                none.insert(db)
            }
        };
        let mut select = db.prepare_cached("SELECT name FROM links WHERE file = ?")?;
        let found = select.query_row([file], |row| row.get(0)).optional()?;
        if found.is_none() {
            db.prepare_cached("INSERT INTO links VALUES (?, ?)")?.execute((file, name))?;
        }
        Ok(found)
    }
}
