//! A TCP proxy in front of one server, which counts round trips, delays them, and loses replies.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use super::Server;

#[derive(Default)]
struct State {
    round_trips: AtomicU64,
    delay_micros: AtomicU64,
    lose_reply: AtomicBool,
    is_closed: AtomicBool,
}

pub struct Proxy {
    port: u16,
    state: Arc<State>,
}

impl Proxy {
    pub fn before(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let (state, target) = (proxy.state.clone(), server.port);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !state.is_closed.load(SeqCst)) {
                let Ok(server) = TcpStream::connect(("127.0.0.1", target)) else { continue };
                let state = state.clone();
                std::thread::spawn(move || relay(&client, &server, &state));
            }
        });
        proxy
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// How often, so far, a client has begun to send after hearing from the server, or after connecting.
    pub fn round_trips(&self) -> u64 {
        self.state.round_trips.load(SeqCst)
    }

    /// Adds this to each round trip from now on.
    pub fn delay(&self, delay: Duration) {
        self.state.delay_micros.store(delay.as_micros() as u64, SeqCst);
    }

    /// Cuts the connection on which the server next replies, so that the client cannot know what was done.
    pub fn lose_next_reply(&self) {
        self.state.lose_reply.store(true, SeqCst);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.is_closed.store(true, SeqCst);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn relay(client: &TcpStream, server: &TcpStream, state: &State) {
    let was_answered = AtomicBool::new(true);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            copy(server, client, || {
                was_answered.store(true, SeqCst);
                !state.lose_reply.swap(false, SeqCst)
            })
        });
        copy(client, server, || {
            if was_answered.swap(false, SeqCst) {
                state.round_trips.fetch_add(1, SeqCst);
                std::thread::sleep(Duration::from_micros(state.delay_micros.load(SeqCst)));
            }
            true
        });
    });
}

/// Passes bytes on for as long as `admit` agrees, and then ends both connections.
fn copy(mut from: &TcpStream, mut to: &TcpStream, admit: impl Fn() -> bool) {
    let _ = to.set_nodelay(true);
    let mut buffer = vec![0; 1 << 20];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        if !admit() || to.write_all(&buffer[..count]).is_err() {
            break;
        }
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}
