//! Heap allocations on the warm paths.

use se_conformance::support::{CountingAllocator, Outcome};
use se_core::{Chunks, HostKernel, In};

use crate::open_blocked;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// With the compute thread blocked, this thread also runs the kernels, so both ends are counted. Nor can
/// the executor go idle, after which waking it would allocate a rayon job.
#[test]
fn a_warm_launch_makes_no_heap_allocation() -> Outcome {
    let (executor, _blocker) = open_blocked()?;
    let stream = executor.stream()?;
    let add =
        HostKernel::<(u32, In<u32>, Chunks<u32>)>::new(&executor, "add", |_, (a, x, mut y)| {
            y[0] += a * x[0];
        })?;
    let (x, mut y) = (stream.upload(&[1])?, stream.zeros(1)?);
    let mut count_allocations = || {
        let before = ALLOCATOR.allocations();
        (0..20_000).try_for_each(|_| stream.run(&add, 1, (2, &x, y.chunks_mut(1))))?;
        stream.synchronize().map(|()| ALLOCATOR.allocations() - before)
    };
    assert!(count_allocations()? > 0, "a cold queue grows");
    assert_eq!(count_allocations()?, 0);
    assert_eq!(stream.download(&y)?, [80_000]);
    Ok(())
}
