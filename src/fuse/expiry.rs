//! How long the kernel may keep names and attributes, and making it forget them before another writer acts.
//!
//! The kernel can drop all its names at once, but with a name it detaches whatever is mounted there. So once anything is
//! found mounted inside, the names are left to lapse instead, and are never again given for long.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use fuser::Notifier;
use parking_lot::Mutex;

use super::mountpoint;

/// With the filer's own cache, this stays under a second.
const SHARED_TTL: Duration = Duration::from_millis(700);
/// A writer may have to wait this long to join. It is less than a lease lasts.
const SOLE_TTL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Expiry {
    is_long: AtomicBool,
    /// When the last names that were given for long will have lapsed.
    lapsed_at: Mutex<Option<Instant>>,
}

impl Expiry {
    /// Names are given for long only by a mount whose kernel can drop them.
    pub fn begin(&self, kernel: &Notifier) {
        self.is_long.store(kernel.inc_epoch().is_ok(), SeqCst);
    }

    pub fn ttl(&self, has_other_writers: bool) -> Duration {
        if !has_other_writers && self.is_long.load(SeqCst) { SOLE_TTL } else { SHARED_TTL }
    }

    /// For a mount that now gives the short time. False until the kernel has none of the names that it got before.
    pub fn end_long(&self, kernel: &Notifier, device: Option<&[u8]>, drop_attributes: impl FnOnce()) -> bool {
        let mut lapsed_at = self.lapsed_at.lock();
        if self.is_long.load(SeqCst) {
            if device.is_some_and(mountpoint::has_mounts_inside) {
                log::info!("a filesystem is mounted inside this one, so another writer must wait for up to 10 seconds");
                self.is_long.store(false, SeqCst);
                *lapsed_at = Some(Instant::now() + SOLE_TTL);
            } else {
                // It fails only if the mount is gone.
                let _ = kernel.inc_epoch();
            }
            drop_attributes();
        }
        lapsed_at.is_none_or(|at| at <= Instant::now())
    }
}
