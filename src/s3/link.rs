//! One connection's socket, and the loop that runs hyper over it on the connection's own thread.
//!
//! Nothing but the socket is ever waited for, so the loop needs no runtime: it polls the future, and then the socket.

use std::io::{self, IoSlice, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags};

/// From the first byte of a request to the end of its headers.
const HEAD_TIME: Duration = Duration::from_secs(10);
/// Closing a socket with unread bytes resets it, and the client may then miss the refusal that it was sent.
const LINGER: Duration = Duration::from_secs(2);

struct State {
    wanted: PollFlags,
    /// A read is likely to find bytes.
    readable: bool,
    in_request: bool,
    head_began: Option<Instant>,
    waiting_since: Option<Instant>,
}

pub struct Link {
    socket: TcpStream,
    state: Mutex<State>,
    woken: AtomicBool,
}

impl Wake for Link {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, SeqCst);
    }
}

impl Link {
    pub fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        let state = State {
            wanted: PollFlags::empty(),
            readable: true,
            in_request: false,
            head_began: None,
            waiting_since: None,
        };
        Ok(Self { socket, state: state.into(), woken: false.into() })
    }

    /// From the end of a request's headers to the start of its answer.
    pub fn set_in_request(&self, in_request: bool) {
        let mut state = self.state.lock();
        (state.in_request, state.head_began) = (in_request, None);
    }

    /// Since when it has waited for its client, if it does.
    pub fn waiting_since(&self) -> Option<Instant> {
        self.state.lock().waiting_since
    }

    /// Lets an answer that is under way finish, and takes no other request.
    pub fn stop_between_requests(&self) {
        if !self.state.lock().in_request {
            let _ = self.socket.shutdown(Shutdown::Read);
        }
    }

    pub fn cut(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    /// Runs `connection` until it ends, or the client has kept it waiting for too long.
    pub fn run(self: &Arc<Self>, connection: impl Future, idle: Duration) {
        let (mut connection, waker) = (pin!(connection), Waker::from(self.clone()));
        while connection.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
            if !self.woken.swap(false, SeqCst) && !self.wait(idle) {
                return;
            }
        }
        let _ = self.socket.shutdown(Shutdown::Write);
        let (began, mut unread) = (Instant::now(), vec![0; 16 << 10]);
        while let Some(left) = LINGER.checked_sub(began.elapsed()) {
            self.state.lock().wanted = PollFlags::IN;
            if !self.wait(left) || !matches!((&self.socket).read(&mut unread), Ok(1..)) {
                return;
            }
        }
    }

    fn wait(&self, most: Duration) -> bool {
        let mut state = self.state.lock();
        let now = *state.waiting_since.insert(Instant::now());
        let wanted = std::mem::replace(&mut state.wanted, PollFlags::empty());
        let time = state.head_began.map_or(most, |began| HEAD_TIME.min(most).saturating_sub(now - began));
        drop(state);
        let mut polled = [PollFd::new(&self.socket, wanted)];
        let count = rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, time.try_into().ok().as_ref()));
        let mut state = self.state.lock();
        (state.readable, state.waiting_since) = (polled[0].revents() != PollFlags::OUT, None);
        count == Ok(1) && !wanted.is_empty() && !time.is_zero()
    }
}

/// The socket as hyper sees it.
pub struct Io(pub Arc<Link>);

impl State {
    fn pending_if_blocked<T>(&mut self, result: io::Result<T>, wanted: PollFlags) -> Poll<io::Result<T>> {
        if result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            self.wanted |= wanted;
            return Poll::Pending;
        }
        Poll::Ready(result)
    }
}

impl hyper::rt::Read for Io {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        mut buffer: hyper::rt::ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        let mut state = self.0.state.lock();
        // SAFETY: the kernel only writes to the buffer, so nothing in it becomes uninitialized.
        let room = unsafe { buffer.as_mut() };
        let read = if state.readable { rustix::io::read(&self.0.socket, room) } else { Err(rustix::io::Errno::AGAIN) };
        state.readable = matches!(read, Ok((_, [])));
        let len = std::task::ready!(
            state.pending_if_blocked(read.map(|(filled, _)| filled.len()).map_err(Into::into), PollFlags::IN)
        )?;
        if !state.in_request {
            state.head_began.get_or_insert_with(Instant::now);
        }
        // SAFETY: the read has initialized this many bytes.
        unsafe { buffer.advance(len) };
        Poll::Ready(Ok(()))
    }
}

impl hyper::rt::Write for Io {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(self: Pin<&mut Self>, _: &mut Context<'_>, all: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let written = (&self.0.socket).write_vectored(all);
        let mut state = self.0.state.lock();
        state.head_began = None;
        state.pending_if_blocked(written, PollFlags::OUT)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
