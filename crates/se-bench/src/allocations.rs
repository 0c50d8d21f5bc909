//! Counts heap allocations on request.
//!
//! The rest of the time an allocation pays only for reading a flag that nothing writes, so peers that
//! allocate for each launch do not contend on a counter.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use anyhow::Result;

/// Aligned so that no written static shares the flag's cache line.
#[repr(align(128))]
struct Counting {
    on: AtomicBool,
    count: AtomicUsize,
}

#[global_allocator]
static ALLOCATOR: Counting = Counting { on: AtomicBool::new(false), count: AtomicUsize::new(0) };

impl Counting {
    #[inline]
    fn note(&self) {
        if self.on.load(Relaxed) {
            self.count.fetch_add(1, Relaxed);
        }
    }
}

// SAFETY: each call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.note();
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.note();
        // SAFETY: the caller's promise.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        self.note();
        // SAFETY: the caller's promise.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

/// The allocations that all threads make during `work`.
pub fn during(work: impl FnOnce() -> Result<()>) -> Result<usize> {
    ALLOCATOR.count.store(0, SeqCst);
    ALLOCATOR.on.store(true, SeqCst);
    let outcome = work();
    ALLOCATOR.on.store(false, SeqCst);
    outcome.map(|()| ALLOCATOR.count.load(SeqCst))
}

#[cfg(test)]
mod tests {
    #[test]
    fn allocations_on_other_threads_are_counted() {
        let allocate = || (0..1000).for_each(|n| drop(std::hint::black_box(Box::new(n))));
        let count = super::during(|| {
            std::thread::spawn(allocate).join().unwrap();
            Ok(())
        });
        assert!(count.unwrap() >= 1000);
    }
}
