//! Exports beside writers, of damaged files and of the past, and imports of large files.

use std::io::Read;
use std::process::{Child, Stdio};

use vastfs::error::Error;
use vastfs::filer::Volume;
use vastfs::filer::rows::Ino;

use super::{Archive, content, import, node, shell};
use crate::volume::{StoreKind, TestVolume};

/// More than an export reads at once, and more than an import puts in one commit.
const LARGE_BYTES: usize = 65 << 20;

/// An export of `/d/large` that has begun on the content, and waits for its reader.
fn stalled_export(volume: &TestVolume) -> (Child, Vec<u8>) {
    import(volume, &["/d"], &Archive::new().file("large", vec![1; LARGE_BYTES]).bytes()).unwrap();
    let mut child = volume.command("export", &["/d"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut start = vec![0; 8192];
    child.stdout.as_mut().unwrap().read_exact(&mut start).unwrap();
    (child, start)
}

fn overwrite(filer: &Volume, file: Ino, offset: usize) {
    filer.transact(|txn| txn.edit(file, |edit| edit.write(offset as u64, b"new"))).unwrap();
}

#[test]
fn a_large_file_that_changes_fails_the_export_and_gnu_tar_sees_it() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let (child, start) = stalled_export(&volume);
    let filer = volume.open();
    overwrite(&filer, node(&filer, "/d/large").unwrap().ino, LARGE_BYTES - 9);
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8(output.stderr).unwrap().contains("/d/large: the file changed"));
    std::fs::write(volume.file("out.tar"), [start, output.stdout].concat()).unwrap();
    assert!(shell(volume.folder.path(), "! tar -tf out.tar 2>&1", &[]).contains("Unexpected EOF"));
}

#[test]
fn a_large_file_that_is_deleted_is_exported_whole() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let (child, start) = stalled_export(&volume);
    let filer = volume.open();
    let dir = node(&filer, "/d").unwrap().ino;
    filer.transact(|txn| txn.unlink(dir, b"large")).unwrap();
    filer.reap_orphans(std::time::Duration::ZERO).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    let (bytes, mut found) = ([start, output.stdout].concat(), Vec::new());
    tar::Archive::new(&bytes[..]).entries().unwrap().nth(1).unwrap().unwrap().read_to_end(&mut found).unwrap();
    assert!(found == vec![1; LARGE_BYTES]);
}

#[test]
fn a_large_file_that_is_cut_off_replaces_nothing() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let archive = Archive::new().file("f", "old").file("f", vec![1; LARGE_BYTES]).file("g", "").bytes();
    assert!(import(&volume, &["/"], &archive[..9 << 20]).unwrap_err().contains("within ./f; imported 1 entry"));
    let filer = volume.open();
    assert_eq!((content(&filer, "/f"), node(&filer, "/g")), (b"old".to_vec(), Err(Error::NotFound)));
}

#[test]
fn a_damaged_file_fails_the_export_and_leaves_the_earlier_archive() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    import(&volume, &["/"], &Archive::new().file("a", "").file("z", "only once").bytes()).unwrap();
    let script = r#"echo earlier >out.tar; LC_ALL=C sed -i 's/only once/only ONCE/' $(find data -name '*.pack')
        ! "$vastfs" export volume.toml / out.tar 2>&1; cat out.tar; ls | grep -c partial || true
        { "$vastfs" export volume.toml / 2>/dev/null || true; } | { ! tar -t >/dev/null 2>&1; }"#;
    let said = shell(volume.folder.path(), script, &[]);
    assert!(said.starts_with("vastfs: /z: pack ") && said.ends_with("\nearlier\n0\n"), "{said}");
}

#[test]
fn a_snapshot_is_exported_as_it_was_and_the_present_with_its_inbox() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    import(&volume, &["/big"], &Archive::new().file("a/f", "old a\n").file("gone", "gone\n").bytes()).unwrap();
    volume.run("snapshot create", &["then"]);
    import(&volume, &["/big"], &Archive::new().file("b/f", "later\n").bytes()).unwrap();
    let filer = volume.open();
    let [big, file] = ["/big", "/big/a/f"].map(|at| node(&filer, at).unwrap().ino);
    overwrite(&filer, file, 0);
    filer.transact(|txn| txn.unlink(big, b"gone")).unwrap();
    let script = r#""$vastfs" export volume.toml / $1 | tar -xO | sort"#;
    assert_eq!(shell(volume.folder.path(), script, &["--at then"]), "gone\nold a\n");
    assert_eq!(shell(volume.folder.path(), script, &[""]), "later\nnew a\n");
}
