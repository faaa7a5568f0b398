use std::time::Duration;

use indicatif::ProgressBar;
use serde_json::{Value, json};
use vastfs::admin::status;

use super::{LARGE, populate, put};
use crate::volume::{StoreKind, TestVolume};

#[test]
fn it_shows_layout_processes_counts_and_space() {
    let test = TestVolume::new(StoreKind::Sqlite);
    let volume = test.open();
    populate(&volume);
    for at in ["/one", "/two"] {
        put(&volume, at, &[b'x'; 100_000]);
    }
    volume.drain_inbox().unwrap();
    test.run("compact", &["--full"]);
    let report: Value = serde_json::from_str(&test.run("status", &["--json", "--count"])).unwrap();
    let bytes = LARGE + 200_600;
    assert_eq!(report["counts"], json!({ "files": 6, "directories": 7, "others": 0, "bytes": bytes }));
    assert_eq!(report["superLargeDirectories"], json!([{ "path": "/big", "convertingTo": null }]));
    assert_eq!((&report["processes"][0]["pid"], &report["processes"][1]), (&json!(std::process::id()), &Value::Null));
    assert_eq!(report["space"]["logicalBytes"], bytes);
    assert_eq!(report["space"]["savedByDeduplication"], 100_000);
    assert!(report["space"]["savedByCompression"].as_u64().unwrap() > 90_000, "{report}");
    assert!(
        status::read(&volume, Some(Duration::ZERO), &ProgressBar::hidden()).unwrap().to_string().contains("--count")
    );
}

#[test]
fn it_shows_no_secret() {
    let test = TestVolume::new(StoreKind::Redis);
    let server = test.redis.as_ref().unwrap();
    server.ask::<()>("ACL SETUSER app on >hunter2 ~* +@all");
    test.edit_settings(|text| text.replace("redis://", "redis://app:hunter2@"));
    test.open().close().unwrap();
    for text in [test.run("status", &[]), test.run("status", &["--json"])] {
        assert!(text.contains("127.0.0.1") && !text.contains("hunter2"), "{text}");
    }
}
