//! The layout lives in the volume, and stores and data must belong together.

use std::fs;

use vastfs::error::Error;
use vastfs::filer::rows::{FORMAT_VERSION, Ino, VolumeRow};
use vastfs::filer::{Options, Rename, Volume};

use super::client::Client;
use super::tap::{Fate, Wire, options, under};
use crate::volume::{StoreKind, TestVolume, path};

const SCRATCH: &str = "[sqlite.scratch]\npath = \"scratch.db\"\nlocation = \"/buckets/scratch\"\n";

/// `main` goes in the table of the main store, and may go on to other tables.
fn configure(volume: &TestVolume, main: &str) {
    volume.edit_settings(|_| format!("[data]\nurl = \"data\"\n[sqlite]\npath = \"meta.db\"\n{main}\n"));
}

fn configured(main: &str) -> TestVolume {
    let volume = TestVolume::new(StoreKind::Sqlite);
    configure(&volume, main);
    volume
}

#[track_caller]
fn assert_refused(volume: &TestVolume, words: &str) {
    match Volume::open(volume.settings(), options()) {
        Err(Error::Refused(why)) => assert!(why.contains(words), "{why}"),
        other => panic!("{:?} instead of: {words}", other.err()),
    }
}

fn convert_line(volume: &TestVolume, rest: &str) -> String {
    format!("vastfs convert {} {rest}", volume.file("volume.toml").display())
}

/// Moves the files of a closed SQLite store. With `keeps`, it copies them.
fn move_store(volume: &TestVolume, from: &str, to: &str, keeps: bool) {
    for suffix in ["", "-wal", "-shm"] {
        let (from, to) = (volume.file(&format!("{from}{suffix}")), volume.file(&format!("{to}{suffix}")));
        let _ = fs::remove_file(&to);
        if from.exists() {
            if keeps { fs::copy(from, to).map(drop) } else { fs::rename(from, to) }.unwrap();
        }
    }
}

#[test]
fn an_absent_or_empty_directory_is_adopted_and_no_list_means_as_stored() {
    let volume = configured("");
    volume.open().mkdir("/empty").unwrap();
    configure(&volume, r#"superLargeDirectories = ["/empty", "/home/users"]"#);
    volume.open().put("/home/users/alice", b"text").unwrap();
    configure(&volume, "");
    let filer = Volume::open(volume.settings(), Options { super_large: vec![path("/more")], ..options() }).unwrap();
    assert_eq!(
        ["/empty", "/home/users", "/more"].map(|dir| filer.ls(dir).unwrap_err()),
        [const { Error::Unlistable }; 3]
    );
    assert_eq!(
        (filer.ls("/home").unwrap(), filer.cat("/home/users/alice").unwrap()),
        (vec!["users".into()], b"text".into())
    );
}

#[test]
fn any_other_difference_is_refused_and_changes_nothing() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let filer = volume.open();
    filer.mkdir("/full").unwrap();
    ["/full/file", "/big/alice"].into_iter().for_each(|file| filer.put(file, b"text").unwrap());
    filer.close().unwrap();
    for (list, words) in [
        ("[]", convert_line(&volume, "/big --to listable")),
        (r#"["/also"]"#, convert_line(&volume, "/big --to listable")),
        (r#"["/also", "/big", "/full"]"#, convert_line(&volume, "/full --to super-large")),
        (r#"["/", "/big"]"#, convert_line(&volume, "/ --to super-large")),
        (r#"["/big", "/full/file"]"#, "no directory".into()),
        (r#"["/big", "/full/file/below"]"#, "no directory".into()),
    ] {
        configure(&volume, &format!("superLargeDirectories = {list}"));
        assert_refused(&volume, &words);
    }
    configure(&volume, "");
    let filer = volume.open();
    assert_eq!(
        (filer.ls("/").unwrap(), filer.cat("/big/alice").unwrap()),
        (vec!["big".into(), "full".into()], b"text".into())
    );
    filer.mv("/full", "/moved", Rename::NoReplace).unwrap();
}

#[test]
fn a_super_large_directory_and_all_above_it_are_pinned() {
    let volume = configured(&format!("superLargeDirectories = [\"/home/users\"]\n{SCRATCH}"));
    let filer = volume.open();
    filer.mkdir("/free").unwrap();
    for dir in ["/home", "/home/users", "/buckets", "/buckets/scratch"] {
        assert_eq!(filer.rmdir(dir).unwrap_err().errno(), libc::EBUSY);
        for (from, to) in [(dir, "/free"), ("/free", dir)] {
            assert_eq!(
                [Rename::Replace, Rename::Exchange].map(|how| filer.mv(from, to, how)),
                [const { Err(Error::Pinned) }; 2]
            );
        }
    }
}

#[test]
fn a_super_large_directory_has_no_row_that_its_children_touch() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let filer = Wire::default().open(&volume);
    let big = filer.node("/big").unwrap();
    let rule = move |_, commits: &[vastfs::store::Commit]| {
        assert!(commits.iter().flat_map(|commit| commit.keys()).all(|key| key.partition != big.ino.partition()));
        Fate::Passes
    };
    under(rule, || {
        let alice = filer.mkdir("/big/alice").unwrap().ino;
        // The first four bytes of the SHA-1 of "/big/alice".
        assert_eq!(alice.partition().hash, 0xe759_9408);
        filer.put("/big/alice/file", b"text").and(filer.put("/big/file", b"text")).unwrap();
        filer.mv("/big/alice", "/big/bob", Rename::Replace).and(filer.rm("/big/file")).unwrap();
    });
    assert_eq!(filer.node("/big").unwrap().link_count(), 1);
}

#[test]
fn a_subtree_has_a_store_of_its_own() {
    for list in [r#"["/"]"#, r#"["/deep"]"#] {
        let volume = configured(&format!("{SCRATCH}superLargeDirectories = {list}"));
        let big = if list.contains("deep") { "/buckets/scratch/deep" } else { "/buckets/scratch" };
        let (inside, filer) = (format!("{big}/file"), volume.open());
        filer.put(&inside, b"inside").and(filer.put("/outside", b"outside")).unwrap();
        assert_eq!(filer.ls(big), Err(Error::Unlistable));
        assert_eq!([&inside, "/outside"].map(|file| filer.node(file).unwrap().ino.store()), [1, 0]);
        for crossing in [
            filer.mv(&inside, "/new", Rename::Replace),
            filer.mv("/outside", &inside, Rename::Exchange),
            filer.ln(&inside, "/new"),
        ] {
            assert_eq!(crossing.unwrap_err().errno(), libc::EXDEV);
        }
        filer.close().unwrap();
        assert_eq!(volume.open().cat(&inside).unwrap(), b"inside");
    }
}

#[test]
fn a_location_must_be_empty_and_its_store_unused() {
    let volume = configured("");
    let filer = volume.open();
    filer
        .mkdir("/buckets")
        .and(filer.mkdir("/buckets/scratch"))
        .and(filer.put("/buckets/scratch/file", b"text"))
        .unwrap();
    filer.close().unwrap();
    configure(&volume, SCRATCH);
    assert_refused(&volume, "/buckets/scratch is not empty");
    configure(&volume, "");
    volume.open().mv("/buckets/scratch/file", "/file", Rename::Replace).unwrap();
    configure(&volume, &SCRATCH.replace("scratch.db", "meta.db"));
    assert_refused(&volume, "already in use");
    configure(&volume, SCRATCH);
    assert_eq!(volume.open().node("/buckets/scratch").unwrap().ino, Ino::root_of(1));
}

#[test]
fn a_store_that_is_missing_emptied_foreign_or_rolled_back_is_refused() {
    let (volume, other) = (configured(SCRATCH), configured(SCRATCH));
    other.open().close().and(volume.open().close()).unwrap();
    ["meta.db", "scratch.db"].into_iter().for_each(|store| move_store(&volume, store, &format!("old-{store}"), true));
    volume.open().put("/buckets/scratch/file", b"text").unwrap();
    for store in ["meta.db", "scratch.db"] {
        move_store(&volume, store, "good.db", false);
        assert_refused(&volume, "is empty");
        move_store(&volume, other.file(store).to_str().unwrap(), store, true);
        assert_refused(&volume, "belongs to volume");
        move_store(&volume, &format!("old-{store}"), store, true);
        (0..2).for_each(|_| assert_refused(&volume, "--repair"));
        move_store(&volume, "good.db", store, false);
    }
    fs::rename(volume.file("data"), volume.file("away")).unwrap();
    assert_refused(&volume, "holds none of this volume's data");
    fs::rename(volume.file("away"), volume.file("data")).unwrap();
    configure(&volume, "");
    assert_refused(&volume, "/buckets/scratch has a store of its own");
    configure(&volume, SCRATCH);
    assert_eq!(volume.open().cat("/buckets/scratch/file").unwrap(), b"text");
}

#[test]
fn a_newer_format_is_refused() {
    let volume = configured("");
    volume.open().close().unwrap();
    let store = vastfs::store::open(&volume.settings().stores[0].backend).unwrap();
    let writes = vec![(VolumeRow::key(0), Some(vec![FORMAT_VERSION as u8 + 1].into()))];
    store.commit_one(&vastfs::store::Commit { writes, ..Default::default() }).unwrap();
    assert_refused(&volume, "upgrade vastfs");
}

#[test]
fn a_first_start_that_fails_at_any_call_is_finished_by_the_next() {
    let settings = format!("superLargeDirectories = [\"/buckets\"]\n{SCRATCH}superLargeDirectories = [\"/\"]");
    for call in 0.. {
        let volume = configured(&settings);
        let rule = move |n, _: &[_]| if n == call { Fate::LosesItsAnswer } else { Fate::Passes };
        let wire = Wire::default();
        let (_, calls) = under(rule, || {
            Volume::open_with(volume.settings(), options(), |store| wire.tap(store)).map(Volume::abandon)
        });
        let filer = volume.open();
        assert!(filer.state().alone, "call {call} has left a lease");
        assert_eq!(
            ["/buckets", "/buckets/scratch"].map(|dir| filer.ls(dir).unwrap_err()),
            [const { Error::Unlistable }; 2]
        );
        assert_eq!(filer.node("/buckets/scratch").unwrap().ino, Ino::root_of(1));
        filer.abandon().unwrap();
        if calls <= call {
            break;
        }
    }
}
