//! Compaction: the collector's rules, faults, what it saves, and its life beside mounts.

/// Runs `$test(TestVolume)` on SQLite and Redis, with a directory and with object storage.
macro_rules! on_volumes {
    ($test:ident) => {
        mod $test {
            use $crate::volume::{StoreKind, TestVolume};
            on_volumes!($test: sqlite Sqlite false, redis Redis false, sqlite_objects Sqlite true, redis_objects Redis true);
        }
    };
    ($test:ident: $($name:ident $kind:ident $objects:literal),+) => {
        $(#[test]
        fn $name() {
            super::$test(TestVolume::with(StoreKind::$kind, $objects, &["/big"]));
        })+
    };
}

mod faults;
mod files;
mod mounted;
mod rules;
mod savings;
mod tap;
