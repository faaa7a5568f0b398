//! One timed phase of S3 requests against a server on loopback, each signed, and each answer checked.
//!
//!     s3-load bucket|put|get PORT FIRST COUNT BYTES CONNECTIONS SEED      prints requests a second, and p99 in ms
//!
//! Keys and contents follow from SEED and the object's number, so `get` checks every byte that `put` wrote; it reads in
//! another order. One thread drives all the connections. Built by `s3` with plain `rustc -O`; it needs no crates.

use std::io::{IoSlice, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

const POOL_BYTES: usize = 64 << 20;
/// Each object begins with this much of its own, so that no two are equal.
const STAMP_BYTES: usize = 16;
const SIGNED: &str = "host;x-amz-content-sha256;x-amz-date";
/// A prime above any count, so that stepping by it visits each object once.
const STRIDE: u64 = 2_654_435_761;

#[repr(C)]
struct PollFd {
    fd: i32,
    events: i16,
    revents: i16,
}

unsafe extern "C" {
    fn poll(fds: *mut PollFd, count: u64, timeout_ms: i32) -> i32;
    fn time(out: *mut i64) -> i64;
    fn gmtime(time: *const i64) -> *const u8;
    fn strftime(out: *mut u8, room: usize, format: *const std::ffi::c_char, parts: *const u8) -> usize;
}

fn scramble(x: u64) -> u64 {
    let wide = u128::from(x ^ 0x2d35_8dcc_aa6c_78a5) * u128::from(x.rotate_left(32) ^ 0x8bb8_4b93_962e_acc9);
    ((wide >> 64) as u64 ^ wide as u64).wrapping_mul(0x4b33_a62e_d433_d4a3).rotate_left(29)
}

struct Sha256 {
    start: [u32; 8],
    rounds: [u32; 64],
}

impl Sha256 {
    /// The constants are the fractions of the square and cube roots of the first primes.
    fn new() -> Self {
        let primes = Vec::from_iter((2u32..312).filter(|n| (2..*n).all(|d| n % d != 0)).map(f64::from));
        let fraction = |root: f64| (root.fract() * 4_294_967_296.0) as u32;
        Self {
            start: std::array::from_fn(|i| fraction(primes[i].sqrt())),
            rounds: std::array::from_fn(|i| fraction(primes[i].cbrt())),
        }
    }

    fn digest(&self, message: &[u8]) -> Vec<u8> {
        let padding = &[0; 64][..(119 - message.len() % 64) % 64];
        let mut state = self.start;
        for block in [message, &[0x80], padding, &(message.len() as u64 * 8).to_be_bytes()].concat().chunks(64) {
            let mut w = [0u32; 64];
            w.iter_mut().zip(block.as_chunks().0).for_each(|(word, bytes)| *word = u32::from_be_bytes(*bytes));
            let twist = |x: u32, a, b| x.rotate_right(a) ^ x.rotate_right(b);
            let sum = |terms: &[u32]| terms.iter().fold(0u32, |sum, term| sum.wrapping_add(*term));
            for i in 16..64 {
                let (x, y) = (w[i - 15], w[i - 2]);
                w[i] = sum(&[w[i - 16], twist(x, 7, 18) ^ (x >> 3), w[i - 7], twist(y, 17, 19) ^ (y >> 10)]);
            }
            let mixed = w.iter().zip(self.rounds).fold(state, |[a, b, c, d, e, f, g, h], (word, constant)| {
                let t = sum(&[h, twist(e, 6, 11) ^ e.rotate_right(25), (e & f) ^ (!e & g), constant, *word]);
                let u = sum(&[twist(a, 2, 13) ^ a.rotate_right(22), (a & b) ^ (a & c) ^ (b & c)]);
                [sum(&[t, u]), a, b, c, sum(&[d, t]), e, f, g]
            });
            state = std::array::from_fn(|i| sum(&[state[i], mixed[i]]));
        }
        state.map(u32::to_be_bytes).concat()
    }

    fn hmac(&self, key: &[u8], message: &str) -> Vec<u8> {
        let padded = |with: u8| Vec::from_iter((0..64).map(|i| key.get(i).unwrap_or(&0) ^ with));
        let inner = self.digest(&[&padded(0x36), message.as_bytes()].concat());
        self.digest(&[padded(0x5c), inner].concat())
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .map(|digit| b"0123456789abcdef"[digit as usize] as char)
        .collect()
}

/// Signs as the key `bench`. Servers allow a signature's time to be off by minutes, so it is taken only now and then.
struct Signer {
    sha: Sha256,
    host: String,
    made: Instant,
    date: String,
    scope: String,
    key: Vec<u8>,
}

impl Signer {
    fn new(host: &str) -> Self {
        let mut text = [0u8; 32];
        // SAFETY: there is one thread, and `strftime` is told how much room it has.
        let len = unsafe {
            strftime(text.as_mut_ptr(), text.len(), c"%Y%m%dT%H%M%SZ".as_ptr(), gmtime(&time(std::ptr::null_mut())))
        };
        let (sha, date) = (Sha256::new(), String::from_utf8_lossy(&text[..len]).into_owned());
        let scope = format!("{}/us-east-1/s3/aws4_request", &date[..8]);
        let key = scope.split('/').fold(b"AWS4benchsecret".to_vec(), |key, part| sha.hmac(&key, part));
        Self { sha, host: host.into(), made: Instant::now(), date, scope, key }
    }

    fn head(&mut self, method: &str, path: &str, len: usize) -> String {
        if self.made.elapsed() > Duration::from_secs(30) {
            *self = Self::new(&self.host);
        }
        let Self { sha, host, date, scope, key, .. } = self;
        let headers = format!("host:{host}\nx-amz-content-sha256:UNSIGNED-PAYLOAD\nx-amz-date:{date}\n");
        let request = sha.digest(format!("{method}\n{path}\n\n{headers}\n{SIGNED}\nUNSIGNED-PAYLOAD").as_bytes());
        let signature = hex(&sha.hmac(key, &format!("AWS4-HMAC-SHA256\n{date}\n{scope}\n{}", hex(&request))));
        format!(
            "{method} {path} HTTP/1.1\r\n{}content-length:{len}\r\nauthorization:AWS4-HMAC-SHA256 \
             Credential=bench/{scope}, SignedHeaders={SIGNED}, Signature={signature}\r\n\r\n",
            headers.replace('\n', "\r\n")
        )
    }
}

struct Objects {
    seed: u64,
    bytes: usize,
    pool: Vec<u8>,
}

impl Objects {
    fn path(&self, number: u64) -> String {
        let digest = [1, 2, 3].map(|part| scramble(scramble(self.seed ^ (number << 2 | part))).to_be_bytes()).concat();
        let name = hex(&digest[..20]);
        format!("/bench/docs/xml/{}/{}/{name}.tei.xml", &name[..2], &name[2..4])
    }

    /// A stamp, and a stretch of the pool, which does not compress.
    fn content(&self, number: u64) -> ([u8; STAMP_BYTES], &[u8]) {
        let start = scramble(self.seed ^ number) as usize % (POOL_BYTES - self.bytes);
        ((u128::from(self.seed) << 64 | u128::from(number)).to_be_bytes(), &self.pool[start..][STAMP_BYTES..self.bytes])
    }
}

struct Connection {
    socket: TcpStream,
    buffer: Vec<u8>,
    filled: usize,
    /// The object that was asked for, and when.
    asked: (u64, Instant),
}

impl Connection {
    fn send(&mut self, parts: &[&[u8]]) {
        let mut slices = Vec::from_iter(parts.iter().map(|part| IoSlice::new(part)));
        let mut left = &mut slices[..];
        while !left.is_empty() {
            let written = self.socket.write_vectored(left).expect("the server takes the request");
            IoSlice::advance_slices(&mut left, written);
        }
        self.filled = 0;
    }

    /// Reads once, and returns the body if the answer is complete.
    fn receive(&mut self) -> Option<&[u8]> {
        let len = self.socket.read(&mut self.buffer[self.filled..]).expect("the server answers");
        assert!(len > 0, "the server closed the connection, or its answer is too long");
        self.filled += len;
        let answer = &self.buffer[..self.filled];
        let (head, body) = answer.split_at(answer.windows(4).position(|end| end == b"\r\n\r\n")? + 4);
        assert!(head.starts_with(b"HTTP/1.1 200"), "the server answered: {}", String::from_utf8_lossy(answer));
        let head = String::from_utf8_lossy(head).to_ascii_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
        (body.len() >= length.expect("the answer has a length")).then_some(body)
    }
}

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let numbers = Vec::from_iter(arguments.iter().skip(1).map(|text| text.parse::<u64>().expect("a number")));
    let [port, first, count, bytes, connections, seed] = numbers[..] else { panic!("see the top of s3-load.rs") };
    let (phase, host, bytes) = (arguments[0].as_str(), format!("127.0.0.1:{port}"), bytes as usize);
    let pool = (0..POOL_BYTES as u64 / 8).flat_map(|i| scramble(scramble(seed ^ i)).to_le_bytes()).collect();
    let (objects, mut signer) = (Objects { seed: scramble(seed), bytes, pool }, Signer::new(&host));
    let mut ask = |connection: &mut Connection, i: u64| {
        let number = first + if phase == "get" { i * STRIDE % count } else { i };
        let (path, (stamp, rest)) = (objects.path(number), objects.content(number));
        connection.asked = (number, Instant::now());
        match phase {
            "bucket" => connection.send(&[signer.head("PUT", "/bench", 0).as_bytes()]),
            "put" => connection.send(&[signer.head("PUT", &path, bytes).as_bytes(), &stamp, rest]),
            _ => connection.send(&[signer.head("GET", &path, 0).as_bytes()]),
        }
    };
    let mut connections = Vec::from_iter((0..connections.min(count)).map(|_| {
        let socket = TcpStream::connect(&host).expect("the server listens");
        socket.set_nodelay(true).expect("a TCP socket");
        Connection { socket, buffer: vec![0; bytes + (16 << 10)], filled: 0, asked: (0, Instant::now()) }
    }));
    let mut polled =
        Vec::from_iter(connections.iter().map(|c| PollFd { fd: c.socket.as_raw_fd(), events: 1, revents: 0 }));
    let (began, mut waits, mut next) = (Instant::now(), Vec::new(), connections.len() as u64..count);
    connections.iter_mut().zip(0..).for_each(|(connection, i)| ask(connection, i));
    while (waits.len() as u64) < count {
        // SAFETY: the pointer and the count describe `polled`.
        assert!(unsafe { poll(polled.as_mut_ptr(), polled.len() as u64, 60_000) } > 0, "no answer for a minute");
        for (connection, polled) in connections.iter_mut().zip(&mut polled).filter(|(_, polled)| polled.revents != 0) {
            let (number, asked_at) = connection.asked;
            let Some(body) = connection.receive() else { continue };
            let (stamp, rest) = objects.content(number);
            assert!(
                phase != "get" || body.strip_prefix(&stamp) == Some(rest),
                "wrong bytes in {}",
                objects.path(number)
            );
            waits.push(asked_at.elapsed());
            match next.next() {
                Some(i) => ask(connection, i),
                None => polled.fd = -1,
            }
        }
    }
    let rate = count as f64 / began.elapsed().as_secs_f64();
    waits.sort_unstable();
    println!("{rate:.0} {:.2}", waits[waits.len() * 99 / 100].as_secs_f64() * 1000.0);
}
