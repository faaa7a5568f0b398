//! vastfs: a FUSE filesystem for a folder per user, at any number of users.

pub mod codec;
pub mod error;
pub mod packs;
pub mod settings;
pub mod store;
