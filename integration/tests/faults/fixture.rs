//! A volume of format 1, left by a killed mount, with every kind of row that an embedded volume holds. It must always
//! open, and read as it did.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use bytes::Bytes;
use rusqlite::Connection;
use rustix::process::Signal;
use vastfs::filer::rows::{self, Ino, LeaseRow, kind};
use vastfs::store::{Commit, Key, Range, Store, sqlite};

use crate::servers::{Process, eventually};
use crate::volume::{Mount, StoreKind::Sqlite, TestVolume, succeed};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/integration/fixtures/format-1");
const KINDS: [u8; 21] =
    [1, 2, 3, 4, 5, 6, 0x10, 0x11, 0x12, 0x13, 0x14, 0x15, 0x20, 0x21, 0x22, 0xf0, 0xf1, 0xf2, 0xf3, 0xf4, 0xf5];

const FURNISH: &str = r#"
    mkdir -p big/alice/deep/er big/bob plain
    seq 60000 > big/alice/long
    for i in {1..12}; do seq $i 300 > big/bob/alike-$i; done
    for i in 0 1 2 3 4 9000; do echo $i | dd of=big/alice/sparse bs=4k seek=$i conv=notrunc status=none; done
    echo linked > plain/first; ln plain/first big/bob/second; ln -s ../nowhere plain/symbolic
    touch plain/empty $'plain/\xff name'; mkfifo plain/fifo; mknod plain/char c 1 3; mknod plain/block b 7 200
    python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("plain/socket")'
    setfattr -n user.short -v 1 plain/first; setfattr -n user.long -v "$(seq -s , 100)" plain/first
    setfacl -m u:7:r,d:g:8:rx big/bob; chown 1000:2000 big/alice/long; chmod 4751 plain/empty
    touch -d @-86400.25 plain/empty; echo secret > plain/purged; echo gone > plain/removed
"#;
const CHANGE: &str = "echo more >> big/alice/long; rm plain/removed; mv big/bob/alike-1 big/alice/deep/er/moved";

fn describe(mount: &Mount) -> String {
    mount.shell(
        r#"export LC_ALL=C
        find big/alice big/bob plain -print0 | sort -z | while read -rd '' path; do
            stat -c "$(printf %q "$path" | sed 's/\\/\\\\/g') %i %A %h %u:%g %t,%T %.9Y" "$path"
            if [[ -L $path ]]; then readlink "$path"; elif [[ -f $path ]]; then cksum < "$path"; fi
            getfattr -h -d -m - -e base64 "$path" | sed '/^#/d; /^$/d'
        done"#,
    )
}

fn kinds(store: &Path) -> BTreeSet<u8> {
    let store = Connection::open(store).unwrap();
    let mut query =
        store.prepare("SELECT substr(key, 5, 1) FROM rows UNION SELECT substr(key, 1, 1) FROM tracked").unwrap();
    query.query_map([], |row| row.get::<_, [u8; 1]>(0)).unwrap().map(|kind| kind.unwrap()[0]).collect()
}

#[test]
fn a_volume_of_format_1_reads_as_it_was_written() {
    let volume = TestVolume::new(Sqlite);
    succeed(
        Command::new("cp")
            .args(["-r", "meta.db", "meta.db-log0", "data"])
            .arg(volume.folder.path())
            .current_dir(FIXTURE),
    );
    assert!(kinds(&volume.file("meta.db")).is_superset(&KINDS.into()));
    let expected = |name| fs::read_to_string(Path::new(FIXTURE).join(name)).unwrap();
    for _ in ["as it was left", "compacted"] {
        volume.run("fsck", &["--data"]);
        let mount = volume.mount(&[]);
        assert_eq!(describe(&mount), expected("present.txt"));
        assert_eq!(describe(&volume.mount(&["--at", "kept"])), expected("snapshot.txt"));
        assert_eq!(volume.run("quota", &["/big/alice", "--json"]), expected("quota.json"));
        assert_eq!(mount.shell("flock -n plain/first touch added; cat unpacked"), "inbox\n");
        mount.unmount();
        volume.run("compact", &["--full"]);
    }
}

/// The rows that last only a moment, as they were last seen during `work`.
fn fleeting_rows(store: &dyn Store, work: impl FnOnce() + Send) -> BTreeMap<Key, Option<Bytes>> {
    std::thread::scope(|scope| {
        let (working, mut seen) = (scope.spawn(work), BTreeMap::new());
        while !working.is_finished() {
            let ranges = [(rows::SYSTEM, 0x15), (rows::PACKS, 0x21)]
                .map(|(partition, kind)| Range::under(Key { partition, row: vec![kind] }, 100));
            seen.extend(store.ranges(&ranges).unwrap().concat().into_iter().map(|(key, value)| (key, Some(value))));
            for key in store.tracked(0, kind::UNSETTLED, None).unwrap().items {
                seen.extend(store.get_one(&key).unwrap().map(|value| (key, Some(value))));
            }
        }
        seen
    })
}

#[test]
#[ignore = "replaces the fixture, which must not be done once the format is released"]
fn write_the_fixture() {
    let volume = TestVolume::new(Sqlite);
    let mut mount = volume.mount(&[]);
    mount.shell(FURNISH);
    volume.run("quota", &["/big/alice", "--bytes", "1G", "--entries", "100"]);
    ["kept", "dropped"].iter().for_each(|name| _ = volume.run("snapshot create", &[name]));
    mount.shell(CHANGE);
    volume.run("snapshot delete", &["dropped"]);
    volume.run("compact", &["--full"]);
    let watcher = open_store(&volume.file("meta.db"));
    let mut fleeting = fleeting_rows(&*watcher, || {
        volume.run("purge", &["/plain/purged"]);
        mount.shell("mkdir visitor; mv visitor big/bob; echo unsettled > big/bob/visitor/file");
    });
    // A command that waits for the turn is named in the same way as its holder.
    let [turn, heir] = [kind::TURN, kind::HEIR].map(|kind| Key { partition: rows::PACKS, row: vec![kind] });
    fleeting.insert(heir, fleeting[&turn].clone());
    let store = Connection::open(volume.file("meta.db")).unwrap();
    let snapshot = describe(&volume.mount(&["--at", "kept"]));

    let mut holder = Command::new("bash");
    let script = "exec 3< plain/first 4> orphan; flock 3; rm orphan; echo 1 > big/bob/fresh; touch ready; exec cat >&4";
    holder.args(["-ec", script]).current_dir(&mount.point).stdin(Stdio::piped());
    let mut holder = Process::spawn(holder);
    eventually("the files are held", || mount.path("ready").exists());
    let (present, quota) = (describe(&mount), volume.run("quota", &["/big/alice", "--json"]));
    eventually("every kind of row is there", || {
        mount.shell("echo inbox > unpacked");
        holder.0.stdin.as_ref().unwrap().write_all(&vec![0; 1 << 20]).unwrap();
        watcher.tidy(false).unwrap();
        let mut missing = &BTreeSet::from(KINDS) - &kinds(&volume.file("meta.db"));
        missing.retain(|&kind| fleeting.keys().all(|key| key.kind() != kind));
        println!("missing: {missing:x?}");
        missing.is_empty()
    });
    mount.end(Signal::KILL);
    holder.0.kill().unwrap();

    // As if their processes had died just before they deleted them.
    watcher.commit_one(&Commit { writes: fleeting.into_iter().collect(), ..Commit::default() }).unwrap();
    drop(watcher);
    disguise_leases(&store);
    let fixture = Path::new(FIXTURE);
    let _ = fs::remove_dir_all(fixture);
    fs::create_dir_all(fixture).unwrap();
    store.execute("VACUUM INTO ?", [fixture.join("meta.db").to_str()]).unwrap();
    leave_a_commit_in_the_log(&fixture.join("meta.db"));
    succeed(Command::new("cp").arg("-r").arg(volume.file("data")).arg(fixture));
    for (name, text) in [("present.txt", present), ("snapshot.txt", snapshot), ("quota.json", quota)] {
        fs::write(fixture.join(name), text).unwrap();
    }
}

/// Makes them those of an earlier boot, of no real machine.
fn disguise_leases(store: &Connection) {
    let mut query = store.prepare("SELECT key, value FROM rows WHERE substr(key, 5, 1) = x'11'").unwrap();
    let leases = query.query_map([], |row| <(Vec<u8>, Vec<u8>)>::try_from(row)).unwrap().map(Result::unwrap);
    for (key, value) in Vec::from_iter(leases) {
        let process = rows::Process { host: "host".into(), boot: "earlier".into(), ..Default::default() };
        let lease = LeaseRow { process, role: "mount".into(), ..LeaseRow::decode(&value).unwrap() };
        store.execute("UPDATE rows SET value = ? WHERE key = ?", (lease.encode(), key)).unwrap();
    }
}

fn open_store(path: &Path) -> Box<dyn Store> {
    Box::new(sqlite::Sqlite::open(&sqlite::Settings { path: path.into() }).unwrap())
}

/// Without the log, the root has no inode, and holds a name that does not decode.
fn leave_a_commit_in_the_log(path: &Path) {
    let (root, stray) = (Ino::ROOT.key(kind::INODE), Ino::ROOT.named_key(kind::NAME, b"stray"));
    let commit = |store: &dyn Store, inode, name| {
        let writes = vec![(stray.clone(), name), (root.clone(), inode)];
        store.commit_one(&Commit { writes, ..Commit::default() }).unwrap()
    };
    let inode = open_store(path).get_one(&root).unwrap();
    commit(&*open_store(path), None, Some("?".into()));
    let logs = ["db-log0", "db-log1"].map(|ending| path.with_extension(ending));
    logs.iter().for_each(|log| fs::remove_file(log).unwrap());
    let (database, store) = (fs::read(path).unwrap(), open_store(path));
    commit(&*store, inode, None);
    let log = fs::read(&logs[0]).unwrap();
    drop(store);
    fs::write(path, database).unwrap();
    fs::write(&logs[0], &log[..4096]).unwrap();
    fs::remove_file(&logs[1]).unwrap();
}
