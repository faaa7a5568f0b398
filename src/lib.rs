//! vastfs: a FUSE filesystem for a folder per user, at any number of users.
//!
//! The modules are layers, and imports point down only:
//!
//! ```text
//! cli ─┬─ fuse ──┐
//!      ├─ s3 ────┼─ filer ─┬─ store ── sqlite | redis | cassandra
//!      └─ admin ─┘         └─ packs ── directory | object storage
//! ```
//!
//! `settings` lies between the filer and the two below it. Any layer may use `codec`, `error`, `polling`, `reserve` and
//! `table`.
//!
//! The library serves the `vastfs` binary and its tests, and is not a stable interface.

pub mod admin;
pub mod cli;
pub mod codec;
pub mod error;
pub mod filer;
pub mod fuse;
pub mod packs;
mod polling;
mod reserve;
pub mod s3;
pub mod settings;
pub mod store;
pub mod table;
