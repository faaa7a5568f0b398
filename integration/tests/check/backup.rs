//! The backup and recovery steps of the manual, run as they are written, with the paths of the test in them.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::process::{Command, Output};

use crate::volume::{Mount, StoreKind, TestVolume, VASTFS, succeed};

const OPERATIONS: &str = include_str!("../../../docs/operations.md");
const REDIS: &str = include_str!("../../../docs/redis.md");

/// The shell block of a page that holds `words`.
fn block(page: &str, words: &str) -> String {
    let mut blocks = page.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    blocks.find(|block| block.contains(words)).unwrap_or_else(|| panic!("no block has {words}")).into()
}

/// `/srv/` and `/backup/` become folders in `folder`.
fn shell(folder: &Path, script: &str) -> Command {
    let search = format!("{}:{}", Path::new(VASTFS).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let script = ["/srv/", "/backup/"].iter().fold(script.to_owned(), |script, top| {
        script.replace(&format!(" {top}"), &format!(" {}{top}", folder.display()))
    });
    let mut command = Command::new("sh");
    command.args(["-ec", &script]).current_dir(folder).env("PATH", search);
    command
}

fn mount_embedded(folder: &Path) -> Mount {
    let mut command = Command::new(VASTFS);
    command.args(["mount", "srv/vol", "point"]).current_dir(folder);
    Mount::start(command, &folder.join("point"))
}

const FILL: &str = "seq 400000 >large; for i in $(seq 300); do echo $i >small$i; done";
const VERIFY: &str = "seq 400000 | cmp - large; test $(cat small300) = 300; test ! -e later";

#[test]
fn an_embedded_volume_is_backed_up_in_use_and_restored() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path();
    let run = |script: &str| succeed(&mut shell(folder, script));
    let verify = || {
        let mount = mount_embedded(folder);
        mount.shell(VERIFY);
        mount
    };
    run("mkdir -p /srv/ /backup/ bin");
    fs::write(folder.join("bin/backup"), block(OPERATIONS, "VACUUM INTO")).unwrap();
    fs::set_permissions(folder.join("bin/backup"), fs::Permissions::from_mode(0o755)).unwrap();
    let mount = mount_embedded(folder);
    mount.shell(FILL);
    let steps = block(OPERATIONS, "/backup/monday").replace("./backup", "bin/backup");
    let (backup, check) = steps.split_once('\n').unwrap();
    run("bin/backup /srv/vol /backup/monday");
    run(backup);
    mount.shell("echo more >later");
    mount.unmount();
    assert!(run(check).contains("clean: 301 files"));
    run("vastfs compact /srv/vol --full");

    // The store alone, first without the packs that compaction has replaced.
    let steps = block(OPERATIONS, "--ignore-existing");
    run(&steps[..steps.find("rsync").unwrap()]);
    let refusal = shell(folder, "vastfs mount /srv/vol point").output().unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("--repair"), "{refusal:?}");
    assert!(run("vastfs status /srv/vol").contains("older than the data root"));
    let Output { status, stdout, .. } = shell(folder, "vastfs fsck /srv/vol --repair").output().unwrap();
    let report = String::from_utf8_lossy(&stdout);
    assert_eq!(status.code(), Some(3), "{report}");
    assert!(report.contains("damaged: /large: its content") && report.contains("mended: a store is older"), "{report}");
    assert!(run(&steps).contains("unknown to the store"));
    verify().unmount();

    run(&block(OPERATIONS, "/srv/vol.old"));
    verify().unmount();

    // One leaf of the table of rows is overwritten.
    let leaf = "SELECT pgoffset FROM dbstat WHERE name = 'rows' AND pagetype = 'leaf' ORDER BY path LIMIT 1 OFFSET 1";
    let offset = run(&format!("sqlite3 /srv/vol/meta.db \"{leaf}\"")).trim().parse().unwrap();
    let store = fs::File::options().write(true).open(folder.join("srv/vol/meta.db")).unwrap();
    store.write_all_at(&[0; 512], offset).unwrap();
    assert_eq!(shell(folder, "vastfs fsck /srv/vol").output().unwrap().status.code(), Some(1));
    run(&steps);
    verify().unmount();
}

#[test]
fn nothing_is_compacted_during_a_pause() {
    let test = TestVolume::new(StoreKind::Sqlite);
    test.open().close().unwrap();
    let other = ["--pause", "--", "timeout", "2", VASTFS, "compact", "volume.toml"];
    assert!(test.refusal("compact", &other).contains("124"), "the second compactor waits until it is ended");
    test.run("compact", &[]);
}

#[test]
fn a_redis_volume_is_backed_up_in_use_and_restored() {
    let mut test = TestVolume::new(StoreKind::Redis);
    test.edit_settings(|text| text.replace("\"data\"", "\"srv/vastfs\""));
    let (folder, url) = (test.folder.path().to_owned(), test.redis.as_ref().unwrap().url());
    let run = |script: &str| {
        let script = script.replace("redis.toml", "volume.toml").replace("-p 6379", &format!("-u {url}"));
        succeed(&mut shell(&folder, &script))
    };
    run("mkdir -p /srv/ /backup/; redis-cli -p 6379 config set repl-diskless-sync-delay 0");
    let mount = test.mount(&[]);
    mount.shell(FILL);
    run(&block(REDIS, "--rdb"));
    mount.shell("echo more >later");
    mount.unmount();

    let server = test.redis.as_mut().unwrap();
    server.kill();
    run(&format!("cd {}; cp /backup/backup.rdb .\n{}", server.folder().display(), block(REDIS, "appendonlydir.old")));
    server.restart();
    assert!(run(&block(REDIS, "--ignore-existing")).contains("mended: a store is older"));
    test.mount(&[]).shell(VERIFY);
}
