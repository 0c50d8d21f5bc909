//! Function pointers, on a stream and with none.

use se_conformance::support::*;
use se_core::backend::MemoryKind;
use se_core::host::{CallFrame, HostFunction, KernelStatus};
use se_core::{ErrorKind, InOut, KernelSpec, TypedKernel};

use crate::{open, pool};

/// Adds one more than the group's index to its element, and fails if it has none.
unsafe extern "C" fn mark(frame: *const CallFrame) -> KernelStatus {
    // SAFETY: the one argument is of `usize`s, and each group touches its own.
    unsafe {
        let (grid, id, out) = (*(*frame).groups, *(*frame).id, *(*frame).args);
        let index = (id.z * grid.y + id.y) * grid.x + id.x;
        if index >= out.bytes / size_of::<usize>() {
            return frame.cast();
        }
        *out.data.cast::<usize>().add(index) += index + 1;
    }
    std::ptr::null()
}

#[test]
fn an_owner_lives_until_the_last_handle_and_launch_are_gone() -> Outcome {
    let (stream, tokens) = (open(2)?.stream()?, Tokens::default());
    let spec = KernelSpec::host(HostFunction::with_owner("mark", mark, tokens.issue()));
    // SAFETY: the function is ours.
    let kernel: TypedKernel<(InOut<usize>,)> = unsafe { stream.executor().load_kernel(&spec)? };
    let (mut y, hold) = (stream.zeros(3)?, Hold::on(&stream)?);
    // SAFETY: the function checks its bounds.
    unsafe { stream.launch(&kernel, 3, (&mut y,))? };
    drop((spec, kernel));
    stream.executor().trim();
    assert_eq!(tokens.live(), 1);
    hold.release();
    assert_eq!((stream.download(&y)?, tokens.live()), (vec![1, 2, 3], 0));
    Ok(())
}

#[test]
fn a_call_on_this_thread_runs_each_group_once_and_names_one_that_fails() -> Outcome {
    let (function, mut y) = (HostFunction::new("mark", mark), [0usize; 24]);
    // SAFETY: the function checks its bounds.
    unsafe {
        function.call([2, 3, 4], &[(&mut y[..]).into()])?;
        assert!(y.into_iter().eq(1..=24));
        function.call_once(&[(&mut y[..]).into()])?;
        assert_eq!(y[..2], [2, 2]);
        let result = function.call([2, 3, 5], &[(&mut y[..]).into()]);
        assert_error(result, ErrorKind::WorkFailed, &["`mark`", "(0, 0, 4)"]);
    }
    Ok(())
}

#[test]
fn a_grid_on_a_given_pool_ends_with_its_event_and_lets_go_of_its_owner() -> Outcome {
    let (pool, tokens, mut y) = (pool(3), Tokens::default(), vec![0usize; 1001]);
    let launch = |y: &mut [usize]| {
        let function = HostFunction::with_owner("mark", mark, tokens.issue());
        // SAFETY: the function checks its bounds, and `y` outlives the wait, which runs nothing itself.
        unsafe { se_host::launch_on_pool(&pool, &function, [7, 11, 13], &[y.into()]) }?
            .wait_timeout(PATIENCE)
    };
    launch(&mut y)?;
    assert!(y.iter().copied().eq(1..=1001));
    assert_error(launch(&mut y[..1000]), ErrorKind::WorkFailed, &["`mark`", "(6, 10, 12)"]);
    eventually(|| tokens.live() == 0);
    Ok(())
}

#[test]
fn the_device_itself_refuses_an_empty_allocation() -> Outcome {
    assert_invalid(open(1)?.device().allocate(MemoryKind::Device, 0), &["0 bytes"]);
    Ok(())
}
