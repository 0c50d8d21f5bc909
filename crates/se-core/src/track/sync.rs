//! The primitives of the lock-free modules, which `--cfg se_loom` swaps for loom's models.

#[cfg(not(se_loom))]
pub use {parking_lot::Mutex, std::sync::atomic};

#[cfg(se_loom)]
pub use loom::sync::atomic;

/// Loom's mutex behind `parking_lot`'s interface.
#[cfg(se_loom)]
#[derive(Debug, Default)]
pub struct Mutex<T>(loom::sync::Mutex<T>);

#[cfg(se_loom)]
#[allow(missing_docs)]
impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }
}

/// `fetch_max` or `fetch_min`, as `pick` says. ThreadSanitizer does not see those two, and so reports
/// races between the threads that they order.
pub fn fold(cell: &atomic::AtomicU64, value: u64, pick: impl Fn(u64, u64) -> u64) {
    use atomic::Ordering::{AcqRel, Relaxed};
    let _ = cell.fetch_update(AcqRel, Relaxed, |old| Some(pick(old, value)));
}
