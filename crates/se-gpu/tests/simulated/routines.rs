//! Host code that enqueues device work in the guise of a kernel.

use se_core::{Executor, InOut, TypedKernel, ensure};
use se_gpu::driver::Pattern;
use se_gpu::routine;
use se_sim_driver::isolated;

use crate::{VENDORS, assert_no_leak, open};

/// Sets two words in a call each, and fails between them if the value is zero.
pub fn set_pair(executor: &Executor) -> TypedKernel<(InOut<u32>, u32)> {
    let kernel = routine::load(executor, "set_pair", 2, |call| {
        let (start, value) = (call.address(0), call.scalar::<u32>(1));
        // SAFETY: the context is bound, and the tests pass two words.
        let set = |at| unsafe { call.context.fill(call.stream, at, Pattern::U32(value), 4) };
        set(start)?;
        ensure!(value != 0, InvalidArgument, "zero");
        set(start + 4)
    });
    kernel.unwrap().typed().unwrap()
}

#[test]
fn a_routine_is_tracked_like_a_launch_and_its_error_fails_the_stream() {
    isolated(|sim| {
        for (_, platform) in VENDORS {
            let executor = open(platform, 0).unwrap();
            let (stream, other) = (executor.stream().unwrap(), executor.stream().unwrap());
            let (set, mut pair) = (set_pair(&executor), stream.zeros::<u32>(2).unwrap());
            stream.callback(|| Ok(())).unwrap();
            // SAFETY: it writes two words.
            unsafe { stream.launch(&set, 1, (&mut pair, 7)) }.unwrap();
            assert_eq!(other.download(&pair).unwrap(), [7, 7]);

            // SAFETY: as above.
            unsafe { stream.launch(&set, 1, (&mut pair, 0)) }.unwrap();
            let error = other.download(&pair).unwrap_err().to_string();
            assert!(error.contains("kernel `set_pair`: zero"), "{error}");
            drop((set, pair, stream, other, executor));
            assert_no_leak(sim, "after routines");
        }
    });
}
