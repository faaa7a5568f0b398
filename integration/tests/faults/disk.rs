//! An ext4 filesystem on a loop device, whose power can be cut.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::servers::eventually;
use crate::volume::{TestVolume, succeed};

pub struct Disk {
    image: PathBuf,
    point: PathBuf,
}

impl Disk {
    /// Puts the store and the data root of a volume that is not yet made on a new disk.
    pub fn under(volume: &TestVolume) -> Self {
        let disk = Self { image: volume.file("image"), point: volume.file("disk") };
        fs::File::create(&disk.image).unwrap().set_len(512 << 20).unwrap();
        succeed(Command::new("mkfs.ext4").args(["-q", "-b", "4096", "-E", "lazy_journal_init"]).arg(&disk.image));
        disk.mount();
        volume.edit_settings(|text| text.replace("\"meta.db", "\"disk/meta.db").replace("\"data", "\"disk/data"));
        disk
    }

    fn mount(&self) {
        fs::create_dir(&self.point).unwrap();
        succeed(Command::new("mount").args(["-o", "loop,noinit_itable"]).args([&self.image, &self.point]));
    }

    /// Drops all that was not synced. From here on, writes and syncs fail.
    pub fn cut_power(&self) {
        succeed(Command::new("xfs_io").args(["-x", "-c", "shutdown"]).arg(&self.point));
    }

    pub fn restart(&self) {
        eventually("the disk is unmounted", || self.unmount(&[]));
        // This ends the copies of the mount in other tests' namespaces, which would keep the old filesystem alive.
        fs::remove_dir(&self.point).unwrap();
        self.mount();
    }

    fn unmount(&self, options: &[&str]) -> bool {
        Command::new("umount").args(options).arg(&self.point).output().is_ok_and(|output| output.status.success())
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.unmount(&["--lazy"]);
    }
}
