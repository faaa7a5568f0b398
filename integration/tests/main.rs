//! Tests that need real servers or real mounts. `integration/run` installs what they need, and runs them.
#![allow(clippy::unwrap_used)]

mod check;
mod compaction;
mod faults;
mod filer;
mod history;
mod manuals;
mod mount;
mod s3;
mod servers;
mod stores;
mod transfer;
mod tree;
mod volume;
