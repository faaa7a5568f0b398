//! Rounds of work that each end in a fault. Writers, compaction and a snapshot run together until every vastfs process
//! is killed; then the volume is opened again and held against the writers' journals.

use std::collections::BTreeSet;
use std::fs;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use parking_lot::Mutex;
use rustix::process::{Pid, setpriority_process};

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
    pub deleted_packs: usize,
    pub killed_compactions: usize,
    pub killed_snapshots: usize,
    pub snapshots_read: usize,
}

struct Snapshot {
    /// For each writer, the steps that the snapshot may end at.
    windows: Vec<RangeInclusive<usize>>,
    was_made: bool,
}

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
        let process = Process::spawn(command);
        // The compactor lowers its own priority by as much, and would starve on a busy machine.
        let _ = setpriority_process(Some(Pid::from_child(&process.0)), -10);
        Self(process)
    }

    fn was_killed(&mut self) -> bool {
        self.0.0.wait().unwrap().code().is_none()
    }

    fn has_ended(&mut self) -> bool {
        let Some(status) = self.0.0.try_wait().unwrap() else { return false };
        assert!(status.success(), "{status}: {:?}", self.0.0.stderr.take().map(std::io::read_to_string));
        true
    }
}

struct Jobs {
    compaction: Job,
    /// How many ran to their end.
    compactions: usize,
    snapshot: Job,
    /// The steps that had begun when the snapshot was acknowledged.
    snapshot_ended_at: Option<Vec<usize>>,
}

/// Writers take a few slow steps, which leaves the processors to the commands, and run flat out just before the fault.
#[derive(Default)]
struct Pace {
    hurries: AtomicBool,
    is_over: AtomicBool,
    /// Errors from before the fault.
    failures: Mutex<Vec<String>>,
}

impl Pace {
    fn drive(&self, writer: &Writer, door: Door<'_>, mut rng: Rng) {
        let mut pause = Duration::from_millis(if matches!(door, Door::Gateway(_)) { 300 } else { 30 });
        while !self.is_over.load(SeqCst) {
            if let Err(error) = writer.step(door, &mut rng) {
                return self.failures.lock().extend(writer.journal.lock().is_before_fault.then(|| error.to_string()));
            }
            let until = Instant::now() + pause;
            while Instant::now() < until && !self.hurries.load(SeqCst) {
                sleep(Duration::from_millis(10));
            }
            pause = (pause * 3 / 2).min(Duration::from_secs(60));
        }
    }
}

/// Stops the writers when it is dropped, as it also is by a panic.
struct Ending<'a>(&'a Pace);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
        self.0.hurries.store(true, SeqCst);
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
        let (name, packs) = (format!("round-{round}"), self.packs());
        let snapshot = self.work(mount, round, &name)?;
        self.disk.iter().for_each(Disk::restart);
        self.tally.deleted_packs += packs.difference(&self.packs()).count();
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

    /// Every fourth round has no gateway, so that the mount caches as the only writer does.
    fn work(&mut self, mut mount: Mount, round: usize, name: &str) -> Verdict<Snapshot> {
        let mut gateway = (round % 4 != 3).then(|| serve(|arguments| self.command("serve", arguments)));
        let (mut rng, pace, point) = (self.rng.fork(), Pace::default(), mount.point.clone());
        let mounted = Some(Door::Mount(&point));
        let doors = [gateway.as_ref().map(|(_, port)| Door::Gateway(*port)), mounted, mounted];
        let from = self.marks(|journal| journal.acknowledged);
        let mut jobs = std::thread::scope(|scope| {
            let _ending = Ending(&pace);
            for (writer, door) in self.writers.iter().zip(doors) {
                let (rng, pace) = (rng.fork(), &pace);
                door.map(|door| scope.spawn(move || pace.drive(writer, door, rng)));
            }
            let mut jobs = self.await_the_moment(round, name, &pace, &mut rng);
            pace.failures.lock().extend(Some(mount.log()).filter(|log| log.contains("ERROR")));
            // While ext4 shuts down, a sync can succeed and keep nothing. In a real power cut nobody would hear that answer.
            self.writers.iter().for_each(|writer| writer.journal.lock().is_before_fault = false);
            self.disk.iter().for_each(Disk::cut_power);
            let mut all = vec![&mut mount.process, &mut jobs.compaction.0, &mut jobs.snapshot.0];
            all.extend(gateway.as_mut().map(|(process, _)| process));
            rng.shuffle(&mut all);
            all.iter_mut().for_each(|process| process.0.kill().unwrap());
            all.iter_mut().for_each(|process| _ = process.0.wait());
            jobs
        });
        self.tally.compactions += jobs.compactions;
        self.tally.killed_compactions += usize::from(jobs.compaction.was_killed());
        self.tally.killed_snapshots += usize::from(jobs.snapshot.was_killed());
        if let Some(failure) = pace.failures.lock().first() {
            return Err(format!("before the fault: {failure}\n{}", mount.log()));
        }
        let was_made = jobs.snapshot_ended_at.is_some();
        let until = jobs.snapshot_ended_at.unwrap_or_else(|| self.marks(Journal::begun));
        Ok(Snapshot { windows: from.into_iter().zip(until).map(|(from, until)| from..=until).collect(), was_made })
    }

    /// Starts the commands, and returns when the fault is due. Some rounds last until the snapshot is made, a PUT is
    /// acknowledged, or a compaction ends; on a cluster none waits for that, since it ends with a long grace period.
    fn await_the_moment(&self, round: usize, name: &str, pace: &Pace, rng: &mut Rng) -> Jobs {
        let compact =
            |rng: &mut Rng| Job::start(self.command("compact", if rng.u8(..4) > 0 { &["--full"] } else { &[] }));
        let (compaction, snapshot) = (compact(rng), Job::start(self.command("snapshot create", &[name])));
        let mut jobs = Jobs { compaction, snapshot, compactions: 0, snapshot_ended_at: None };
        let due = Instant::now() + Duration::from_millis(rng.u64(..1000));
        let has_failed = || !pace.failures.lock().is_empty();
        let done = || self.marks(|journal| journal.acknowledged);
        eventually("the round has done its work", || {
            if jobs.snapshot_ended_at.is_none() && jobs.snapshot.has_ended() {
                jobs.snapshot_ended_at = Some(self.marks(Journal::begun));
            }
            if jobs.compaction.has_ended() {
                (jobs.compaction, jobs.compactions) = (compact(rng), jobs.compactions + 1);
            }
            let has_waited = match round % 8 {
                0 | 4 => jobs.snapshot_ended_at.is_some(),
                1 => {
                    jobs.compactions > 0 || self.volume.cluster.is_some() || (round > 1 && due.elapsed().as_secs() > 5)
                }
                2 | 6 => done()[0] > 0,
                _ => true,
            };
            (has_waited && Instant::now() >= due) || has_failed()
        });
        let goal = done()[1] + rng.usize(1..6);
        pace.hurries.store(true, SeqCst);
        eventually("the writers have hurried", || done()[1] >= goal || has_failed());
        sleep(Duration::from_micros(rng.u64(..10_000)));
        jobs
    }

    fn marks(&self, mark: fn(&Journal) -> usize) -> Vec<usize> {
        self.writers.iter().map(|writer| mark(&writer.journal.lock())).collect()
    }

    fn packs(&self) -> BTreeSet<PathBuf> {
        let folder = self.volume.file(if self.disk.is_some() { "disk/data/packs" } else { "data/packs" });
        let all = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        all.filter(|path| path.extension().is_some_and(|ending| ending == "pack")).collect()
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
    fn check_snapshots(&mut self, name: String, Snapshot { windows, was_made }: Snapshot) -> Verdict {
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
