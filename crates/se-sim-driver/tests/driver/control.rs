//! The remote control: counts, leaks, injected failures, and the verdict at exit.

use std::os::unix::process::ExitStatusExt;
use std::thread;

use se_sim_driver::{Failure, ObjectKind, VIOLATION_EXIT_STATUS, Vendor, isolated, rerun};

use crate::gpu::*;

#[test]
fn a_swallowed_violation_fails_the_process() {
    let swallow = |_: &_| _ = Gpu::open(Vendor::Cuda).sync(0);
    if let Some(child) = rerun(swallow) {
        assert_eq!(child.status.code(), Some(VIOLATION_EXIT_STATUS));
        assert!(
            String::from_utf8_lossy(&child.stderr).contains("NullStream in cuStreamSynchronize")
        );
    }
}

#[test]
fn a_crash_outside_a_kernel_still_kills_the_process() {
    let crash = |_: &_| {
        let gpu = Gpu::open(Vendor::Cuda);
        ok(gpu.launch(gpu.stream, gpu.kernel("() {}"), ONE_THREAD, &[]));
        ok(gpu.sync(gpu.stream));
        let no_core = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the limit is a valid value.
        unsafe { libc::setrlimit(libc::RLIMIT_CORE, &no_core) };
        // The driver writes its answer into the guard pages after an allocation.
        c!(cuDriverGetVersion(gpu.alloc(256) + 256));
    };
    if let Some(child) = rerun(crash) {
        assert_eq!(child.status.signal(), Some(libc::SIGSEGV));
    }
}

#[test]
fn calls_are_counted_in_total_by_name_and_by_thread() {
    isolated(|sim| {
        let gpu = Gpu::open(Vendor::Cuda);
        let before = sim.calls();
        gpu.alloc(4);
        thread::spawn(move || (gpu.bind(0), gpu.alloc(4))).join().unwrap();
        assert_eq!([sim.calls(), sim.calls_on_this_thread()], [before + 3, before + 1]);
        assert_eq!([sim.calls_to("cuMemAlloc"), sim.calls_to("hipMalloc")], [2, 0]);
    });
}

#[test]
fn a_chosen_call_fails_once_and_a_failed_release_still_releases() {
    on_both(|sim, gpu| {
        let before = sim.live_objects();
        sim.fail(Failure::any().nth(2).on_this_thread());
        thread::spawn(move || (gpu.bind(0), gpu.bind(0))).join().unwrap();
        assert_eq!([(); 3].map(|()| gpu.sync(gpu.stream)), [0, 999, 0]);
        assert_eq!(
            sim.stop_failing().unwrap(),
            gpu.pick("cuStreamSynchronize", "hipStreamSynchronize")
        );

        sim.fail(Failure::of(gpu.pick("cuMemFree", "hipFree")).with_code(2).repeatedly());
        assert_eq!([(); 2].map(|()| gpu.free(gpu.alloc(4))), [2, 2]);
        assert_eq!(sim.live_objects(), before);
    });
}

#[test]
fn what_a_context_reset_destroys_is_still_a_leak() {
    isolated(|sim| {
        let gpu = Gpu::open(Vendor::Cuda);
        gpu.alloc(12);
        ok(gpu.free(gpu.alloc(4)));
        (0..2).for_each(|device| ok(c!(cuDevicePrimaryCtxRelease_v2(device))));
        let leaks: Vec<_> = sim.live_objects().iter().map(|leak| (leak.kind, leak.bytes)).collect();
        assert_eq!(leaks, [(ObjectKind::DeviceMemory, 12), (ObjectKind::Stream, 0)]);
    });
}

#[test]
fn a_driver_can_be_old_or_have_no_device() {
    isolated(|sim| {
        assert_eq!(try_out::<i32>(|p| c!(cuDeviceGetCount(p))), Err(3));
        sim.set_version(Vendor::Cuda, 11_080);
        assert_eq!(out::<i32>(|p| c!(cuDriverGetVersion(p))), 11_080);
        sim.set_device_count(Vendor::Cuda, 0);
        assert_eq!([c!(cuInit(0)), c!(hipInit(0))], [100, 0]);
        sim.set_device_count(Vendor::Hip, 0);
        assert_eq!(try_out::<i32>(|p| c!(hipGetDeviceCount(p))), Err(100));
    });
}

#[test]
fn an_injected_fault_is_sticky_skips_queued_work_and_spares_the_other_device() {
    on_both(|sim, gpu| {
        let x = gpu.alloc(4);
        let hold = gpu.hold(gpu.stream, 60.0);
        ok(gpu.fill(gpu.stream, x, 1, 1));
        let event = gpu.record(gpu.stream);
        sim.inject_fault(gpu.vendor, 0);
        let statuses = [
            gpu.sync(gpu.stream),
            c!(gpu => cuEventQuery | hipEventQuery(event)),
            gpu.fill(gpu.stream, x, 2, 1),
        ];
        assert_eq!(statuses, [ILLEGAL_ADDRESS; 3]);
        gpu.bind(1);
        ok(gpu.sync(gpu.new_stream()));
        gpu.bind(0);
        release(hold);
        sim.clear_faults();
        assert_eq!(gpu.read(gpu.stream, x, 1), [!0]);
    });
}
