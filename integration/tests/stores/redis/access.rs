//! Logins, TLS, key prefixes, and the servers and settings that are refused.

use std::net::TcpListener;
use std::path::Path;

use vastfs::error::Error;

use super::conformance::{key, put};
use super::{open, try_open, valkey};
use crate::servers::free_port;
use crate::servers::redis::{Cluster, Recipe, Sentinels, Server, certificates};

#[track_caller]
fn assert_works(url: &str, more: &str) {
    let store = try_open(url, more).unwrap();
    for row in [0, 1 << 31, u32::MAX].map(|hash| key(hash, b"\x01a")) {
        put(&*store, &row, b"value");
        assert_eq!(store.get_one(&row), Ok(Some("value".into())));
    }
    assert_eq!(store.tracked(0, 0xf0, None).unwrap().items, []);
    assert!(store.stored_bytes().unwrap().is_some());
}

#[track_caller]
fn assert_refused(url: &str, more: &str, naming: &str) {
    let text = try_open(url, more).err().expect("a refusal").to_string();
    assert!(text.contains(naming) && !text.contains("hunter"), "{text}");
}

fn tls_keys(folder: &Path) -> String {
    format!("caFile = '{0}/ca.pem'\ncertFile = '{0}/cert.pem'\nkeyFile = '{0}/key.pem'\n", folder.display())
}

#[test]
fn unsafe_servers_are_refused_by_the_name_of_the_setting() {
    for recipe in [Recipe::default(), valkey()] {
        assert_refused(&Server::from(&recipe.with("appendonly no")).url(), "", "appendonly yes");
        let evicting = Server::from(&recipe.with("maxmemory-policy allkeys-lru"));
        assert_refused(&evicting.url(), "", "maxmemory-policy noeviction");
    }
}

#[test]
fn a_server_that_comes_back_unsafe_is_refused() {
    let server = Server::start();
    let store = open(&server.url());
    server.ask::<()>("CONFIG SET maxmemory-policy allkeys-lru");
    server.ask::<()>("CLIENT KILL TYPE normal");
    assert!(matches!(store.get_one(&key(0, b"\x01")), Err(Error::Refused(why)) if why.contains("maxmemory-policy")));
}

#[test]
fn the_wrong_kind_of_server_is_named() {
    let node = Server::from(&Recipe::default().with("cluster-enabled yes"));
    assert_refused(&node.url(), "", "use a redis+cluster://");
    assert_refused(&node.url().replace("redis", "redis+cluster"), "", "knows of no slots");
    let watched = Sentinels::start();
    assert_refused(&watched.replica.url(), "", "is a replica");
    assert_refused(&watched.sentinels[0].url(), "", "use a redis+sentinel://");
    assert_refused(&watched.url().replace("/main", "/other"), "", "no master called \"other\"");
    assert_refused(&watched.master.url().replace("redis", "redis+cluster"), "", "cluster support disabled");
    assert_refused(&format!("redis://:hunter2@127.0.0.1:{}", free_port()), "", "check that it runs");
}

#[test]
fn only_a_lone_server_that_syncs_every_write_is_trusted_to_keep_commits() {
    let server = Server::start();
    let may_lose = || open(&server.url()).traits().can_fail_over;
    for (weaken, undo) in [
        ("CONFIG SET appendfsync everysec", "CONFIG SET appendfsync always"),
        ("CONFIG SET no-appendfsync-on-rewrite yes", "CONFIG SET no-appendfsync-on-rewrite no"),
        ("ACL SETUSER default -config", "ACL SETUSER default +config"),
    ] {
        server.ask::<()>(weaken);
        assert!(may_lose(), "{weaken}");
        server.ask::<()>(undo);
        assert!(!may_lose(), "{undo}");
    }
    let replica = Server::from(&Recipe::default().with(&format!("replicaof 127.0.0.1 {}", server.port)));
    replica.catch_up_with(&server);
    assert!(may_lose());
}

#[test]
fn bad_settings_are_named() {
    let url = format!("redis://:hunter2@127.0.0.1:{}", free_port());
    for (more, naming) in [
        ("password = 'hunter3'", "`password`"),
        ("keyPrefix = '{a}'", "`keyPrefix`"),
        ("placeBits = 15", "`placeBits`"),
        ("timeoutSeconds = 0", "`timeoutSeconds`"),
        ("caFile = 'ca.pem'", "rediss"),
        ("certFile = 'cert.pem'", "`keyFile`"),
        ("sentinelPassword = 'hunter3'", "`sentinelPassword`"),
    ] {
        assert_refused(&url, more, naming);
    }
    assert_refused("redis://app:hunter2", "", "`url`");
}

#[test]
fn passwords_are_checked_and_never_shown() {
    let server = Server::from(&Recipe::default().with("requirepass hunter2"));
    assert_works(&server.url(), "password = 'hunter2'");
    assert_works(&server.url().replace("//", "//:hunter%32@"), "");
    assert_refused(&server.url(), "password = 'hunter3'", "refused the login");
    assert_refused(&server.url(), "", "refused the login");
}

#[test]
fn the_acl_user_of_the_manual_is_enough() {
    let manual = include_str!("../../../../docs/redis.md");
    let rule = manual.lines().find(|line| line.starts_with("ACL SETUSER vastfs")).unwrap();
    let cluster = Cluster::start();
    cluster.nodes.iter().for_each(|node| node.ask(&rule.replace("PASSWORD", "hunter2")));
    let login = "username = 'vastfs'\npassword = 'hunter2'\n";
    assert_works(&cluster.url(), login);
    try_open(&cluster.url(), login).unwrap().tidy(true).unwrap();
    assert_refused(&cluster.url(), &format!("{login}keyPrefix = 'other:'"), "ACL SETUSER");
    cluster.nodes.iter().for_each(|node| node.ask("ACL SETUSER vastfs -hdel"));
    assert_refused(&cluster.url(), login, "may not run HDEL");
}

#[test]
fn tls_works_on_every_topology_and_checks_the_server() {
    let (ours, foreign) = (certificates(), certificates());
    let (recipe, keys) = (Recipe { tls: Some(ours.path().into()), ..Recipe::default() }, tls_keys(ours.path()));
    let watched = Sentinels::from(&recipe, "requirepass hunter2");
    assert_works(&watched.master.url(), &keys);
    assert_works(&watched.url(), &format!("{keys}sentinelPassword = 'hunter2'"));
    assert_refused(&watched.url(), &keys, "refused the login");
    assert_refused(&watched.master.url(), &tls_keys(foreign.path()), "certificate");
    assert_refused(&watched.master.url().replace("127.0.0.1", "localhost"), &keys, "not valid for name");
    assert_refused(&watched.master.url(), keys.lines().next().unwrap(), "Redis at");
    assert_works(&Cluster::from(&recipe).url(), &keys);
}

#[test]
fn a_server_that_never_finishes_the_tls_handshake_is_given_up() {
    let (silent, ours) = (TcpListener::bind("127.0.0.1:0").unwrap(), certificates());
    let keys = tls_keys(ours.path()) + "timeoutSeconds = 1";
    assert_refused(&format!("rediss://{}", silent.local_addr().unwrap()), &keys, "does not answer");
}

#[test]
fn prefixes_and_databases_keep_stores_apart() {
    let server = Server::start();
    let row = key(0xdead_beef, b"\x01a");
    put(&*try_open(&server.url(), "keyPrefix = 'a:'\nplaceBits = 14").unwrap(), &row, b"mine");
    assert!(server.ask::<Vec<String>>("KEYS *").iter().all(|name| name.starts_with("a:")));
    let read = |url: &str, more| try_open(url, more).unwrap().get_one(&row).unwrap();
    assert_eq!(read(&server.url(), "keyPrefix = 'a:'"), Some("mine".into()));
    assert_eq!(read(&server.url(), "keyPrefix = 'b:'"), None);
    assert_eq!(read(&format!("{}/1", server.url()), "keyPrefix = 'a:'"), None);
    assert_refused(&server.url(), "keyPrefix = 'a:'\nplaceBits = 10", "`placeBits` = 14");
}

#[test]
fn the_example_configuration_syncs_every_write() {
    let server = Server::from(&Recipe::default().with(include_str!("../../../../mount-configs/redis.conf")));
    assert_works(&server.url(), "");
    assert_eq!(server.ask::<[String; 2]>("CONFIG GET appendfsync")[1], "always");
}
