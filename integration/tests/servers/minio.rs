//! MinIO, as an object store for packs.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use tempfile::TempDir;

use super::{Process, eventually, free_port};

pub const SECRET_KEY: &str = "a-secret-for-tests";
const ACCESS_KEY: &str = "vastfs";
const BUCKET: &str = "packs";

pub struct Minio {
    /// `None` while it is stopped.
    pub process: Option<Process>,
    pub port: u16,
    folder: TempDir,
    prefixes: AtomicU32,
}

impl Minio {
    pub fn start() -> Self {
        let mut minio =
            Self { process: None, port: free_port(), folder: tempfile::tempdir().unwrap(), prefixes: 0.into() };
        minio.restart();
        // MinIO takes each folder of its drive for a bucket.
        std::fs::create_dir(minio.drive().join(BUCKET)).unwrap();
        minio
    }

    /// Kills the server if it runs, and starts it with the same port and objects.
    pub fn restart(&mut self) {
        self.process = None;
        let mut command = Command::new("minio");
        command.args(["server", "--quiet", "--address", &format!("127.0.0.1:{}", self.port), "--certs-dir"]);
        command.arg(self.folder.path().join("certs")).arg(self.drive()).stdout(Stdio::null()).stderr(Stdio::null());
        command.envs([("MINIO_ROOT_USER", ACCESS_KEY), ("MINIO_ROOT_PASSWORD", SECRET_KEY)]);
        command.envs(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|name| (name, "off")));
        // `MINIO_CI_CD` lets it use the root disk, and keeps it from reserving gigabytes of buffers.
        command.env("MINIO_CI_CD", "on").env("HOME", self.folder.path());
        self.process = Some(Process::spawn(command));
        eventually("MinIO is ready", || self.health().is_ok_and(|answer| answer.contains(" 200 OK")));
    }

    /// A `[data]` table for a prefix that nothing has used. More keys may be appended to it.
    pub fn data_table(&self) -> String {
        format!(
            "[data]\nurl = \"s3://{BUCKET}/volume-{}\"\nendpoint = \"http://127.0.0.1:{}\"\nregion = \"us-east-1\"\n\
             accessKey = \"{ACCESS_KEY}\"\nsecretKey = \"{SECRET_KEY}\"\n",
            self.prefixes.fetch_add(1, SeqCst),
            self.port,
        )
    }

    /// The number of multipart uploads that are neither complete nor aborted.
    pub fn open_uploads(&self) -> usize {
        let entries = |folder: &Path| folder.read_dir().into_iter().flatten().flatten();
        let uploads = entries(&self.drive().join(".minio.sys/multipart")).flat_map(|object| entries(&object.path()));
        uploads.filter(|upload| upload.path().join("xl.meta").exists()).count()
    }

    fn drive(&self) -> PathBuf {
        self.folder.path().join("drive")
    }

    fn health(&self) -> std::io::Result<String> {
        let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", self.port))?, String::new());
        stream.write_all(b"GET /minio/health/cluster HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")?;
        stream.read_to_string(&mut answer).map(|_| answer)
    }
}
