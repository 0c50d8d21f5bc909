//! What a waiting thread runs. Most tests block the only compute thread, so that nothing else can.

use std::pin::pin;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::task::{Context, Waker};
use std::thread::{ThreadId, current};

use se_conformance::support::*;
use se_core::{Chunks, Executor, ExecutorOptions, HostKernel, Stream};

use crate::{open_blocked, open_with, pool};

struct Starved {
    executor: Executor,
    /// Reports its argument and its thread.
    note: HostKernel<(u32,)>,
    notes: Receiver<(u32, ThreadId)>,
    /// Dropping it frees the compute thread.
    blocker: Sender<()>,
}

fn starved() -> Outcome<Starved> {
    let ((executor, blocker), (report, notes)) = (open_blocked()?, channel());
    let note = HostKernel::<(u32,)>::fallible(&executor, "note", move |_, (label,)| {
        Ok(report.send((label, current().id()))?)
    })?;
    Ok(Starved { executor, note, notes, blocker })
}

impl Starved {
    fn stream_with_note(&self, label: u32) -> Outcome<Stream> {
        let stream = self.executor.stream()?;
        stream.run(&self.note, 1, (label,))?;
        Ok(stream)
    }
}

#[test]
fn a_waiter_runs_what_its_wait_depends_on_and_nothing_else() -> Outcome {
    let host = starved()?;
    let (first, _unrelated) = (host.stream_with_note(1)?, host.stream_with_note(90)?);
    let second = host.executor.stream()?;
    second.wait_for_stream(&first)?;
    first.run(&host.note, 1, (91,))?;
    second.run(&host.note, 1, (2,))?;
    let event = second.record();
    second.run(&host.note, 1, (92,))?;
    event.wait()?;
    assert_eq!(Vec::from_iter(host.notes.try_iter()), [1, 2].map(|label| (label, current().id())));
    Ok(())
}

#[test]
fn a_producer_makes_room_in_a_full_queue() -> Outcome {
    let host = starved()?;
    let stream = host.executor.stream()?;
    (0..10_000).try_for_each(|label| stream.run(&host.note, 1, (label,)))?;
    assert_eq!(host.notes.try_recv()?, (0, current().id()));
    Ok(())
}

#[test]
fn a_waiter_never_runs_a_callback() -> Outcome {
    let host = starved()?;
    let (stream, (report, thread)) = (host.stream_with_note(1)?, channel());
    stream
        .callback(move || Ok(report.send((current().id(), rayon_core::current_thread_index()))?))?;
    stream.synchronize()?;
    let (id, compute_index) = thread.try_recv()?;
    assert!(id != current().id() && compute_index.is_none());
    Ok(())
}

#[test]
fn polls_timed_waits_and_futures_run_nothing() -> Outcome {
    let host = starved()?;
    let stream = host.stream_with_note(1)?;
    let event = stream.record();
    assert!(!event.is_complete()? && stream.status().is_ok());
    assert_pending(&event);
    assert!(pin!(event.into_future()).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    assert!(host.notes.try_recv().is_err());
    drop(host.blocker);
    assert_ne!(host.notes.recv_timeout(PATIENCE)?.1, current().id());
    Ok(())
}

#[test]
fn a_waiter_in_another_floating_point_mode_runs_nothing() -> Outcome {
    const TOWARD_ZERO: i32 = if cfg!(target_arch = "x86_64") { 0xc00 } else { 0xc0_0000 };
    unsafe extern "C" {
        fn fesetround(mode: i32) -> i32;
    }
    let host = starved()?;
    let stream = host.stream_with_note(1)?;
    let waiter = std::thread::spawn(move || {
        // SAFETY: this thread only waits and ends, as one of a C program that set the mode would.
        assert_eq!(unsafe { fesetround(TOWARD_ZERO) }, 0);
        stream.synchronize()
    });
    assert!(host.notes.recv_timeout(4 * GLANCE).is_err());
    drop(host.blocker);
    assert_ne!(host.notes.recv_timeout(PATIENCE)?.1, waiter.thread().id());
    Ok(waiter.join().expect("the mode can be set")?)
}

#[test]
fn waiting_from_inside_a_one_thread_pool_does_not_deadlock() -> Outcome {
    let (pool, (report, result)) = (pool(1), channel());
    let executor = open_with(ExecutorOptions::new().thread_pool(pool.clone()))?;
    let work = move || -> Outcome<Vec<u32>> {
        let (first, second) = (executor.stream()?, executor.stream()?);
        let add = HostKernel::<(Chunks<u32>,)>::new(&executor, "add", |_, (mut y,)| y[0] += 1)?;
        let mut y = first.zeros(4)?;
        for stream in [&first, &second].repeat(5) {
            stream.callback(|| {
                std::thread::sleep(GLANCE / 5);
                Ok(())
            })?;
            stream.run(&add, 4, (y.chunks_mut(1),))?;
        }
        Ok(first.download(&y)?)
    };
    pool.spawn(move || _ = report.send(work()));
    assert_eq!(result.recv_timeout(PATIENCE)??, [10; 4]);
    Ok(())
}
