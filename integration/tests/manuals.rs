//! The man pages and completions in the repository are those that the commands' definitions give.

use std::process::Command;

use crate::volume::{VASTFS, succeed};

#[test]
fn are_current() {
    let fresh = tempfile::tempdir().unwrap();
    succeed(Command::new(VASTFS).arg("manuals").arg(fresh.path()));
    let kept = concat!(env!("CARGO_MANIFEST_DIR"), "/man");
    let same = Command::new("diff").args(["-r", "-x", "*.5", kept]).arg(fresh.path()).status().unwrap();
    assert!(same.success(), "man/ is stale; run: cargo run -- manuals man");
}
