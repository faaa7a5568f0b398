//! Settings, passwords and TLS.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::{key, open, put, settings};
use crate::servers::cassandra::{Node, fresh_name, shared};
use crate::servers::{eventually, free_port};

#[track_caller]
fn assert_fails(toml: &str, expected: &str) {
    let message = open(toml).err().expect("a refusal").to_string();
    assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
}

/// Writes NAME.crt, for 127.0.0.1 and signed by itself, and NAME.pem, with its key too.
fn certify(folder: &Path, name: &str) {
    let arguments = format!(
        "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={name} -keyout {name}.key -out {name}.crt \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    );
    assert!(Command::new("openssl").args(arguments.split(' ')).current_dir(folder).output().unwrap().status.success());
    let both = ["key", "crt"].map(|extension| fs::read(folder.join(name).with_extension(extension)).unwrap());
    fs::write(folder.join(name).with_extension("pem"), both.concat()).unwrap();
}

#[test]
fn a_password_and_tls_are_checked() {
    let folder = tempfile::tempdir().unwrap();
    ["server", "other"].into_iter().for_each(|name| certify(folder.path(), name));
    let path = |name| folder.path().join(name).display().to_string();
    let node = Node::start(vec![("CASSANDRA_AUTH", "1".into()), ("CASSANDRA_TLS", path("server.pem"))]);
    let toml =
        |password: &str, tls: &str| format!("{}username = 'cassandra'\npassword = '{password}'\n{tls}", node.toml("t"));
    let trusting = |name| format!("caFile = '{}'", path(name));
    let good = toml("cassandra", &trusting("server.crt"));
    eventually("the first user exists", || open(&good).is_ok());
    let store = open(&good).unwrap();
    put(&*store, &key(1, b"\x01a"), b"private");
    assert_eq!(store.get_one(&key(1, b"\x01a")), Ok(Some("private".into())));

    assert_fails(&toml("hunter2", &trusting("server.crt")), "password are incorrect");
    assert_fails(&(node.toml("t") + &trusting("server.crt")), "uthentication");
    assert_fails(&toml("cassandra", &trusting("other.crt")), "invalid peer certificate");
    assert_fails(&toml("cassandra", &trusting("server.key")), "PEM");
    assert_fails(&toml("cassandra", ""), "cannot connect");
}

#[test]
fn bad_settings_are_named() {
    let hosts = format!("[cassandra]\nhosts = ['127.0.0.1:{}']\n", free_port());
    assert_fails("[cassandra]\nhosts = []\nkeyspace = 'k'", "`hosts`");
    assert_fails("[cassandra]\nhosts = ['me:hunter2@127.0.0.1']\nkeyspace = 'k'", "`hosts`");
    assert_fails(&hosts, "`keyspace`");
    assert_fails(&format!("{hosts}keyspace = 'a\"b'"), "letters, digits and underscores");
    assert_fails(&format!("{hosts}keyspace = 'k'\npassword = 'hunter2'"), "`username`");
    assert_fails(&format!("{hosts}keyspace = 'k'\ncaFile = 'ca.pem'\ntls = false"), "`caFile`");
    let unserved = format!("{hosts}keyspace = 'k'\nusername = 'me'\npassword = 'hunter2'");
    assert_fails(&unserved, "cannot connect");
    assert!(!format!("{:?}", settings(&unserved)).contains("hunter2"));
}

#[test]
fn every_process_must_use_one_data_centre() {
    let table = fresh_name();
    let toml = shared().toml(&table);
    open(&format!("{toml}datacenter = 'datacenter1'")).unwrap();
    assert_fails(&format!("{toml}datacenter = 'elsewhere'"), "datacenter1");
    let record = "textAsBlob('bits=32 datacenter=elsewhere')";
    shared().cql().run(&format!("UPDATE test.{table} SET value = {record} WHERE hash = 0 AND key = 0xff IF EXISTS"));
    assert_fails(&toml, "datacenter=elsewhere");
}
