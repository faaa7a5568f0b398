//! The Lua scripts that run on the server. Every new connection loads them, so calls name them by their digests.

use std::sync::LazyLock;

use redis::Cmd;

pub struct Script {
    pub source: String,
    digest: String,
}

const TREE: &str = include_str!("tree.lua");
const READS: &str = "#!lua flags=no-writes\n";
const COMMITS: &str = concat!(include_str!("edit.lua"), include_str!("commit.lua"));

pub static GET: LazyLock<Script> = LazyLock::new(|| Script::new(&[READS, TREE, include_str!("get.lua")]));
pub static SCAN: LazyLock<Script> = LazyLock::new(|| Script::new(&[READS, TREE, include_str!("scan.lua")]));
/// With no `#!` line, a full server still lets it start, and so find the receipt of a commit that was sent twice.
pub static COMMIT: LazyLock<Script> = LazyLock::new(|| Script::new(&[TREE, COMMITS]));
pub static URGENT_COMMIT: LazyLock<Script> = LazyLock::new(|| Script::new(&["#!lua flags=allow-oom\n", TREE, COMMITS]));
/// Names a command that the user may not run on `KEYS[1]`. A script that met one halfway would leave half a commit.
pub static DENIED: LazyLock<Script> = LazyLock::new(|| Script::new(&[READS, include_str!("denied.lua")]));

pub fn all() -> [&'static Script; 5] {
    [&GET, &SCAN, &COMMIT, &URGENT_COMMIT, &DENIED]
}

impl Script {
    fn new(parts: &[&str]) -> Self {
        let source = parts.concat();
        Self { digest: redis::Script::new(&source).get_hash().into(), source }
    }

    /// A call, to which the caller adds the arguments.
    pub fn call(&self, keys: &[&str]) -> Cmd {
        let mut command = Cmd::with_capacity(32, 512);
        command.arg("EVALSHA").arg(&self.digest).arg(keys.len()).arg(keys);
        command
    }
}
