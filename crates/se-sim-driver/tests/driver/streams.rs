//! Order, lateness, events and contexts.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use se_sim_driver::{Rule, Vendor, isolated};

use crate::gpu::*;

#[test]
fn a_missing_wait_gives_stale_data_and_a_wait_cures_it() {
    on_both(|sim, gpu| {
        let store = gpu.kernel("(unsigned* to, unsigned value) { *to = value; }");
        let stale_reads = |waits: bool| {
            let is_stale = |seed: &u64| {
                sim.set_seed(*seed);
                let (writer, reader, x) = (gpu.new_stream(), gpu.new_stream(), gpu.alloc(4));
                ok(gpu.launch(writer, store, ONE_THREAD, &[x, 7]));
                if waits {
                    gpu.wait(reader, gpu.record(writer));
                }
                gpu.read(reader, x, 1) != [7]
            };
            (0..64).filter(is_stale).count()
        };
        assert!(stale_reads(false) > 0);
        assert_eq!(stale_reads(true), 0);
    });
}

#[test]
fn unordered_transfers_that_conflict_are_a_violation() {
    on_both(|sim, gpu| {
        let ([a, b, c], x) = ([(); 3].map(|()| gpu.new_stream()), gpu.alloc(64));
        let hold = gpu.hold(a, 60.0);
        ok(gpu.fill(a, x, 1, 8));
        ok(gpu.fill(b, x + 32, 2, 8));
        gpu.wait(b, gpu.record(a));
        gpu.wait(c, gpu.record(b));
        ok(gpu.fill(c, x, 3, 4));
        assert_eq!(broken_rules(sim), [], "disjoint, or ordered through another stream");
        ok(gpu.fill(gpu.stream, x + 28, 4, 1));
        assert_eq!(broken_rules(sim), [Rule::Race]);
        release(hold);
    });
}

#[test]
fn work_finishes_with_nobody_waiting_even_after_its_stream_is_destroyed() {
    on_both(|_, gpu| {
        let (store, word) = (gpu.kernel("(unsigned* to) { atomicAdd(to, 1); }"), gpu.pinned(1));
        for _ in 0..100 {
            ok(gpu.launch(gpu.stream, store, ONE_THREAD, &[word.as_ptr() as usize]));
        }
        ok(c!(gpu => cuStreamDestroy_v2 | hipStreamDestroy(gpu.stream)));
        let deadline = Instant::now() + Duration::from_secs(60);
        while word[0].load(SeqCst) < 100 {
            assert!(Instant::now() < deadline);
            thread::sleep(Duration::from_millis(1));
        }
    });
}

#[test]
fn a_held_stream_holds_only_itself_and_its_dependents() {
    on_both(|_, gpu| {
        let (held, dependent, x) = (gpu.new_stream(), gpu.new_stream(), gpu.alloc(4));
        let hold = gpu.hold(held, 60.0);
        let event = gpu.record(held);
        gpu.wait(dependent, event);
        ok(gpu.fill(gpu.stream, x, 5, 1));
        assert_eq!(gpu.read(gpu.stream, x, 1), [5]);
        assert_eq!(c!(gpu => cuEventQuery | hipEventQuery(event)), NOT_READY);
        assert_eq!(c!(gpu => cuStreamQuery | hipStreamQuery(dependent)), NOT_READY);
        release(hold);
        ok(gpu.sync(dependent));
        ok(c!(gpu => cuEventQuery | hipEventQuery(event)));
        assert_eq!(hold[1].load(SeqCst), 0);
    });
}

#[test]
fn a_hold_times_out_and_events_measure_it() {
    on_both(|_, gpu| {
        let start = gpu.record(gpu.stream);
        let hold = gpu.hold(gpu.stream, 0.02);
        let end = gpu.record(gpu.stream);
        ok(c!(gpu => cuEventSynchronize | hipEventSynchronize(end)));
        assert_eq!(hold[1].load(SeqCst), 1);
        let elapsed = |end: usize| {
            try_out::<f32>(
                |p| c!(gpu => cuEventElapsedTime_v2 | hipEventElapsedTime(p, start, end)),
            )
        };
        assert!(elapsed(end).unwrap() >= 20.0);

        let unrecorded = out(|p| c!(gpu => cuEventCreate | hipEventCreateWithFlags(p, 0)));
        assert_eq!(elapsed(unrecorded), Err(400));
        gpu.wait(gpu.stream, unrecorded);
        ok(gpu.sync(gpu.stream));
    });
}

#[test]
fn recording_a_pending_event_again_is_a_violation_on_hip_alone() {
    on_both(|sim, gpu| {
        let hold = gpu.hold(gpu.stream, 60.0);
        let event = gpu.record(gpu.stream);
        ok(c!(gpu => cuEventRecord | hipEventRecord(event, gpu.stream)));
        assert_eq!(broken_rules(sim), gpu.pick(vec![], vec![Rule::Trap]));
        release(hold);
    });
}

#[test]
fn on_hip_a_thread_that_waits_for_an_event_blocks_polls_of_it() {
    isolated(|_| {
        let gpu = Gpu::open(Vendor::Hip);
        let hold = gpu.hold(gpu.stream, 0.5);
        let event = gpu.record(gpu.stream);
        let waiter = thread::spawn(move || ok(c!(hipEventSynchronize(event))));
        // The last poll starts while the stream is held, and still sees the event complete.
        let poll = || (hold[1].load(SeqCst) == 0, c!(hipEventQuery(event)));
        let last = std::iter::repeat_with(poll).find(|&(_, status)| status != NOT_READY);
        assert_eq!(last, Some((true, 0)));
        waiter.join().unwrap();
    });
}

#[test]
fn the_wrong_context_is_refused_and_is_a_violation() {
    on_both(|sim, gpu| {
        let (x, event) = (gpu.alloc(4), gpu.record(gpu.stream));
        let module = gpu.load(&gpu.compile("extern \"C\" __global__ void k() {}")).unwrap();
        let function = gpu.function(module, "k").unwrap();
        gpu.bind(1);
        let other = gpu.new_stream();
        let statuses = [
            gpu.fill(gpu.stream, x, 0, 1),
            gpu.fill(other, x, 0, 1),
            gpu.launch(other, function, ONE_THREAD, &[]),
            gpu.function(module, "k").unwrap_err(),
            c!(gpu => cuEventRecord | hipEventRecord(event, other)),
            gpu.free(x),
        ];
        assert!(!statuses.contains(&0), "{statuses:?}");
        assert_eq!(broken_rules(sim), [Rule::WrongContext; 6]);
    });
}

#[test]
fn a_new_thread_has_no_cuda_context() {
    isolated(|sim| {
        let gpu = Gpu::open(Vendor::Cuda);
        assert_eq!(thread::spawn(move || gpu.sync(gpu.stream)).join().unwrap(), 201);
        assert_eq!(broken_rules(sim), [Rule::WrongContext]);
    });
}

#[test]
fn null_blocking_and_destroyed_streams_are_violations() {
    on_both(|sim, gpu| {
        assert_ne!(gpu.fill(0, gpu.alloc(4), 0, 1), 0);
        out::<usize>(
            |p| c!(gpu => cuStreamCreateWithPriority | hipStreamCreateWithPriority(p, 0, 0)),
        );
        ok(c!(gpu => cuStreamDestroy_v2 | hipStreamDestroy(gpu.stream)));
        assert_ne!(gpu.sync(gpu.stream), 0);
        assert_eq!(broken_rules(sim), [Rule::NullStream, Rule::NullStream, Rule::BadHandle]);
    });
}

#[test]
fn a_hundred_thousand_launches_keep_their_order() {
    isolated(|_| {
        let gpu = Gpu::open(Vendor::Cuda);
        let (step, x) =
            (gpu.kernel("(unsigned* x, unsigned n) { *x = *x * 31 + n; }"), gpu.alloc(4));
        ok(gpu.fill(gpu.stream, x, 0, 1));
        for n in 0..100_000 {
            ok(gpu.launch(gpu.stream, step, ONE_THREAD, &[x, n]));
        }
        let expected = (0..100_000).fold(0_u32, |x, n| x.wrapping_mul(31).wrapping_add(n));
        assert_eq!(gpu.read(gpu.stream, x, 1), [expected]);
    });
}
