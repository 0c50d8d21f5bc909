//! Host code that enqueues device work in the guise of a kernel.

use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

use se_core::{Binding, Executor, InOut, TypedKernel, ensure};
use se_gpu::driver::{Direction, Pattern};
use se_gpu::routine::{self, Overlap};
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

#[test]
fn exclusive_routines_take_turns_across_streams_and_graphs() {
    isolated(|sim| {
        for (_, platform) in VENDORS {
            let executor = open(platform, 0).unwrap();
            // It stands for a handle's own memory, of which the tracking knows nothing.
            let hidden = executor.zeros::<u32>(1).unwrap();
            let cell = hidden.address().start;
            let swap = routine::load_with(&executor, "swap", 2, Overlap::Exclusive, move |call| {
                let (gpu, value) = (call.context, Pattern::U32(call.scalar(1)));
                // SAFETY: the context is bound, and both are a word that outlives the work.
                unsafe {
                    gpu.copy(call.stream, Direction::DeviceToDevice, call.address(0), cell, 4)?;
                    gpu.fill(call.stream, cell, value, 4)
                }
            });
            let swap: TypedKernel<(InOut<u32>, u32)> = swap.unwrap().typed().unwrap();
            let streams = [(); 3].map(|()| executor.stream().unwrap());
            let mut olds = [(); 40].map(|()| executor.zeros::<u32>(1).unwrap());
            for (turn, old) in (0..).zip(&mut olds) {
                let stream = &streams[turn as usize % 3];
                if turn % 2 == 0 {
                    // SAFETY: it writes a word.
                    unsafe { stream.launch(&swap, 1, (old, turn + 1)) }.unwrap();
                    continue;
                }
                let recorder = executor.recorder();
                let mut slot = recorder.slot::<u32>("old", 1).unwrap();
                // SAFETY: as above.
                unsafe { recorder.launch(&swap, 1, (&mut slot, turn + 1)) }.unwrap();
                stream.submit(&recorder.finish().unwrap(), [Binding::write("old", old)]).unwrap();
            }
            let olds = olds.map(|old| executor.download(&old).unwrap()[0]);
            assert_eq!(olds[..], Vec::from_iter(0..40));
            drop((swap, streams, hidden, executor));
            assert_no_leak(sim, "after turns");
        }
    });
}

#[test]
fn a_callback_sees_work_that_it_follows_as_finished_while_a_producer_is_in_the_driver() {
    isolated(|_| {
        for (_, platform) in VENDORS {
            let executor = open(platform, 0).unwrap();
            let [first, second] = [(); 2].map(|()| executor.stream().unwrap());
            let ((enter, entered), (ask, asked)) = (channel(), channel());
            let asked = std::sync::Mutex::new(asked);
            let slow = routine::load(&executor, "slow", 0, move |_| {
                enter.send(()).unwrap();
                asked.lock().unwrap().recv().unwrap();
                thread::sleep(Duration::from_millis(100));
                Ok(())
            });
            let slow: TypedKernel<()> = slow.unwrap().typed().unwrap();
            let _filled = first.zeros::<u8>(1).unwrap();
            let event = first.record();
            second.wait_for(&event).unwrap();
            let wait = move || {
                entered.recv()?;
                ask.send(())?;
                Ok(event.wait()?)
            };
            second.callback(wait).unwrap();
            // SAFETY: it touches no memory.
            unsafe { first.launch(&slow, 1, ()) }.unwrap();
            second.synchronize().unwrap();
        }
    });
}
