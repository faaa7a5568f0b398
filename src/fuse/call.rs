//! One request in flight, and the kinds of reply that it can end in.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fuser::{
    Errno, Generation, INodeNo, OpenFlags, ReplyAttr, ReplyCreate, ReplyEmpty, ReplyEntry, ReplyXattr, Request,
};

use super::Mount;
use super::shadow::Turn;
use crate::error::{Error, Result};
use crate::filer::rows::Ino;
use crate::filer::{Node, State, Txn};

/// Sends the reply that `$send` makes of a success, or the errno of a failure.
macro_rules! answer {
    ($call:ident, $reply:ident, $result:expr, $value:pat => $send:expr) => {
        match $result {
            Ok($value) => $send,
            Err(error) => $reply.error($call.errno(error)),
        }
    };
}
pub(super) use answer;

impl Mount {
    pub(super) fn call(&self, request: &Request, name: &'static str, subject: INodeNo) -> Call<'_> {
        let mut call = self.continuation(name, subject);
        call.turn = self.shadowing.as_ref().map(|shadowing| shadowing.turn(request.pid()));
        call
    }

    /// For a reply that may come from a thread which is no worker.
    pub(super) fn continuation(&self, name: &'static str, subject: INodeNo) -> Call<'_> {
        let began = self.observer.as_ref().map(|_| Instant::now());
        Call {
            mount: self,
            name,
            subject: self.ino(subject),
            state: self.filer.state(),
            began,
            faulted: false.into(),
            turn: None,
        }
    }
}

/// One request. It holds the filer's state until its reply is sent, so no reply can arrive after the invalidation that
/// should have covered it.
pub struct Call<'a> {
    mount: &'a Mount,
    name: &'static str,
    pub subject: Ino,
    pub state: Arc<State>,
    began: Option<Instant>,
    faulted: std::cell::Cell<bool>,
    /// Last, since dropping it may park the worker.
    turn: Option<Turn<'a>>,
}

impl Call<'_> {
    pub fn ttl(&self) -> Duration {
        self.mount.expiry.ttl(self.state.other_writers)
    }

    /// Takes note of how much content the request moves.
    pub fn moves(mut self, bytes: usize) -> Self {
        self.turn.iter_mut().for_each(|turn| turn.moved_bytes = bytes);
        self
    }

    pub fn errno(&self, error: Error) -> Errno {
        if error.is_fault() {
            self.faulted.set(true);
            let is_damage = matches!(error, Error::Damaged(_) | Error::PackGone(_));
            let path = is_damage.then(|| self.mount.filer.path_of(self.subject).ok()).flatten().flatten();
            log::error!(
                "{} of {}: {error}",
                self.name,
                path.map_or_else(|| format!("inode {}", self.subject), |path| path.to_string())
            );
        }
        Errno::from_i32(error.errno())
    }

    pub fn transact<T>(&self, mut work: impl FnMut(&mut Txn<'_>, &Node) -> Result<T>) -> Result<T> {
        self.mount
            .filer
            .transact(|txn| self.mount.held.verify(txn.peek_node(self.subject)?).and_then(|node| work(txn, &node)))
    }

    pub fn read<T>(&self, mut work: impl FnMut(&mut Txn<'_>, &Node) -> Result<T>) -> Result<T> {
        self.mount.filer.read(|txn| match txn.find_node(self.subject)? {
            Some(node) => work(txn, &self.mount.held.verify(node)?),
            None => work(txn, &self.mount.held.removed(self.subject).ok_or(Error::Stale)?),
        })
    }

    pub fn entry(&self, reply: ReplyEntry, node: Result<Node>) {
        answer!(self, reply, node, node => {
            self.mount.held.add_lookup(&node);
            reply.entry(&self.ttl(), &self.mount.attr(&node), Generation(node.inode.generation.into()));
        });
    }

    pub fn attr(&self, reply: ReplyAttr, node: Result<Node>) {
        answer!(self, reply, node, node => {
            self.mount.held.with(node.ino, |held| held.size = node.size());
            reply.attr(&self.ttl(), &self.mount.attr(&node));
        });
    }

    pub fn created(&self, reply: ReplyCreate, node: Result<Node>, flags: OpenFlags) {
        answer!(self, reply, node, node => {
            self.mount.held.add_lookup(&node);
            let handle = self.mount.filer.hold(node.ino, node.inode.generation);
            let (handle, flags) = self.mount.register(self, handle, &node, flags);
            reply.created(&self.ttl(), &self.mount.attr(&node), Generation(node.inode.generation.into()), handle, flags);
        });
    }

    pub fn done(&self, reply: ReplyEmpty, result: Result<()>) {
        answer!(self, reply, result, () => reply.ok());
    }

    pub fn sized(&self, reply: ReplyXattr, room: u32, bytes: Result<Vec<u8>>) {
        answer!(self, reply, bytes, bytes => match bytes.len() as u32 {
            len if room == 0 => reply.size(len),
            len if len > room => reply.error(Errno::ERANGE),
            _ => reply.data(&bytes),
        });
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if let (Some(observe), Some(began)) = (&self.mount.observer, self.began) {
            observe(self.name, began.elapsed(), self.faulted.get());
        }
    }
}
