//! The producer lock.
//!
//! A lock that wakes its waiters must unlock with a read-modify-write, which is a sixth of the cost of
//! a launch. This one is held only briefly, and never across a wait or user code, so its waiters look
//! again by themselves and unlocking is a plain store.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use crossbeam_utils::Backoff;
use parking_lot::lock_api::{self, RawMutex};

pub(super) type Mutex<T> = lock_api::Mutex<Polled, T>;
pub(super) type MutexGuard<'a, T> = lock_api::MutexGuard<'a, Polled, T>;

/// How long to give the core up for when the holder has lost its own, or is slow in a driver.
const NAP: Duration = Duration::from_micros(50);

pub(super) struct Polled(AtomicBool);

impl Polled {
    #[cold]
    fn lock_contended(&self) {
        let backoff = Backoff::new();
        while self.is_locked() || self.try_lock().is_none() {
            if backoff.is_completed() { std::thread::sleep(NAP) } else { backoff.snooze() }
        }
    }
}

// SAFETY: one swap finds the flag clear for each time that it is cleared, and acquires that release.
unsafe impl RawMutex for Polled {
    const INIT: Self = Self(AtomicBool::new(false));
    type Guard = ();

    #[inline]
    fn lock(&self) {
        if self.try_lock().is_none() {
            self.lock_contended();
        }
    }

    #[inline]
    fn try_lock(&self) -> Option<()> {
        (!self.0.swap(true, Acquire)).then_some(())
    }

    fn is_locked(&self) -> bool {
        self.0.load(Relaxed)
    }

    #[inline]
    unsafe fn unlock(&self, (): ()) {
        self.0.store(false, Release);
    }
}
