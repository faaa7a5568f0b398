//! How often the kernel must wait for the mount in common operations, which is most of what they cost.

use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use vastfs::filer::Observer;
use vastfs::filer::rows::Ino;
use vastfs::fuse::{self, MountOptions};

use crate::volume::{StoreKind, TestVolume, succeed};

/// Lines of Python, run in order, each with the most requests that it may take. Two are not counted: `release`, which
/// nobody waits for, and `statfs`, which other programs on the machine send to every mount.
const STEPS: [(&str, usize); 11] = [
    ("stat('big')", 2),
    ("mkdir('big/alice')", 2),
    ("f = open('big/alice/file', O_WRONLY | O_CREAT); write(f, b'text'); close(f)", 5),
    ("f = open('big/alice/file', O_RDONLY); read(f, 99); read(f, 99); close(f)", 4),
    ("f = open('big/alice/file', O_RDONLY); read(f, 99); read(f, 99); close(f)", 1),
    ("stat('big/alice/file')", 1),
    ("access('big/nobody', F_OK)", 1),
    ("access('big/nobody', F_OK)", 0),
    ("rename('big/alice/file', 'big/alice/moved')", 2),
    ("[stat('big/alice/' + name) for name in listdir('big/alice')]", 3),
    ("unlink('big/alice/moved')", 1),
];

#[test]
fn common_operations_take_few_requests() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let (filer, point, requests) = (volume.open(), volume.file("point"), Arc::new(Mutex::new(Vec::new())));
    std::fs::create_dir(&point).unwrap();
    let seen = requests.clone();
    // It is told of a request after the reply, so only the time at which that began says which step it belongs to.
    let observer: Observer = Arc::new(move |name, took, _| {
        let began = Instant::now() - took;
        seen.lock().push((began, name));
    });
    let options = MountOptions::parse(&[]).unwrap();
    let mounted = fuse::mount(filer.clone(), Ino::ROOT, &point, &options, Some(observer)).unwrap();
    let (unmount, session) = (mounted.unmounter(), std::thread::spawn(|| mounted.run()));
    let spans = STEPS.map(|(step, _)| {
        let (script, began) = (format!("from os import *; chdir({point:?}); {step}"), Instant::now());
        succeed(Command::new("python3").args(["-ISc", &script]));
        began..Instant::now()
    });
    unmount().unwrap();
    session.join().unwrap().unwrap();
    let requests = requests.lock();
    let counted = spans.map(|span| {
        let within =
            requests.iter().filter(|(began, name)| span.contains(began) && !["release", "statfs"].contains(name));
        Vec::from_iter(within.map(|(_, name)| *name))
    });
    let steps = Vec::from_iter(STEPS.iter().zip(&counted));
    assert!(counted[1].contains(&"mkdir") && steps.iter().all(|((_, most), names)| names.len() <= *most), "{steps:?}");
}
