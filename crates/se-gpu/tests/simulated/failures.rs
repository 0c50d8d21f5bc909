//! A driver that fails a call, or is not fit to use.

use std::time::Duration;

use se_core::{ErrorKind, LaunchDims, Pitched, Platform, Result};
use se_gpu::library::{Library, Places};
use se_sim_driver::{Failure, Vendor, isolated};

use crate::graphs::{EVERYTHING, replay_everything};
use crate::{Add, VENDORS, assert_no_leak, load, open};

/// Reaches every kind of driver call, both directly and from behind a callback.
fn use_everything(platform: Platform) -> Result<Vec<u32>> {
    let (executor, peer) = (open(platform, 0)?, open(platform, 1)?);
    let (first, second) = (executor.stream()?, executor.stream()?);
    let add: Add = load(&executor, "add")?;
    add.occupancy(4, 0)?;
    executor.memory_info()?;
    executor.enable_peer_access(&peer)?;

    let pinned = executor.register_host(vec![1u32, 2, 3, 4])?;
    let (mut x, mut y, mut sum) = (first.zeros(4)?, first.zeros(4)?, second.zeros(4)?);
    let timer = first.delayed_timer(Duration::from_secs(10))?;
    first.copy_to_device(&pinned, &mut x)?;
    timer.stop()?;
    first.copy_from_peer(&peer, &peer.upload(&[10u32; 4])?, &mut y)?;
    for held in [false, true] {
        if held {
            first.callback(|| Ok(()))?;
        }
        // SAFETY: four threads touch four elements of each.
        unsafe { second.launch(&add, LaunchDims::new(1).block(4), (&x, &y, &mut sum))? };
        first.copy_2d(&sum, &mut x, Pitched { rows: 2, width: 1, src_pitch: 2, dst_pitch: 2 })?;
    }
    first.external((&x,), |_, _| Ok(()))?;
    pollster::block_on(first.record().into_future())?;
    second.download(&x)
}

fn fail_each_call_in_turn(run: impl Fn() -> Result<Vec<u32>>, expected: &[u32]) {
    isolated(|sim| {
        assert_eq!(run().unwrap(), expected);
        assert_no_leak(sim, "with no failure");
        // Polls vary in number from run to run, so go by name. Each gets its first few calls failed, and
        // each that is not a poll gets all of them.
        let before = sim.calls_by_name();
        run().unwrap();
        assert_no_leak(sim, "with no failure");
        let mut errors = 0;
        for (name, count) in sim.calls_by_name() {
            for nth in 1..=(count - before.get(&name).unwrap_or(&0)).min(100) {
                sim.fail(Failure::of(&name).nth(nth));
                let outcome = run();
                assert_no_leak(sim, &format!("after failing call {nth} of {name}"));
                let failed = sim.stop_failing().is_some();
                let retries = before.keys().any(|name| name.contains("SetParams"));
                match outcome {
                    Ok(values) => {
                        assert_eq!(values, expected, "call {nth} of {name}");
                        // Only a release, a poll that nobody needed or a call with a way round may go unseen.
                        let harmless = [
                            "Free",
                            "Destroy",
                            "Unload",
                            "Unregister",
                            "Release",
                            "Wait",
                            "Query",
                            "Set",
                            "GetErr",
                        ];
                        // An update that fails is made up for by building the graph anew.
                        let in_update = ["Capture", "Memcpy2D", "Memcpy3D", "MemsetD32"]
                            .iter()
                            .any(|part| name.contains(part))
                            && retries;
                        let needed = !in_update && !harmless.iter().any(|part| name.contains(part));
                        assert!(
                            !(failed && needed),
                            "the failure of call {nth} of {name} was swallowed"
                        );
                    }
                    Err(error) => {
                        assert!(failed, "{error}");
                        errors += 1;
                    }
                }
            }
        }
        assert!(errors > 50, "only {errors} failures came back");
    });
}

#[test]
fn each_cuda_call_can_fail_with_no_wrong_value_leak_or_hang() {
    fail_each_call_in_turn(|| use_everything(VENDORS[0].1), &[21, 2, 23, 4]);
}

#[test]
fn each_hip_call_can_fail_with_no_wrong_value_leak_or_hang() {
    fail_each_call_in_turn(|| use_everything(VENDORS[1].1), &[21, 2, 23, 4]);
}

#[test]
fn each_cuda_call_of_a_replay_can_fail_with_no_wrong_value_leak_or_hang() {
    fail_each_call_in_turn(|| replay_everything(&open(VENDORS[0].1, 0)?), &EVERYTHING);
}

#[test]
fn each_hip_call_of_a_replay_can_fail_with_no_wrong_value_leak_or_hang() {
    fail_each_call_in_turn(|| replay_everything(&open(VENDORS[1].1, 0)?), &EVERYTHING);
}

#[test]
fn a_driver_that_never_again_says_what_finished_fails_the_wait() {
    isolated(|sim| {
        for ((_, platform), query) in VENDORS.into_iter().zip(["cuEventQuery", "hipEventQuery"]) {
            let stream = open(platform, 0).unwrap().stream().unwrap();
            let buffer = stream.zeros::<u8>(64).unwrap();
            sim.fail(Failure::of(query).repeatedly());
            let error = pollster::block_on(stream.record().into_future()).unwrap_err();
            assert!(error.to_string().contains(query), "{error}");
            sim.stop_failing();
            assert!(buffer.executor().download(&buffer).is_err());
        }
    });
}

#[test]
fn an_old_driver_or_no_device_makes_only_that_platform_unavailable() {
    isolated(|sim| {
        sim.set_version(Vendor::Cuda, 12040);
        let error = VENDORS[0].1.executor(0).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(error.to_string().contains("12.4"), "{error}");
        assert_eq!(VENDORS[1].1.executor(0).unwrap().zeros::<u8>(3).unwrap().len(), 3);
    });
}

#[test]
fn memory_that_another_executor_took_is_reported_with_what_is_free() {
    isolated(|sim| {
        sim.set_memory(64 << 20);
        for (_, platform) in VENDORS {
            let (greedy, executor) = (open(platform, 0).unwrap(), open(platform, 0).unwrap());
            let _taken = greedy.zeros::<u8>(48 << 20).unwrap();
            let error = executor.zeros::<u8>(32 << 20).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::OutOfMemory);
            assert!(error.to_string().contains("33554432 bytes: 16777216 of"), "{error}");
            // Each needs the cached one before it really given back.
            for mib in [12, 14, 16] {
                executor.zeros::<u8>(mib << 20).unwrap();
            }
        }
    });
}

#[test]
fn no_error_is_left_in_hip_for_another_library_to_find() {
    se_gpu::symbols! {
        struct Hip {
            fn hipGetLastError();
            fn hipSetDevice(device: i32);
        }
    }
    isolated(|sim| {
        let (executor, peer) = (open(VENDORS[1].1, 0).unwrap(), open(VENDORS[1].1, 1).unwrap());
        let library = Library::find(&["libamdhip64.so.7"], &Places::ROCM).unwrap();
        // SAFETY: these are HIP's signatures, and both calls take any value.
        unsafe {
            let hip = Hip::load(|name| library.symbol(name)).unwrap();
            assert_eq!(hip.hipSetDevice(-1).code, hip.hipGetLastError().code);
            sim.fail(Failure::of("hipMalloc").with_code(2));
            executor.zeros::<u8>(1).unwrap();
            assert!(sim.stop_failing().is_some());
            assert_eq!(hip.hipGetLastError().code, 0);
            (0..2).for_each(|_| executor.enable_peer_access(&peer).unwrap());
            assert_eq!(hip.hipGetLastError().code, 0);
        }
    });
}
