//! What clients are told when a quota or the disk has no more room.

use std::fs;
use std::process::Command;

use super::{Gateway, KEYS, volume_with};
use crate::volume::{StoreKind::Sqlite, TestVolume};

const PART: &str = "def part(b, size): b.upload_part(Key='k', UploadId=b.create_multipart_upload(Key='k')['UploadId'], \
                    PartNumber=1, Body=bytes(size))";

#[test]
fn a_key_cannot_get_past_the_quota_of_its_bucket() {
    let volume = volume_with(Sqlite, KEYS);
    let gateway = Gateway::start(&volume);
    gateway.boto("b.s3.create_bucket(Bucket='limited')");
    volume.run("quota", &["/buckets/limited", "--bytes", "3M"]);
    gateway.boto(&format!(
        "{PART}\nown = Bucket(client('limited'), 'limited'); own.put('a', bytes(3 * MIB))\n\
         for size in 10, 2 * MIB:\n  with refused('QuotaExceeded'): own.put('d/b', bytes(size))\n\
         with refused('QuotaExceeded'): own.copy_object(Key='c', CopySource='limited/a')\n\
         own.put('a', b'1' * 3 * MIB); assert own.keys() == ['a']; own.delete_object(Key='a')\n\
         part(own, 2 * MIB)\nwith refused('QuotaExceeded'): part(own, 2 * MIB)\n\
         with refused('AccessDenied'): own.delete_bucket()\nb.s3.delete_bucket(Bucket='limited')\n\
         own.create_bucket(); part(own, 4 * MIB)"
    ));
}

#[test]
fn the_uploads_of_buckets_do_not_share_their_default_quota() {
    let volume = TestVolume::with(Sqlite, false, &["/buckets"]);
    volume.edit_settings(|text| format!("{text}\n[s3]\n{KEYS}"));
    let gateway = Gateway::start(&volume);
    volume.run("quota", &["/buckets", "--bytes", "3M"]);
    gateway.boto(&format!(
        "{PART}\nother = Bucket(b.s3, 'other'); other.create_bucket(); part(b, 2 * MIB); part(other, 2 * MIB)\n\
         with refused('QuotaExceeded'): part(other, 2 * MIB)"
    ));
}

#[test]
fn a_full_disk_refuses_puts_and_still_serves_and_deletes() {
    let volume = volume_with(Sqlite, KEYS);
    fs::create_dir(volume.file("data")).unwrap();
    // The disk is in a mount namespace of the gateway's own, so it goes when the gateway does.
    let (serve, mut command) = (Gateway::command(&volume), Command::new("unshare"));
    command.args(["-m", "sh", "-c", r#"mount -t tmpfs -o size=40m tmpfs "$0" && exec "$@""#]).arg(volume.file("data"));
    command.arg(serve.get_program()).args(serve.get_args());
    Gateway::spawn(command).boto(
        "content = os.urandom(4 * MIB)\nwith refused('InsufficientStorage'):\n  \
         for i in range(20): b.put(f'{i:02}', content)\n\
         assert 0 < len(b.keys()) == i and b.get('00') == content\nb.delete_object(Key='00')",
    );
}
