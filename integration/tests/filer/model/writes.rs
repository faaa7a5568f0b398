//! Operations on open files, at sizes that reach the inbox, staged packs, spilled spans and fragmented chunks.

use vastfs::filer::rows::{CHUNK_BYTES, Kind, SPAN_BYTES};
use vastfs::filer::{Changes, Handle, INBOX_FILE_BYTES, Position};

use super::Run;
use super::sparse::Sparse;
use super::tree::Id;

const MAX_HANDLES: usize = 5;

impl Run {
    pub fn keep(&mut self, id: Id, handle: Handle) {
        if self.handles.len() == MAX_HANDLES {
            self.close();
        }
        self.handles.push((id, handle));
    }

    fn handle(&self, id: Id) -> &Handle {
        &self.handles.iter().find(|(open, _)| *open == id).unwrap().1
    }

    fn pick_open(&mut self) -> Option<Id> {
        if self.handles.is_empty() {
            self.open();
        }
        self.random.choice(&self.handles).map(|(id, _)| *id)
    }

    /// Near an edge of the file, of a chunk or of a span, or anywhere in the file.
    fn offset(&mut self, id: Id) -> u64 {
        let (size, random) = (self.tree.items[id].content.size, &mut self.random);
        let edge = match random.u32(..12) {
            0..3 => 0,
            3..6 => size,
            6 | 7 => random.u64(1..4) * CHUNK_BYTES,
            8 => random.u64(1..3) * SPAN_BYTES,
            _ => random.u64(..=size),
        };
        if random.bool() { edge } else { edge.saturating_add_signed(random.i64(-3000..3000)) }
    }

    fn len(&mut self) -> usize {
        match self.random.u32(..40) {
            0 => 0,
            1..4 => self.random.usize(INBOX_FILE_BYTES..2 * INBOX_FILE_BYTES),
            4..9 => self.random.usize(..600_000),
            9..25 => self.random.usize(1..6000),
            _ => self.random.usize(1..40),
        }
    }

    /// For a change that also commits all that came before it.
    fn commit(&mut self, id: Id, change: impl FnOnce(&mut Sparse)) {
        self.unflushed.remove(&id);
        change(&mut self.tree.items[id].content);
        self.tree.items[id].mtime = None;
        self.view().check_attributes(id);
    }

    pub fn open(&mut self) {
        let Some(id) = self.pick(Some(Kind::File)) else { return };
        let (handle, node) = self.filer().open(self.ino(id), self.tree.items[id].generation).unwrap();
        assert_eq!(node.size(), self.tree.items[id].content.size);
        self.keep(id, handle);
    }

    pub fn close(&mut self) {
        let Some(at) = self.random.choice(0..self.handles.len()) else { return };
        let (id, handle) = self.handles.swap_remove(at);
        handle.flush().unwrap();
        self.unflushed.remove(&id);
    }

    pub fn flush(&mut self) {
        let Some(id) = self.pick_open() else { return };
        self.handle(id).flush().unwrap();
        self.unflushed.remove(&id);
    }

    fn write_at(&mut self, id: Id, position: Position, len: usize) {
        let bytes = self.bytes(len);
        self.handle(id).write(position, &bytes, false).unwrap();
        let item = &mut self.tree.items[id];
        self.unflushed.entry(id).or_default().push(item.content.clone());
        item.content.write(if let Position::At(offset) = position { offset } else { item.content.size }, &bytes);
        item.mtime = item.mtime.filter(|_| len == 0);
    }

    pub fn write(&mut self) {
        let Some(id) = self.pick_open() else { return };
        for _ in 0..self.random.u32(1..4) {
            let (offset, len) = (self.offset(id), self.len());
            let position = if self.random.u32(..4) == 0 { Position::End } else { Position::At(offset) };
            self.write_at(id, position, len);
        }
        self.view().check_attributes(id);
    }

    /// Many small pieces in one chunk.
    pub fn fragment(&mut self) {
        let Some(id) = self.pick_open() else { return };
        let start = self.offset(id);
        for _ in 0..self.random.u32(30..100) {
            let offset = start + self.random.u64(..20_000);
            self.write_at(id, Position::At(offset), 7);
        }
    }

    /// More spans than one commit of a truncation deletes.
    pub fn scatter(&mut self) {
        let Some(id) = self.pick_open() else { return };
        (0..270).for_each(|span| self.write_at(id, Position::At(span * SPAN_BYTES + 1), 5));
    }

    /// Half of the time, it is cut short after its first commit.
    pub fn truncate(&mut self) {
        let id = if self.random.bool() { self.pick_open() } else { self.pick(Some(Kind::File)) };
        let Some(id) = id else { return };
        let (size, ino) = (self.offset(id), self.ino(id));
        let changes = Changes { size: Some(size), ..Changes::default() };
        if self.random.bool() {
            self.filer().change(ino, &changes).unwrap();
        } else {
            self.filer().after_writes(ino, false, |txn| txn.change(ino, &changes)).unwrap();
        }
        self.commit(id, |content| content.resize(size));
    }

    pub fn allocate(&mut self) {
        let Some(id) = self.pick_open() else { return };
        let (offset, len) = (self.offset(id), 1 + self.len() as u64 * self.random.u64(1..6));
        let (zero, extend) = self.random.choice([(true, false), (true, false), (true, true), (false, true)]).unwrap();
        self.handle(id).allocate(offset, len, zero, extend).unwrap();
        self.commit(id, |content| {
            content.punch(offset, if zero { offset + len } else { offset });
            content.size = content.size.max(if extend { offset + len } else { 0 });
        });
    }

    pub fn read(&mut self) {
        let Some(id) = self.pick_open() else { return };
        let (offset, len) = (self.offset(id), self.len() as u64 * 3);
        let found = self.handle(id).read(offset, len).unwrap().concat();
        assert!(found == self.tree.items[id].content.read(offset, len), "{len} bytes at {offset} of item {id}");
        self.unflushed.remove(&id);
    }
}
