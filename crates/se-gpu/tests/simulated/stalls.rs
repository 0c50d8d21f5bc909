//! A stream whose driver calls are slow or blocked must not hold up the others.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::mpsc::sync_channel;

use se_conformance::support::{Hold, PATIENCE};
use se_core::{Stream, TypedKernel};
use se_gpu::routine;
use se_sim_driver::isolated;

use crate::{VENDORS, open};

/// Enqueues `count` commands that each spend their time in `driver_call`.
fn enqueue_calls(stream: &Stream, count: u32, driver_call: impl Fn() + Send + Sync + 'static) {
    let kernel = routine::load(stream.executor(), "slow", 0, move |_| {
        driver_call();
        Ok(())
    });
    let kernel: TypedKernel<()> = kernel.unwrap().typed().unwrap();
    // SAFETY: it touches no memory.
    (0..count).for_each(|_| unsafe { stream.launch(&kernel, 1, ()) }.unwrap());
}

#[test]
fn a_wait_for_a_held_command_does_not_last_until_the_held_queue_is_empty() {
    const LATER: u32 = 400;
    isolated(|_| {
        for (_, platform) in VENDORS {
            let executor = open(platform, 0).unwrap();
            let (writer, reader) = (executor.stream().unwrap(), executor.stream().unwrap());
            let (mut x, mut y) = (writer.zeros::<u8>(1).unwrap(), reader.zeros(1).unwrap());
            let hold = Hold::on(&writer).unwrap();
            writer.fill(&mut x, 7).unwrap();
            reader.copy(&x, &mut y).unwrap();
            let later = Arc::new((AtomicU32::new(0), AtomicBool::new(true)));
            let shared = later.clone();
            enqueue_calls(&writer, LATER, move || {
                let (issued, is_slow) = &*shared;
                issued.fetch_add(1, SeqCst);
                std::thread::sleep(PATIENCE / LATER * u32::from(is_slow.load(SeqCst)));
            });
            hold.release();
            assert_eq!(reader.download(&y).unwrap(), [7]);
            assert!(later.0.load(SeqCst) < LATER);
            later.1.store(false, SeqCst);
            writer.synchronize().unwrap();
        }
    });
}

#[test]
fn a_blocked_driver_call_stops_neither_polls_nor_the_sleepers_of_other_streams() {
    isolated(|_| {
        for (_, platform) in VENDORS {
            let executor = open(platform, 0).unwrap();
            let (blocked, other) = (executor.stream().unwrap(), executor.stream().unwrap());
            // Each send waits to be received, or for the receiver to be dropped.
            let (hold, (inside, meeting)) = (Hold::on(&blocked).unwrap(), sync_channel(0));
            enqueue_calls(&blocked, 1, move || _ = (inside.send(()), inside.send(())));
            let end = blocked.record();
            // This has the monitor poll the stream.
            end.on_complete(drop);
            hold.release();
            meeting.recv().unwrap();
            let _buffer = other.zeros::<u8>(1).unwrap();
            other.record().wait_timeout(PATIENCE).unwrap();
            assert!(!end.is_complete().unwrap());
            drop(meeting);
            end.wait().unwrap();
        }
    });
}
