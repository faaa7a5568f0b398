use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use crate::servers::{Process, eventually, free_port};
use crate::volume::{Mount, StoreKind, TestVolume};

fn ask(port: u16, line: &str) -> String {
    let mut answer = String::new();
    if let Ok(mut stream) = TcpStream::connect(("127.0.0.1", port)) {
        write!(stream, "{line} HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut answer)).ok();
    }
    answer
}

fn scrape(port: u16) -> String {
    ask(port, "GET /metrics")
}

#[track_caller]
fn value(text: &str, series: &str) -> u64 {
    let found = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok());
    found.unwrap_or_else(|| panic!("no {series} in {text}"))
}

fn metered(store: StoreKind, listen: &str) -> TestVolume {
    let test = TestVolume::new(store);
    test.edit_settings(|text| format!("{text}\n[metrics]\n{listen}\n"));
    test
}

#[test]
fn a_mount_counts_requests_and_faults_whatever_other_clients_do() {
    let port = free_port();
    let test = metered(StoreKind::Sqlite, &format!("listen = \"127.0.0.1:{port}\""));
    let first = test.mount(&[]);
    first.shell("echo lost >lost");
    first.unmount();
    std::fs::remove_dir_all(test.file("data/packs"))
        .and_then(|()| std::fs::create_dir(test.file("data/packs")))
        .unwrap();

    let point = test.file("a \"quoted\" name");
    let mut command = test.command("mount", &[]);
    command.arg(&point);
    let mount = Mount::start(command, &point);
    let _silent = Vec::from_iter((0..100).map(|_| TcpStream::connect(("127.0.0.1", port)).unwrap()));
    mount.shell("mkdir a b c; ! cat lost; ! stat absent; echo fresh >fresh");
    eventually("the requests are counted", || {
        scrape(port).contains("vastfs_request_seconds_count{operation=\"mkdir\"} 3")
    });
    let text = scrape(port);
    assert!(value(&text, "vastfs_request_faults_total{operation=\"read\"}") > 0);
    assert_eq!(value(&text, "vastfs_request_faults_total{operation=\"lookup\"}"), 0);
    assert!(value(&text, "vastfs_inbox_bytes") == 6 || value(&text, "vastfs_inbox_rows") == 0);
    assert!(value(&text, "vastfs_packs") > 0);
    assert!(text.contains(r#"/a \"quoted\" name","#) && text.ends_with("# EOF\n"), "{text}");
    assert!(ask(port, "GET /").contains(" 404 ") && ask(port, "POST /metrics").contains(" 405 "));
    mount.unmount();
}

#[test]
fn processes_with_one_settings_file_take_turns_at_its_addresses() {
    let ports = [free_port(), free_port()];
    let test = metered(StoreKind::Sqlite, &format!("listen = {:?}", ports.map(|port| format!("127.0.0.1:{port}"))));
    let first = test.mount(&[]);
    let gateway_port = free_port();
    let mut serve = test.command("serve", &["--listen", &format!("127.0.0.1:{gateway_port}")]);
    serve.stderr(Stdio::null());
    let _gateway = Process::spawn(serve);
    eventually("the gateway counts a request", || {
        !ask(gateway_port, "GET /bucket/key").is_empty() && scrape(ports[1]).contains("vastfs_request_seconds_count")
    });
    let third = test.mount(&[]);
    assert!(third.log().contains("is in use"), "{}", third.log());
    first.unmount();
    eventually("the third takes over", || scrape(ports[0]).contains(&format!("pid=\"{}\"", third.process.0.id())));
}

#[test]
fn a_silent_store_does_not_stop_a_scrape() {
    let port = free_port();
    let test = metered(StoreKind::Redis, &format!("listen = \"127.0.0.1:{port}\""));
    let (_mount, server) = (test.mount(&[]), test.redis.as_ref().unwrap());
    server.pause();
    let text = scrape(port);
    server.resume();
    assert!(text.contains("vastfs_inbox_rows") && !text.contains("vastfs_packs"), "{text}");
}

#[test]
fn mistakes_in_the_settings_are_named() {
    for (line, advice) in [("listen = 9470", "9470 is no address"), ("lisen = \"127.0.0.1:1\"", "`listen`")] {
        let refusal = metered(StoreKind::Sqlite, line).refusal("mount", &["point"]);
        assert!(refusal.contains(advice) && refusal.contains("[metrics]"), "{refusal}");
    }
}
