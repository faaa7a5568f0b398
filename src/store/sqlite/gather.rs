//! Gathers the writes of one commit to the WAL. SQLite writes each frame's header and page apart, and those system calls
//! would be the larger part of a small commit.
//!
//! This is SQLite's own file layer with two methods of WAL files wrapped. Bytes are held back only inside [`during`], and
//! are written along with the header of the frame that ends the commit, so before anything is published, and any error
//! reaches SQLite in time. What a failed commit leaves is dropped.

use std::cell::RefCell;
use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;

use rusqlite::ffi::{self, SQLITE_OK, sqlite3_file, sqlite3_filename, sqlite3_io_methods, sqlite3_vfs};

const NAME: &CStr = c"vastfs";
const FRAME_HEADER_BYTES: usize = 24;
/// SQLite's file layer takes less than 128 KiB in one call.
const MAX_BYTES: usize = 112 << 10;

type Open = unsafe extern "C" fn(*mut sqlite3_vfs, sqlite3_filename, *mut sqlite3_file, c_int, *mut c_int) -> c_int;

static OPEN: OnceLock<Open> = OnceLock::new();
/// The methods of a WAL file: SQLite's own, and the wrapped ones.
static METHODS: OnceLock<[sqlite3_io_methods; 2]> = OnceLock::new();

#[derive(Default)]
struct Held {
    is_on: bool,
    offset: i64,
    bytes: Vec<u8>,
}

thread_local! {
    static HELD: RefCell<Held> = RefCell::default();
}

/// The name of the file layer to open connections with.
pub fn file_layer() -> &'static CStr {
    // SAFETY: SQLite always has a default layer, and keeps it for good. The copy is leaked, so it lasts as long.
    OPEN.get_or_init(|| unsafe {
        let plain = *ffi::sqlite3_vfs_find(std::ptr::null());
        let wrapped = sqlite3_vfs { zName: NAME.as_ptr(), xOpen: Some(open), ..plain };
        ffi::sqlite3_vfs_register(Box::leak(Box::new(wrapped)), 0);
        plain.xOpen.expect("a file layer opens files")
    });
    NAME
}

/// `commit` must do nothing but commit one connection's transaction.
pub fn during<T>(commit: impl FnOnce() -> rusqlite::Result<T>) -> rusqlite::Result<T> {
    HELD.with_borrow_mut(|held| held.is_on = true);
    let result = commit();
    HELD.with_borrow_mut(|held| {
        assert!(held.bytes.is_empty() || result.is_err(), "a commit ended without its last frame");
        held.is_on = false;
        held.bytes.clear();
    });
    result
}

unsafe extern "C" fn open(
    vfs: *mut sqlite3_vfs,
    name: sqlite3_filename,
    file: *mut sqlite3_file,
    flags: c_int,
    out_flags: *mut c_int,
) -> c_int {
    // SAFETY: the arguments are SQLite's, for this very function, and a file that has opened has its methods.
    unsafe {
        let code = OPEN.wait()(vfs, name, file, flags, out_flags);
        if code == SQLITE_OK && flags & ffi::SQLITE_OPEN_WAL != 0 {
            let plain = *(*file).pMethods;
            let wrapped = sqlite3_io_methods { xRead: Some(read), xWrite: Some(write), ..plain };
            (*file).pMethods = &METHODS.get_or_init(|| [plain, wrapped])[1];
        }
        code
    }
}

/// # Safety
/// `file` must be an open WAL file.
unsafe fn write_through(file: *mut sqlite3_file, bytes: &[u8], offset: i64) -> c_int {
    let write = METHODS.wait()[0].xWrite.expect("a file can be written");
    if bytes.is_empty() {
        return SQLITE_OK;
    }
    // SAFETY: the caller vouches for the file, and the bytes outlive the call.
    unsafe { write(file, bytes.as_ptr().cast(), bytes.len() as c_int, offset) }
}

impl Held {
    /// # Safety
    /// `file` must be the open WAL file that the bytes are for.
    unsafe fn flush(&mut self, file: *mut sqlite3_file) -> c_int {
        // SAFETY: the caller vouches for the file.
        let code = unsafe { write_through(file, &self.bytes, self.offset) };
        self.bytes.clear();
        code
    }
}

unsafe extern "C" fn read(file: *mut sqlite3_file, into: *mut c_void, len: c_int, offset: i64) -> c_int {
    // SAFETY: the arguments are SQLite's, and bytes are held only while this thread uses no other WAL.
    unsafe {
        match HELD.with_borrow_mut(|held| held.flush(file)) {
            SQLITE_OK => METHODS.wait()[0].xRead.expect("a file can be read")(file, into, len, offset),
            failure => failure,
        }
    }
}

unsafe extern "C" fn write(file: *mut sqlite3_file, from: *const c_void, len: c_int, offset: i64) -> c_int {
    // SAFETY: as for `read`; `from` points at `len` bytes.
    HELD.with_borrow_mut(|held| unsafe {
        let bytes = std::slice::from_raw_parts(from.cast::<u8>(), len as usize);
        if (offset != held.offset + held.bytes.len() as i64 || held.bytes.len() + bytes.len() > MAX_BYTES)
            && let failure @ 1.. = held.flush(file)
        {
            return failure;
        }
        let is_header = bytes.len() == FRAME_HEADER_BYTES;
        if held.bytes.is_empty() {
            if !(held.is_on && is_header) {
                return write_through(file, bytes, offset);
            }
            held.offset = offset;
        }
        held.bytes.extend_from_slice(bytes);
        // Only the header of a commit's last frame gives the size of the database.
        if is_header && bytes[4..8] != [0; 4] { held.flush(file) } else { SQLITE_OK }
    })
}
