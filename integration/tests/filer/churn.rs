//! Readers beside a writer, the packer, the reaper and the compactor, all at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::time::Duration;

use indicatif::ProgressBar;
use vastfs::error::{Error, Result};
use vastfs::filer::compact::{self, Tuning};
use vastfs::filer::rows::SPAN_BYTES;
use vastfs::filer::{Filer, Position, Rename};

use super::client::Client;
use crate::volume::{StoreKind, TestVolume};

const VERSIONS: u8 = 120;
const LEN: usize = 3000;
/// Each version is written at this offset: in the inode's own extents, or across two span rows.
const FILES: [(&str, u64); 3] =
    [("/big/alice/small", 0), ("/big/alice/spilled", SPAN_BYTES - 1000), ("/big/alice/replaced", 0)];

fn write_version(filer: &Arc<Filer>, version: u8) -> Result<()> {
    for (path, offset) in &FILES[..2] {
        let handle = if version == 0 { filer.create(path) } else { filer.open_file(path) }?;
        handle.write(Position::At(*offset), &[version; LEN], false)?;
        handle.flush()?;
    }
    filer.put("/big/draft", &[version; LEN])?;
    filer.mv("/big/draft", FILES[2].0, Rename::Replace)
}

/// Once a name resolves, it shows one whole version, and none from before the last `close`.
fn read_versions(filer: &Arc<Filer>, closed: u8) {
    for (path, offset) in FILES {
        let found = match filer.open_file(path).and_then(|handle| handle.read(offset, u64::MAX)) {
            Err(Error::Stale) if path == FILES[2].0 => continue,
            found => found.unwrap().concat(),
        };
        assert!(found == [found[0]; LEN], "{path} is a mixture");
        let may_be_stale = path == FILES[2].0 && filer.state().other_writers;
        assert!(found[0] >= closed || may_be_stale, "{path} shows {} after {closed}", found[0]);
    }
}

fn churn(has_company: bool) {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let (writer, company) = (volume.open(), has_company.then(|| volume.open()));
    let (reader, closed) = (company.as_ref().unwrap_or(&writer), AtomicU8::new(0));
    writer.mkdir("/big/alice").and_then(|_| write_version(&writer, 0)).unwrap();
    let tuning = Tuning { grace: Duration::ZERO, ..Tuning::default() };
    let jobs: [&(dyn Fn() + Sync); 4] = [
        &|| read_versions(reader, closed.load(SeqCst)),
        &|| read_versions(&writer, closed.load(SeqCst)),
        &|| writer.drain_inbox().map(|()| std::thread::sleep(Duration::from_millis(2))).unwrap(),
        &|| _ = compact::compact(reader, true, tuning, &ProgressBar::hidden()).unwrap(),
    ];
    std::thread::scope(|scope| {
        let writing = Arc::new(());
        for job in jobs {
            let writing = Arc::downgrade(&writing);
            scope.spawn(move || {
                while writing.strong_count() > 0 {
                    job();
                }
            });
        }
        for version in 1..=VERSIONS {
            write_version(&writer, version).unwrap();
            closed.store(version, SeqCst);
        }
    });
    read_versions(reader, VERSIONS);
}

#[test]
fn readers_see_whole_versions_in_one_process() {
    churn(false);
}

#[test]
fn readers_see_whole_versions_across_two() {
    churn(true);
}
