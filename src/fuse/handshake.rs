//! What the mount agrees on with the kernel, and what each capability obliges it to do.

use std::io::{Error, Result};

use fuser::{InitFlags, KernelConfig};

const MAX_WRITE_BYTES: u32 = 1 << 20;
const MAX_BACKGROUND_REQUESTS: u16 = 64;

const WANTED: [InitFlags; 12] = [
    // The kernel keeps no locks on files, so `flush` and `release` must end them.
    InitFlags::FUSE_POSIX_LOCKS,
    InitFlags::FUSE_FLOCK_LOCKS,
    // `open` truncates.
    InitFlags::FUSE_ATOMIC_O_TRUNC,
    // The filer applies the umask or a default ACL, and keeps mode and ACL in step.
    InitFlags::FUSE_DONT_MASK,
    InitFlags::FUSE_POSIX_ACL,
    // Each name that is listed with attributes counts as a lookup.
    InitFlags::FUSE_DO_READDIRPLUS,
    InitFlags::FUSE_READDIRPLUS_AUTO,
    InitFlags::FUSE_PARALLEL_DIROPS,
    // The target of a link never changes.
    InitFlags::FUSE_CACHE_SYMLINKS,
    // Writing, truncating and `chown` take file capabilities away, and setuid and setgid if the request says so.
    InitFlags::FUSE_HANDLE_KILLPRIV_V2,
    InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP,
    InitFlags::FUSE_HAS_SYNCFS,
];

/// Returns those of the wanted capabilities that the kernel has.
pub fn agree(config: &mut KernelConfig) -> Result<InitFlags> {
    let agreed = InitFlags::from_iter(WANTED) & config.capabilities();
    config.add_capabilities(agreed).map_err(|refused| Error::other(format!("fuser refused {refused:?}")))?;
    // With it the parts of one large `O_DIRECT` append arrive side by side, and would reach the end in any order.
    config.remove_capabilities(InitFlags::FUSE_ASYNC_DIO);
    config.set_max_write(MAX_WRITE_BYTES).map_err(|_| Error::other("fuser refused the size of writes"))?;
    config
        .set_max_background(MAX_BACKGROUND_REQUESTS)
        .map_err(|_| Error::other("fuser refused the number of requests"))?;
    Ok(agreed)
}
