//! A TCP connection whose reader stays awake for a reply that is about to come.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::url::Address;
use crate::polling::{Awaited, Wait};

pub struct Socket {
    tcp: TcpStream,
    has_sent: bool,
}

impl Socket {
    /// Tries each address of the host in turn.
    pub fn connect(address: &Address, wait: Duration) -> io::Result<Self> {
        let mut tcp = Err(io::Error::other("the host has no address"));
        for address in (address.host.as_str(), address.port).to_socket_addrs()? {
            tcp = tcp.or_else(|_| TcpStream::connect_timeout(&address, wait));
        }
        let socket = Self { tcp: tcp?, has_sent: false };
        socket.tcp.set_nodelay(true)?;
        socket.forbid_lingering()?;
        socket.wait_at_most(wait).map(|()| socket)
    }

    /// So the kernel does not go on delivering a commit after its connection was given up.
    fn forbid_lingering(&self) -> io::Result<()> {
        let linger = libc::linger { l_onoff: 1, l_linger: 0 };
        let (value, len) = (std::ptr::from_ref(&linger).cast(), size_of_val(&linger) as libc::socklen_t);
        // SAFETY: the descriptor is open, and the value outlives the call, which only reads it.
        match unsafe { libc::setsockopt(self.tcp.as_raw_fd(), libc::SOL_SOCKET, libc::SO_LINGER, value, len) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    pub fn wait_at_most(&self, wait: Duration) -> io::Result<()> {
        self.tcp.set_read_timeout(Some(wait))?;
        self.tcp.set_write_timeout(Some(wait))
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wait = Wait::begin(Awaited::Redis);
        if std::mem::take(&mut self.has_sent) {
            wait.poll(|| poll(&mut [PollFd::new(&self.tcp, PollFlags::IN)], Some(&Timespec::default())) != Ok(0));
        }
        self.tcp.read(buffer)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.has_sent = true;
        self.tcp.write(bytes)
    }

    /// TLS hands over its records like this.
    fn write_vectored(&mut self, parts: &[io::IoSlice<'_>]) -> io::Result<usize> {
        self.has_sent = true;
        self.tcp.write_vectored(parts)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
