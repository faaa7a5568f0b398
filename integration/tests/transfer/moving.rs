//! Whole volumes, from one store to another, and trees that are wide, deep or out of order.

use std::collections::BTreeSet;

use tar::EntryType::Link;
use vastfs::error::Error;
use vastfs::filer::rows::{Placement, Quota, kind};
use vastfs::filer::{CONTENT_TAG, New, XattrMode};

use super::{Archive, MAKE_TREE, assert_same_tree, content, import, node, shell};
use crate::on_stores;
use crate::volume::{StoreKind, TestVolume, path};

const USERS: usize = 300;

fn listing(volume: &TestVolume, top: &str) -> BTreeSet<String> {
    let script = r#""$vastfs" export volume.toml "$1" | tar -tv --full-time --numeric-owner 2>&1 | tr -s ' '"#;
    shell(volume.folder.path(), script, &[top]).lines().map(String::from).collect()
}

fn a_volume_moves_whole(store: StoreKind) {
    let source = TestVolume::with(StoreKind::Sqlite, false, &["/home/users", "/home/users/u1/inner"]);
    shell(source.folder.path(), MAKE_TREE, &[]);
    let users = (0..USERS).fold(Archive::new(), |archive, i| archive.file(&format!("u{i}/docs/f"), format!("of {i}")));
    import(&source, &["/home/users"], &users.file("loose", "x").file("u1/inner/a/f", "inner").bytes()).unwrap();
    source.run("import", &["/home/users/rich", "tree"]);
    let (default, own) = (Quota { bytes: Some(1), entries: None }, Quota { bytes: Some(1 << 30), entries: Some(99) });
    let filer = source.open();
    for (dir, quota) in [("/home/users", default), ("/home/users/u2", own)] {
        let dir = node(&filer, dir).unwrap().ino;
        filer.transact(|txn| txn.update(dir, |node| node.directory_mut().map(|dir| dir.quota = quota))).unwrap();
    }
    let [tagged, other] = ["u3/docs/f", "u4"].map(|name| node(&filer, &format!("/home/users/{name}")).unwrap().ino);
    filer.transact(|txn| txn.set_xattr(tagged, CONTENT_TAG, Some(b"\0\n\xff"), XattrMode::Any)).unwrap();
    filer.transact(|txn| txn.link(tagged, other, b"borrowed")).unwrap();
    filer.close().unwrap();

    let target = TestVolume::with(store, false, &[]);
    let script = r#""$vastfs" export volume.toml / | tee all.tar | "$vastfs" import "$1" / -
        mkdir all && tar -C all -xf all.tar --warning=no-timestamp 2>&1 && cat all/home/users/u7/docs/f"#;
    for _ in 0..2 {
        let said = shell(source.folder.path(), script, &[target.file("volume.toml").to_str().unwrap()]);
        assert_eq!(said.lines().skip(1).collect::<String>(), "of 7");
        std::fs::remove_dir_all(source.file("all")).unwrap();
    }
    // Which name of a file comes first is up to the store.
    let [before, after] = [&source, &target].map(|volume| listing(volume, "/"));
    assert!(before.len() > 3 * USERS && before.len() == after.len());
    assert!(before.symmetric_difference(&after).all(|line| line.contains("u3/docs/f") || line.contains("borrowed")));
    let mount = target.mount(&[]);
    assert_same_tree(&source, mount.path("home/users/rich").to_str().unwrap());
    let filer = target.open();
    let directory = |at| node(&filer, at).unwrap().directory().unwrap().clone();
    for at in ["/home/users", "/home/users/u1/inner"] {
        assert_eq!(directory(at).placement, Placement::Hashed(path(at)));
    }
    assert_eq!((directory("/home/users").quota, directory("/home/users/u2").quota), (default, own));
    assert_eq!(node(&filer, "/home/users/rich/pipe").unwrap().inode.atime.parts(), (4_000_000_000, 250_000_000));
    assert_eq!(content(&filer, "/home/users/u1/inner/a/f"), b"inner");
    let [user, file] = ["u9", "u9/docs/f"].map(|name| node(&filer, &format!("/home/users/{name}")).unwrap().ino);
    assert_eq!(user.partition(), file.partition());
    assert_eq!(filer.transact(|txn| txn.edit(file, |edit| edit.resize(99))), Err(Error::OverQuota));
    let tagged = node(&filer, "/home/users/u4/borrowed").unwrap();
    assert_eq!(tagged.link_count(), 2);
    assert_eq!(filer.read(|txn| txn.xattr(&tagged, CONTENT_TAG)).unwrap().unwrap(), b"\0\n\xff");
}
on_stores!(a_volume_moves_whole: sqlite = Sqlite, redis = Redis, cluster = Cluster);

#[test]
fn an_archive_without_quotas_is_held_to_those_of_the_volume() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    import(&volume, &["/big"], &Archive::new().records(&[("comment", "VASTFS.quota.bytes=5")]).directory(".").bytes())
        .unwrap();
    let message =
        import(&volume, &["/big"], &Archive::new().file("u/a", "123").file("u/b", "456").bytes()).unwrap_err();
    assert!(message.contains("/big/u/b: the quota is used up; imported 1 entry"), "{message}");
}

#[test]
fn a_directory_with_entries_does_not_become_super_large() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let archive = Archive::new().file("d/f", "x").records(&[("comment", "VASTFS.layout=super-large")]).directory("d");
    assert!(import(&volume, &["/"], &archive.bytes()).unwrap_err().contains("/d --to super-large"));
    assert!(!node(&volume.open(), "/d").unwrap().directory().unwrap().pinned);
}

#[test]
fn entries_in_any_order_leave_the_last_version_and_exact_directory_times() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let mut archive = Archive::new().directory("big/a").directory("plain");
    for (i, dir) in (0..300).flat_map(|i| ["big/a", "big/b", "plain"].map(|dir| (i, dir))) {
        archive = archive.file(&format!("{dir}/{}", i % 200), i.to_string());
    }
    archive = archive.directory("big/b").link(Link, "big/b/link", "big/a/0").file("big/a/0", "last");
    assert!(import(&volume, &["/"], &archive.bytes()).unwrap().ends_with("replacing 301\n"));
    let filer = volume.open();
    for dir in ["/big/a", "/big/b", "/plain"] {
        assert_eq!(node(&filer, dir).unwrap().inode.mtime.parts(), (1_000_000_000, 0));
        assert_eq!(content(&filer, &format!("{dir}/99")), b"299");
    }
    assert_eq!([content(&filer, "/big/b/link"), content(&filer, "/big/a/0")], [&b"200"[..], b"last"]);
}

#[test]
fn wide_and_deep_trees_come_back_with_each_directory_before_its_entries() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let deep = "d/".repeat(300) + &"f".repeat(255);
    let mut archive = Archive::new().records(&[("path", &deep)]).file("deep", "bottom");
    for i in 0..9000 {
        archive = archive.file(&format!("big/u/wide/{i}"), "");
    }
    import(&volume, &["/"], &archive.file("big/u/z", "").bytes()).unwrap();
    let names = shell(volume.folder.path(), r#""$vastfs" export volume.toml / | tar -t"#, &[]);
    assert_eq!(BTreeSet::from_iter(names.lines()).len(), 9306);
    let mut open = vec![""];
    for name in names.lines().skip(1) {
        let parent = &name[..name.trim_end_matches('/').rfind('/').map_or(0, |slash| slash + 1)];
        open.truncate(open.iter().position(|dir| *dir == parent).expect("its directory is still open") + 1);
        open.push(name);
    }
    assert_eq!(content(&volume.open(), &deep), b"bottom");
}

#[test]
fn a_file_whose_number_is_taken_gets_another() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let filer = volume.open();
    let dir = filer.make_directories(&path("/d"), &New::directory(0o755)).unwrap()[1].ino;
    let bar_next_numbers = |txn: &mut vastfs::filer::Txn<'_>| {
        let next = txn.next_number(dir.partition());
        for local in 1..9 {
            let key = vastfs::filer::rows::Ino::new(dir.partition(), next.0 as u32 + local).key(kind::INODE);
            txn.get(&key)?;
            txn.set(key, Some(Vec::new()));
        }
        Ok(())
    };
    filer.transact(bar_next_numbers).unwrap();
    let archive = Archive::new().file("f", [7; 300_000]).directory("sub").file("g", "").bytes();
    let mut reader = vastfs::admin::transfer::ArchiveReader::new(&archive[..], "input".into());
    assert_eq!(vastfs::admin::transfer::import(&filer, &path("/d"), &mut reader, |_| ()).unwrap().entries, 3);
    assert_eq!(content(&filer, "/d/f"), [7; 300_000]);
}

#[test]
fn users_over_many_windows_and_batches_all_arrive() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    // The padding fills the memory of a window after a few thousand users.
    let padding = "p".repeat(4000);
    let users = (0..5000).fold(Archive::new(), |archive, i| {
        let archive = archive.records(&[("SCHILY.xattr.user.pad", &padding)]).directory(&format!("u{i}"));
        archive.file(&format!("u{i}/f"), format!("{i}\n"))
    });
    assert!(import(&volume, &["/big"], &users.bytes()).unwrap().starts_with("imported 10000 entries"));
    let script = r#""$vastfs" export volume.toml /big | tar -xO | sort -n | cmp - <(seq 0 4999)"#;
    shell(volume.folder.path(), script, &[]);
}
