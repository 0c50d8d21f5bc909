//! Driver calls and heap allocations on the warm paths.

use se_conformance::support::CountingAllocator;
use se_core::LaunchDims;
use se_gpu::driver::StreamHandle;
use se_sim_driver::isolated;

use crate::{Add, VENDORS, load, open};

#[global_allocator]
pub static ALLOCATOR: CountingAllocator = CountingAllocator;

#[test]
fn a_warm_launch_makes_two_driver_calls_and_no_allocation() {
    const LAUNCHES: u64 = 20_000;
    isolated(|sim| {
        for (_, platform) in VENDORS {
            let executor = open(platform, 0).unwrap();
            let (stream, add) = (executor.stream().unwrap(), load(&executor, "add").unwrap());
            let add: Add = add;
            let (x, mut sum) = (stream.upload(&[21]).unwrap(), stream.zeros(1).unwrap());
            let mut launch_many = || {
                for _ in 0..LAUNCHES {
                    // SAFETY: one thread touches one element of each.
                    unsafe { stream.launch(&add, LaunchDims::new(1), (&x, &x, &mut sum)) }.unwrap();
                }
                stream.synchronize().unwrap();
            };
            launch_many();
            let before = (sim.calls(), ALLOCATOR.allocations());
            launch_many();
            let (allocations, calls) = (ALLOCATOR.allocations() - before.1, sim.calls() - before.0);
            let per_launch = calls as f64 / LAUNCHES as f64;
            println!("{}: {per_launch} driver calls per launch", platform.name());
            assert!(per_launch <= 2.05, "{per_launch} calls per launch");
            assert_eq!(allocations, 0);
            assert_eq!(stream.download(&sum).unwrap(), [42]);
            drop((x, sum, add, stream, executor));
            crate::assert_no_leak(sim, "after launching");
        }
    });
}

#[test]
fn a_wait_for_short_work_records_no_event() {
    isolated(|sim| {
        for ((_, platform), driver) in VENDORS.into_iter().zip([se_cuda::driver, se_rocm::driver]) {
            let (executor, context) =
                (open(platform, 0).unwrap(), driver().unwrap().open(0).unwrap());
            let (stream, mut x) = (executor.stream().unwrap(), executor.zeros::<u8>(1).unwrap());
            let before = sim.calls_on_this_thread();
            stream.fill(&mut x, 7).unwrap();
            // The simulator's work is never short, so this stands in for a quick device.
            // SAFETY: the fill has bound the context, and the stream is alive.
            unsafe { context.synchronize_stream(StreamHandle(stream.native().stream)) }.unwrap();
            stream.synchronize().unwrap();
            assert_eq!(sim.calls_on_this_thread() - before, 2 + 1 + 2);
            assert_eq!(stream.download(&x).unwrap(), [7]);
        }
    });
}

#[test]
fn a_warm_allocation_makes_no_driver_call_even_while_its_memory_is_in_use() {
    isolated(|sim| {
        for (_, platform) in VENDORS {
            let stream = open(platform, 0).unwrap().stream().unwrap();
            drop(stream.zeros::<u8>(1 << 20).unwrap());
            let before = sim.calls_on_this_thread();
            for _ in 0..100 {
                // SAFETY: nothing reads it.
                drop(unsafe { stream.uninit::<u8>(1 << 20) }.unwrap());
            }
            assert_eq!(sim.calls_on_this_thread(), before);
        }
    });
}

#[test]
fn an_input_that_is_still_being_written_is_waited_for_once() {
    isolated(|sim| {
        for ((_, platform), wait) in
            VENDORS.into_iter().zip(["cuStreamWaitEvent", "hipStreamWaitEvent"])
        {
            let executor = open(platform, 0).unwrap();
            let (writer, reader) = (executor.stream().unwrap(), executor.stream().unwrap());
            let (x, mut y) = (writer.upload(&[7u8]).unwrap(), reader.zeros(1).unwrap());
            (0..100).for_each(|_| reader.copy(&x, &mut y).unwrap());
            assert_eq!(sim.calls_to(wait), 1);
            assert_eq!(reader.download(&y).unwrap(), [7]);
        }
    });
}

#[test]
fn listing_and_describing_devices_opens_none() {
    isolated(|sim| {
        for (_, platform) in VENDORS {
            assert_eq!(platform.device_count().unwrap(), 2);
            assert!(platform.describe(1).unwrap().cores > 1);
        }
        assert_eq!(sim.calls_to("cuDevicePrimaryCtxRetain") + sim.calls_to("hipSetDevice"), 0);
    });
}
