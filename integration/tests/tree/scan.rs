use std::io::Read;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use vastfs::filer::{New, Scan};

use super::{find, make_directory, make_users, sorted_lines};
use crate::on_stores;
use crate::volume::{StoreKind, TestVolume, path};

on_stores!(shares_hold_each_name_once: sqlite = Sqlite, cluster = Cluster);
fn shares_hold_each_name_once(store: StoreKind) {
    let volume = TestVolume::new(store);
    let filer = volume.open();
    let dirs = ["/big", "/plain"].map(|dir| (dir, make_users(&filer, dir, 90)));
    filer.close().unwrap();
    for (dir, names) in dirs {
        assert_eq!(sorted_lines(&volume.run("scan", &[dir])), names);
        let shares = ["1/3", "2/3", "3/3"].map(|share| volume.run("scan", &[dir, "--share", share]));
        assert!(shares.iter().all(|share| !share.is_empty()));
        assert_eq!(sorted_lines(&shares.concat()), names);
    }
}

#[test]
fn odd_names_and_arguments() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let filer = volume.open();
    let big = make_directory(&filer, "/big");
    filer.transact(|txn| txn.create(big, b"a\nb\xff", &New::file(0o644))).unwrap();
    filer.close().unwrap();
    assert_eq!(volume.command("scan", &["/big", "-0"]).output().unwrap().stdout, b"a\nb\xff\0");
    assert_eq!(volume.run("scan", &["/big"]), "a\\nb\\xff\n");
    assert_eq!(super::report(&volume, "scan", &["/big"]), serde_json::json!({ "name": "a\\nb\\xff", "type": "file" }));
    assert!(volume.refusal("scan", &["/big/x"]).contains("/big/x: no such file"));
    for share in ["0/2", "3/2", "1/0", "2"] {
        assert!(volume.refusal("scan", &["/big", "--share", share]).contains("second of eight"));
    }
}

#[test]
fn an_interrupted_scan_resumes_and_a_closed_pipe_is_quiet() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let filer = volume.open();
    // A page of these names is more than a pipe holds, so the scan waits for its reader.
    let (big, names) = (make_directory(&filer, "/big"), Vec::from_iter((0..5000).map(|i| format!("{i:060}"))));
    let new = New::file(0o644);
    filer
        .transact_batches(
            vec![&names],
            |txn, names| names.iter().try_for_each(|name| txn.create(big, name.as_bytes(), &new).map(drop)),
            drop,
        )
        .unwrap();
    filer.close().unwrap();
    let start = |arguments: &[&str]| {
        let mut child =
            volume.command("scan", arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut first = vec![0];
        child.stdout.as_mut().unwrap().read_exact(&mut first).unwrap();
        (child, first)
    };

    let resuming = ["/big", "--resume", "position"];
    let (child, first) = start(&resuming);
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(volume.refusal("scan", &["/", "--resume", "position"]).contains("is no position"));
    let rest = volume.run("scan", &resuming);
    assert!(!rest.is_empty() && !volume.file("position").exists());
    assert_eq!(sorted_lines(&(String::from_utf8([first, output.stdout].concat()).unwrap() + &rest)), names);

    let (mut child, _) = start(&["/big"]);
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn a_conversion_fails_a_scan_even_if_it_is_undone() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let filer = volume.open();
    make_users(&filer, "/big", 3);
    let mut scan = Scan::of(&find(&filer, "/big").unwrap(), (0, 1)).unwrap();
    for super_large in [false, true] {
        filer.convert(&path("/big"), super_large, drop).unwrap();
        assert!(scan.next_page(&filer).unwrap_err().to_string().contains("vastfs convert"));
    }
}
