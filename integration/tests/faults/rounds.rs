//! Rounds of work that each end in a fault. Writers, compaction and a snapshot run together until every vastfs process
//! is killed; then the volume is opened again and held against the writers' journals.

use std::fs;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use rustix::process::Signal;

use super::disk::Disk;
use super::journal::{Journal, Tree, read_tree};
use super::writer::{BUCKET, Door, KEYS, Writer};
use crate::servers::{Process, eventually, free_port};
use crate::volume::{Mount, StoreKind, TestVolume};

type Verdict<T = ()> = Result<T, String>;
const KEPT_SNAPSHOTS: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Kill,
    PowerCut,
}

/// What the rounds exercised.
#[derive(Debug, Default)]
pub struct Tally {
    pub rounds: usize,
    pub steps: usize,
    /// Steps of the mount's writers that a later sync covered.
    pub synced: usize,
    /// Requests to the gateway, of which a fifth are deletes.
    pub puts: usize,
    pub compactions: usize,
    pub killed_commands: usize,
    pub snapshots_read: usize,
}

/// For each writer, the steps that a snapshot may end at.
type Windows = Vec<RangeInclusive<usize>>;

pub struct Trial {
    disk: Option<Disk>,
    pub volume: TestVolume,
    /// Given to the processes that write.
    pub environment: Vec<(&'static str, PathBuf)>,
    seed: u64,
    rng: Rng,
    /// The first writes through the gateway.
    writers: Vec<Writer>,
    snapshots: Vec<(String, Vec<Tree>)>,
    tally: Tally,
}

/// A command that runs beside the writers.
struct Job(Process);

impl Job {
    fn start(mut command: Command) -> Self {
        command.stdout(Stdio::null()).stderr(Stdio::piped());
        Self(Process::spawn(command))
    }

    fn has_ended(&mut self) -> bool {
        let Some(status) = self.0.0.try_wait().unwrap() else { return false };
        assert!(status.success(), "{status}: {:?}", self.0.0.stderr.take().map(std::io::read_to_string));
        true
    }
}

/// Sets its flag when it is dropped, so that a panic stops the writers too.
struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

impl Trial {
    pub fn new(store: StoreKind, fault: Fault, seed: u64) -> Self {
        let volume = TestVolume::new(store);
        volume.edit_settings(|text| format!("{text}\n[s3]\n{KEYS}\n"));
        let disk = (fault == Fault::PowerCut).then(|| Disk::under(&volume));
        let users = |writer| Vec::from_iter((0..4).map(|user| PathBuf::from(format!("big/user-{writer}-{user}"))));
        let writers = [vec![BUCKET.into()], users(1), users(2)].map(Writer::new).into();
        let first = volume.mount(&[]);
        first.shell(&format!("mkdir -p {BUCKET}; sync {BUCKET}"));
        first.unmount();
        let trial = Self {
            disk,
            volume,
            environment: Vec::new(),
            seed,
            rng: Rng::with_seed(seed),
            writers,
            snapshots: Vec::new(),
            tally: Tally::default(),
        };
        *trial.writers[0].journal.lock() = Journal::starting_with([(BUCKET.into(), None)].into());
        trial
    }

    pub fn run(mut self, rounds: usize) -> Verdict<Tally> {
        let mut mount = self.mount();
        for round in 0..rounds {
            mount = self.round(mount, round).map_err(|verdict| format!("round {round}: {verdict}"))?;
            self.tally.rounds += 1;
            println!("seed {}: round {round} passed", self.seed);
        }
        mount.unmount();
        self.fsck().map(|()| self.tally)
    }

    fn command(&self, command: &str, arguments: &[&str]) -> Command {
        let mut command = self.volume.command(command, arguments);
        command.envs(self.environment.iter().cloned());
        command
    }

    fn mount(&self) -> Mount {
        Mount::start(self.command("mount", &["point"]), &self.volume.file("point"))
    }

    fn round(&mut self, mount: Mount, round: usize) -> Verdict<Mount> {
        let name = format!("round-{round}");
        let snapshot = self.work(mount, round, &name)?;
        self.disk.iter().for_each(Disk::restart);
        // Either may be the first to meet what the dead left.
        let checks_first = self.rng.bool();
        checks_first.then(|| self.fsck()).transpose()?;
        let mount = self.mount();
        let found = self.read(&mount)?;
        for (writer, tree) in self.writers.iter().zip(&found) {
            let journal = writer.journal.lock();
            let promised = if self.disk.is_some() { journal.synced } else { journal.acknowledged };
            journal.check(tree, promised..=journal.begun())?;
        }
        self.check_snapshots(name, snapshot)?;
        (!checks_first).then(|| self.fsck()).transpose()?;
        for (number, (writer, tree)) in self.writers.iter().zip(found).enumerate() {
            let journal = std::mem::replace(&mut *writer.journal.lock(), Journal::starting_with(tree));
            *(if number == 0 { &mut self.tally.puts } else { &mut self.tally.steps }) += journal.acknowledged;
            self.tally.synced += if number == 0 { 0 } else { journal.synced };
        }
        Ok(mount)
    }

    /// Of every four rounds, the first lasts until its snapshot is made and the second until a compaction ends. The last
    /// has no gateway, so that the mount caches as the only writer does.
    ///
    /// Returns the windows of the snapshot, and whether it was acknowledged.
    fn work(&mut self, mut mount: Mount, round: usize, name: &str) -> Verdict<(Windows, bool)> {
        let gateway = (round % 4 != 3).then(|| serve(|arguments| self.command("serve", arguments)));
        let mut rng = self.rng.fork();
        let (hurry, over, failures) = (AtomicBool::new(false), AtomicBool::new(false), Mutex::new(Vec::new()));
        let point = mount.point.clone();
        let doors = [
            gateway.as_ref().map(|(_, port)| Door::Gateway(*port)),
            Some(Door::Mount(&point)),
            Some(Door::Mount(&point)),
        ];
        let marks = |mark: fn(&Journal) -> usize| {
            Vec::from_iter(self.writers.iter().map(|writer| mark(&writer.journal.lock())))
        };
        let (mut compactions, mut killed_commands) = (0, 0);
        let (from, until) = std::thread::scope(|scope| {
            let raise = Raise(&over);
            for (writer, door) in self.writers.iter().zip(doors) {
                let (Some(door), mut rng, hurry, over, failures) = (door, rng.fork(), &hurry, &over, &failures) else {
                    continue;
                };
                // Writers idle along, to leave the processors to the commands, and run flat out just before the fault.
                let pause = if matches!(door, Door::Gateway(_)) { 400 } else { 80 };
                scope.spawn(move || {
                    while !over.load(SeqCst) {
                        if let Err(error) = writer.step(door, &mut rng) {
                            return failures.lock().extend((!over.load(SeqCst)).then(|| error.to_string()));
                        }
                        let is_calm = |_: &u32| !hurry.load(SeqCst) && !over.load(SeqCst);
                        (0..pause / 10).take_while(is_calm).for_each(|_| sleep(Duration::from_millis(10)));
                    }
                });
            }
            let compact = |full| Job::start(self.command("compact", if full { &["--full"] } else { &[] }));
            let mut compaction = compact(rng.u8(..4) > 0);
            let from = marks(|journal| journal.acknowledged);
            let (mut snapshot, mut until) = (Job::start(self.command("snapshot create", &[name])), None);
            let steps = rng.usize(2..12);
            eventually("the round has done its work", || {
                if until.is_none() && snapshot.has_ended() {
                    until = Some(marks(Journal::begun));
                }
                if compaction.has_ended() {
                    (compaction, compactions) = (compact(true), compactions + 1);
                }
                let done = marks(|journal| journal.acknowledged);
                let has_waited = [until.is_some(), compactions > 0, done[0] > 0, true][round % 4];
                (has_waited && done[1] >= steps) || !failures.lock().is_empty()
            });
            hurry.store(true, SeqCst);
            sleep(Duration::from_micros(rng.u64(10_000..120_000)));
            if mount.log().contains("ERROR") {
                failures.lock().push(mount.log());
            }
            drop(raise);
            self.disk.iter().for_each(Disk::cut_power);
            let mut all = vec![&mut mount.process, &mut compaction.0, &mut snapshot.0];
            let mut gateway = gateway;
            all.extend(gateway.as_mut().map(|(process, _)| process));
            rng.shuffle(&mut all);
            all.retain_mut(|process| process.0.try_wait().unwrap().is_none());
            all.iter().for_each(|process| process.signal(Signal::KILL));
            all.iter_mut().for_each(|process| _ = process.0.wait());
            killed_commands = [compaction, snapshot]
                .iter_mut()
                .filter_map(|job| job.0.0.wait().ok())
                .filter(|status| status.code().is_none())
                .count();
            (from, until)
        });
        let (was_made, until) = (until.is_some(), until.unwrap_or_else(|| marks(Journal::begun)));
        self.tally.compactions += compactions;
        self.tally.killed_commands += killed_commands;
        match failures.into_inner().first() {
            Some(failure) => Err(format!("before the fault: {failure}\n{}", mount.log())),
            None => Ok((from.into_iter().zip(until).map(|(from, until)| from..=until).collect(), was_made)),
        }
    }

    fn read(&self, mount: &Mount) -> Verdict<Vec<Tree>> {
        let trees = self.writers.iter().map(|writer| read_tree(&mount.point, &writer.roots));
        trees.collect::<Verdict<_>>().map_err(|verdict| format!("{verdict}\n{}", mount.log()))
    }

    fn read_snapshot(&mut self, name: &str) -> Verdict<Vec<Tree>> {
        self.tally.snapshots_read += 1;
        let mount = self.volume.mount(&["--at", name]);
        self.read(&mount).map_err(|verdict| format!("in snapshot {name}: {verdict}"))
    }

    /// A new snapshot must hold a moment of its making. Just before it is deleted, it must still hold the same.
    fn check_snapshots(&mut self, name: String, (windows, was_made): (Windows, bool)) -> Verdict {
        if self.volume.run("snapshot list", &[]).split_whitespace().any(|word| word == name) {
            let found = self.read_snapshot(&name)?;
            for ((writer, tree), window) in self.writers.iter().zip(&found).zip(windows) {
                writer
                    .journal
                    .lock()
                    .check(tree, window)
                    .map_err(|verdict| format!("in snapshot {name}: {verdict}"))?;
            }
            self.snapshots.push((name, found));
        } else if was_made {
            return Err(format!("snapshot {name} is gone"));
        }
        if self.snapshots.len() > KEPT_SNAPSHOTS {
            let (name, trees) = self.snapshots.remove(0);
            if self.read_snapshot(&name)? != trees {
                return Err(format!("snapshot {name} has changed"));
            }
            self.volume.run("snapshot delete", &[&name]);
        }
        Ok(())
    }

    fn fsck(&self) -> Verdict {
        let output = self.volume.command("fsck", &["--data"]).output().unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if output.status.success() { Ok(()) } else { Err(format!("fsck: {}\n{said}", output.status)) }
    }
}

/// Starts a gateway with the command that `serve` makes of its arguments, and returns it with its port.
pub fn serve(command: impl FnOnce(&[&str]) -> Command) -> (Process, u16) {
    let (port, log) = (free_port(), tempfile::NamedTempFile::new().unwrap());
    let mut command = command(&["--listen", &format!("127.0.0.1:{port}")]);
    command.stderr(log.reopen().unwrap());
    let mut process = Process::spawn(command);
    eventually("the gateway listens", || {
        let said = fs::read_to_string(&log).unwrap();
        assert!(process.0.try_wait().unwrap().is_none(), "the gateway ended: {said}");
        said.contains("serving S3 on")
    });
    (process, port)
}
