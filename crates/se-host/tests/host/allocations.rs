//! Heap allocations on the warm paths.

use se_conformance::support::{CountingAllocator, Outcome};
use se_core::{Binding, Chunks, HostKernel, In};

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

#[test]
fn a_warm_submission_makes_no_heap_allocation_whatever_it_binds() -> Outcome {
    let (executor, _blocker) = open_blocked()?;
    let (stream, recorder) = (executor.stream()?, executor.recorder());
    type Add = HostKernel<(u32, In<u32>, Chunks<u32>, Chunks<u8>)>;
    let add = Add::new(&executor, "add", |_, (a, x, mut y, mut more)| {
        y[0] += a * x[0];
        more[0] -= 1;
    })?;
    let (a, mut y) = (recorder.scalar("a")?, recorder.slot::<u32>("y", 1)?);
    let xs = (0..100).map(|number| recorder.slot::<u32>(&format!("x{number}"), 1));
    let (mut copy, mut more) = (recorder.zeros(1)?, recorder.zeros(1)?);
    for x in xs {
        recorder.copy(&x?, &mut copy)?;
    }
    recorder.fill(&mut more, 2)?;
    recorder.repeat_while(&mut more, |more| {
        recorder.run(&add, 1, (&a, &copy, y.chunks_mut(1), more.chunks_mut(1)))
    })?;
    let mut commands = recorder.finish()?;
    commands.bind("x0", stream.zeros::<u32>(1)?)?;

    let (x, mut ys) = (stream.upload(&[1u32])?, [stream.zeros::<u32>(1)?, stream.zeros(1)?]);
    let mut count_allocations = || {
        let before = ALLOCATOR.allocations();
        for round in 0..5_000 {
            let mut bindings: [_; 101] = std::array::from_fn(|slot| Binding::read(slot + 1, &x));
            bindings[0] = Binding::write("y", &mut ys[round % 2]);
            bindings[1] = Binding::scalar("a", 1 + round as u32 % 2);
            stream.submit(&commands, bindings)?;
        }
        stream.synchronize().map(|()| ALLOCATOR.allocations() - before)
    };
    assert!(count_allocations()? > 0, "a cold queue grows");
    // Its peak depends on where in a segment of the queue a run starts.
    (0..2).try_for_each(|_| count_allocations().map(drop))?;
    assert_eq!(count_allocations()?, 0);
    assert_eq!([stream.download(&ys[0])?, stream.download(&ys[1])?], [[20_000], [40_000]]);
    Ok(())
}

#[cfg(all(feature = "dnn", feature = "rng"))]
#[test]
fn small_warm_library_calls_make_no_heap_allocation() -> Outcome {
    let (executor, _blocker) = open_blocked()?;
    let stream = executor.stream()?;
    let (mut x, mut y) = (stream.zeros::<f32>(16)?, stream.zeros::<f32>(16)?);
    let mut count_allocations = || {
        let before = ALLOCATOR.allocations();
        for _ in 0..2_000 {
            stream.random_uniform(se_core::rng::Philox::new(1), &mut x)?;
            stream.gemm(&se_core::blas::Gemm::new(4, 4, 4), &x, &x, &mut y)?;
            stream.softmax([4, 4], &y, &mut x)?;
        }
        stream.synchronize().map(|()| ALLOCATOR.allocations() - before)
    };
    assert!(count_allocations()? > 0, "a cold queue grows");
    (0..2).try_for_each(|_| count_allocations().map(drop))?;
    assert_eq!(count_allocations()?, 0);
    Ok(())
}
