//! Export: one thread walks the rows of the subtree, while the caller's reads content and writes the archive.

mod emit;
mod walk;

use std::io::Write;
use std::sync::Arc;
use std::sync::mpsc::sync_channel;

use super::archive::ArchiveWriter;
use super::member::Counts;
use crate::error::Result;
use crate::filer::Filer;
use crate::settings::VolumePath;

/// Writes the subtree at `path` to `output`, which messages call `label`. `progress` hears how many entries are done.
pub fn export(
    filer: &Arc<Filer>,
    path: &VolumePath,
    (output, label): (impl Write, String),
    progress: impl Fn(u64),
) -> Result<Counts> {
    let top = filer.read_fresh(|txn| txn.resolve(path)).map_err(|error| error.about(path))?;
    let mut emitter = emit::Emitter::new(filer, path, &top, ArchiveWriter::new(output, label));
    let mut walk = walk::Walk::new(filer, path, top);
    let (sender, runs) = sync_channel(1);
    std::thread::scope(|scope| -> Result<()> {
        scope.spawn(move || {
            while let Some(run) = walk.next_run().transpose() {
                let failed = run.is_err();
                if sender.send(run).is_err() || failed {
                    break;
                }
            }
        });
        for run in runs {
            emitter.emit_run(run.map_err(|error| error.about(path))?)?;
            progress(emitter.counts.entries);
        }
        Ok(())
    })?;
    emitter.finish()
}
