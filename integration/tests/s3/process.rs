//! The gateway as a process: its settings, its limits on clients, and its end.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rustix::process::Signal;

use super::{Gateway, KEYS, volume_with};
use crate::servers::eventually;
use crate::volume::{StoreKind::Sqlite, path};

fn send(gateway: &Gateway, bytes: &str) -> TcpStream {
    let mut socket = TcpStream::connect(&gateway.address).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(50))).unwrap();
    socket.write_all(bytes.as_bytes()).unwrap();
    socket
}

/// All that comes until the gateway closes the connection.
fn rest(mut socket: TcpStream) -> String {
    let mut answer = String::new();
    if let Err(error) = socket.read_to_string(&mut answer) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    answer
}

fn get(gateway: &Gateway, path: &str) -> String {
    rest(send(gateway, &format!("GET {path} HTTP/1.1\r\nhost: x\r\nconnection: close\r\n\r\n")))
}

/// A PUT of four bytes that the gateway has begun to read, and has two of.
fn half_a_put(gateway: &Gateway, key: &str) -> TcpStream {
    let url =
        gateway.boto(&format!("print(b.s3.generate_presigned_url('put_object', dict(Bucket='public', Key='{key}')))"));
    let (host, target) = (&gateway.address, url.split_once(&gateway.address).unwrap().1);
    let head = format!("PUT {target} HTTP/1.1\r\nhost: {host}\r\nexpect: 100-continue\r\ncontent-length: 4\r\n\r\n");
    let (mut socket, mut answer) = (send(gateway, &head), [0; 25]);
    socket.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"HTTP/1.1 100 Continue\r\n\r\n");
    socket.write_all(b"ab").unwrap();
    socket
}

#[test]
fn with_no_keys_nothing_private_is_served() {
    let volume = volume_with(Sqlite, "");
    let gateway = Gateway::start(&volume);
    let answer = get(&gateway, "/vast/x");
    assert!(answer.starts_with("HTTP/1.1 403") && answer.contains("add keys = "), "{answer}");
    assert!(gateway.log().contains("add keys = "));
}

#[test]
fn wrong_settings_are_refused_without_their_secrets() {
    for (table, cause) in [
        ("publicBucket = []", "`publicBuckets`"),
        ("keys = [{ accessKey = 'a', secretKey = 'hush', readonly = true }]", "`readOnly`"),
        ("keys = ['a:hush']", "`keys`"),
        ("keys = [{ accessKey = 'a', secretKey = '' }]", "empty"),
        ("publicBuckets = ['*']", "no bucket name"),
    ] {
        let volume = volume_with(Sqlite, table);
        let message = volume.refusal("serve", &["--listen", "127.0.0.1:0"]);
        assert!(message.contains(cause) && !message.contains("hush") && !volume.file("meta.db").exists(), "{message}");
    }
}

#[test]
fn slow_clients_make_way_and_store_nothing() {
    let volume = volume_with(Sqlite, &format!("maxConnections = 4\nidleSeconds = 3\n{KEYS}"));
    let gateway = Gateway::start(&volume);
    let stalled = half_a_put(&gateway, "x");
    assert_eq!(rest(stalled), "");
    let silent = Vec::from_iter((0..12).map(|_| send(&gateway, "GET /pub")));
    eventually("a prompt client is served", || get(&gateway, "/public/x").starts_with("HTTP/1.1 404"));
    silent.into_iter().for_each(|socket| assert_eq!(rest(socket), ""));
}

#[test]
fn what_was_acknowledged_survives_a_kill_and_a_signal_lets_requests_finish() {
    let volume = volume_with(Sqlite, KEYS);
    let id = Gateway::start(&volume).boto(
        "b.put('small', b'1'); b.put('large', b'2' * 2 * MIB); id = b.create_multipart_upload(Key='k')['UploadId']\n\
         b.upload_part(Key='k', UploadId=id, PartNumber=1, Body=b'part'); print(id)",
    );
    let mut gateway = Gateway::start(&volume);
    gateway.boto(&format!(
        "upload = dict(Key='k', UploadId='{id}'); tag = b.list_parts(**upload)['Parts'][0]['ETag']\n\
         b.complete_multipart_upload(MultipartUpload=dict(Parts=[dict(PartNumber=1, ETag=tag)]), **upload)\n\
         assert [b.get(key) for key in b.keys()] == [b'part', b'2' * 2 * MIB, b'1']"
    ));
    let (idle, mut writing) = (send(&gateway, ""), half_a_put(&gateway, "late"));
    gateway.process.signal(Signal::TERM);
    assert_eq!(rest(idle), "");
    writing.write_all(b"cd").unwrap();
    assert!(rest(writing).starts_with("HTTP/1.1 200"));
    assert!(gateway.process.0.wait().unwrap().success());
    assert!(get(&Gateway::start(&volume), "/public/late").ends_with("abcd"));
}

/// With no other process on the volume, a replaced file is not kept for a while in case it is open.
#[test]
fn a_lone_gateway_reads_and_copies_a_key_that_is_being_replaced() {
    let volume = volume_with(Sqlite, KEYS);
    Gateway::start(&volume).boto(
        "from concurrent.futures import ThreadPoolExecutor\n\
         def put(i): b.put('x', bytes([i]) * 300_000)\n\
         def get(_): content = b.get('x'); assert content == content[:1] * 300_000\n\
         def copy(_): b.copy_object(Key='y', CopySource='public/x')\n\
         put(0)\nwith ThreadPoolExecutor(6) as pool:\n  \
         for done in [pool.submit(step, i) for i in range(60) for step in (put, get, get, copy)]: done.result()",
    );
}

#[test]
fn abandoned_uploads_are_deleted() {
    let volume = volume_with(Sqlite, KEYS);
    Gateway::start(&volume).boto(
        "b.upload_part(Key='k', UploadId=b.create_multipart_upload(Key='k')['UploadId'], PartNumber=1, Body=b'1')",
    );
    let filer = volume.open();
    let uploads = || filer.read_fresh(|txn| Ok(txn.resolve(&path("/buckets/.uploads/public"))?.directory()?.children));
    assert_eq!(uploads(), Ok(1));
    volume.edit_settings(|text| text + "uploadExpirySeconds = 1\n");
    let _gateway = Gateway::start(&volume);
    eventually("the upload has gone", || uploads() == Ok(0));
}
