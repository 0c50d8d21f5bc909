//! Heap allocations on the warm paths.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use se_conformance::support::Outcome;
use se_core::{Chunks, HostKernel, In};

use crate::open;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Waking an idle executor spawns a rayon job, which allocates. How often it goes idle is up to the
/// operating system, so the best of many rounds counts: a cost per launch would be in all of them.
#[test]
fn a_warm_launch_makes_no_heap_allocation() -> Outcome {
    let executor = open(2)?;
    let stream = executor.stream()?;
    let add =
        HostKernel::<(u32, In<u32>, Chunks<u32>)>::new(&executor, "add", |_, (a, x, mut y)| {
            y[0] += a * x[0];
        })?;
    let (x, mut y) = (stream.upload(&[1])?, stream.zeros(1)?);
    let mut fewest = u64::MAX;
    for _ in 0..20 {
        let before = ALLOCATIONS.get();
        (0..1000).try_for_each(|_| stream.run(&add, 1, (2, &x, y.chunks_mut(1))))?;
        stream.synchronize()?;
        fewest = fewest.min(ALLOCATIONS.get() - before);
    }
    assert_eq!((fewest, stream.download(&y)?), (0, vec![40_000]));
    Ok(())
}
