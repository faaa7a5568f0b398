//! Export and import: a subtree as a tar stream, and a tar stream or a local tree as a subtree.
//!
//! Both directions speak of [`Member`]s. `archive` turns them into bytes and back, and `local` finds them on a disk.

mod archive;
mod export;
mod import;
mod links;
mod local;
mod member;

pub use archive::ArchiveReader;
pub use export::export;
pub use import::{import, rehearse};
pub use local::LocalTree;
pub use member::{Content, Counts, Member, Source};
