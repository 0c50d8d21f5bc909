//! Streams: order, asynchrony, the bound on the queue, and sub-streams.

use std::collections::HashSet;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::channel;

use se_core::{Args, Priority, Stream};

use crate::rig::advanced;
use crate::runner::cases;
use crate::support::*;

/// Fills a held stream until its producer has to wait, and says how many commands that took.
pub(super) fn queue_depth(stream: &Stream) -> Outcome<usize> {
    const UNBOUNDED: usize = 1 << 20;
    let mut buffer = stream.zeros::<u32>(1)?;
    let (count, stop) = (AtomicUsize::new(0), AtomicBool::new(false));
    let hold = Hold::on(stream)?;
    let depth = std::thread::scope(|scope| {
        let producer = scope.spawn(|| {
            while !stop.load(SeqCst) && count.load(SeqCst) < UNBOUNDED {
                stream.fill(&mut buffer, count.fetch_add(1, SeqCst) as u32 + 1)?;
            }
            se_core::Result::<()>::Ok(())
        });
        let mut seen = 0;
        while seen == 0 || seen != count.load(SeqCst) {
            seen = count.load(SeqCst);
            std::thread::sleep(4 * GLANCE);
        }
        stop.store(true, SeqCst);
        hold.release();
        producer.join().expect("the producer does not panic").map(|()| seen)
    })?;
    assert_eq!(stream.download(&buffer)?, [count.into_inner() as u32]);
    anyhow::ensure!(depth < UNBOUNDED, "the producer never had to wait");
    Ok(depth)
}

cases!(
    fn work_of_every_kind_runs_in_order(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (mut x, mut y) = (stream.zeros(100)?, stream.zeros(100)?);
        let mut expected = 0;
        for round in 0..50 {
            stream.fill(&mut x, round)?;
            rig.blend(&stream, 1, &x, &mut y)?;
            stream.copy(&y, &mut x)?;
            stream.upload_into(&[round; 100], &mut y)?;
            rig.blend(&stream, 2, &x, &mut y)?;
            expected = advanced(round, advanced(expected, round + 1).wrapping_add(2));
        }
        assert_eq!(stream.download(&y)?, [expected; 100]);
    }

    fn work_starts_and_finishes_with_nobody_waiting(rig: &Rig) {
        let [first, second] = rig.streams()?;
        let (mut x, mut y) = (first.zeros(64)?, second.zeros(64)?);
        for _ in 0..3 {
            let (done, finished) = channel();
            rig.advance(&first, 1, &mut x)?;
            rig.blend(&second, 1, &x, &mut y)?;
            second.callback(move || Ok(done.send(())?))?;
            finished.recv_timeout(PATIENCE)?;
            // Long enough for the back end's threads to go to sleep.
            std::thread::sleep(GLANCE);
        }
    }

    fn enqueueing_returns_before_the_work_has_run(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let hold = Hold::on(&stream)?;
        let (mut x, mut y) = (stream.zeros(4)?, stream.upload(&[1; 4])?);
        stream.fill(&mut x, 2)?;
        rig.blend(&stream, 0, &x, &mut y)?;
        stream.copy(&y, &mut x)?;
        assert_pending(&stream.record());
        hold.release();
        assert_eq!(stream.download(&x)?, [33; 4]);
    }

    fn a_producer_waits_when_the_queue_is_full(rig: &Rig) {
        queue_depth(&rig.executor.stream()?)?;
    }

    fn many_threads_share_a_stream_and_each_keeps_its_order(rig: &Rig) {
        const EACH: u32 = 200;
        let stream = rig.executor.stream()?;
        let append = rig.kernel::<(u32, se_core::InOut<u32>)>("append")?;
        let log = stream.zeros::<u32>(1 + 4 * EACH as usize)?;
        on_threads(4, |thread| {
            for value in (0..EACH).map(|step| thread as u32 * EACH + step) {
                let mut args = Args::new();
                args.scalar(value).address(log.address());
                // SAFETY: the log has room, outlives the launches, and only this stream uses it.
                unsafe { stream.launch_dynamic(&append, 1, &args)? };
            }
            Ok(())
        })?;
        let log = stream.download(&log)?;
        assert_eq!(log[0], 4 * EACH);
        for thread in 0..4 {
            let own = log[1..].iter().copied().filter(|value| value / EACH == thread);
            assert!(own.eq(thread * EACH..(thread + 1) * EACH), "thread {thread}: {log:?}");
        }
    }

    fn a_wait_for_a_stream_covers_its_work_so_far_and_nothing_later(rig: &Rig) {
        let [first, second] = rig.streams()?;
        let earlier = Hold::on(&first)?;
        second.wait_for_stream(&first)?;
        let _later = Hold::on(&first)?;
        assert_waits_for(earlier, || second.synchronize())?;
    }

    fn a_stream_cannot_wait_for_itself(rig: &Rig) {
        let stream = rig.executor.stream()?;
        assert_invalid(stream.wait_for_stream(&stream.clone()), &["itself", &stream.name()]);
        stream.synchronize()?;
    }

    fn a_long_chain_of_waiting_streams_finishes(rig: &Rig) {
        let streams = rig.streams::<40>()?;
        let mut y = rig.executor.zeros(1)?;
        let hold = Hold::on(&streams[0])?;
        for (salt, stream) in (0..).zip(&streams) {
            rig.advance(stream, salt, &mut y)?;
        }
        hold.release();
        assert_eq!(streams[39].download(&y)?, [(0..40).fold(0, advanced)]);
    }

    fn dropping_a_stream_lets_its_work_finish(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (mut y, hold) = (stream.upload(&[1])?, Hold::on(&stream)?);
        let (done, finished) = channel();
        rig.advance(&stream, 2, &mut y)?;
        stream.callback(move || Ok(done.send(())?))?;
        drop(stream);
        hold.release();
        finished.recv_timeout(PATIENCE)?;
        assert_eq!(rig.executor.download(&y)?, [33]);
    }

    fn a_stream_has_an_executor_an_identity_and_a_name_that_can_change(rig: &Rig) {
        let [stream, other] = rig.streams()?;
        assert_eq!(stream.executor(), &rig.executor);
        assert!(stream.id() != other.id() && stream.name() != other.name());
        stream.clone().set_name("loader");
        assert_eq!(stream.name(), "loader");
    }

    fn priority_is_clamped_to_the_devices_range(rig: &Rig) {
        let (lowest, highest) =
            rig.executor.description().priorities.clone().unwrap_or(0..=0).into_inner();
        for (priority, level) in [
            (Priority::Lowest, lowest),
            (Priority::Default, 0),
            (Priority::Highest, highest),
            (Priority::Level(1), highest.min(1)),
            (Priority::Level(1000), highest),
            (Priority::Level(-1000), lowest),
        ] {
            let stream = rig.executor.stream_with_priority(priority)?;
            assert_eq!([stream.priority(), stream.sub_stream()?.priority()], [level; 2]);
            assert_eq!(stream.download(&stream.zeros::<u8>(2)?)?, [0, 0]);
        }
    }

    fn sub_streams_in_use_are_distinct_and_returned_ones_are_reused(rig: &Rig) {
        let parent = rig.executor.stream()?;
        let three = || -> Outcome<HashSet<_>> {
            let subs = [parent.sub_stream()?, parent.sub_stream()?, parent.sub_stream()?];
            Ok(subs.iter().map(Stream::id).collect())
        };
        let ids = three()?;
        assert!(ids.len() == 3 && !ids.contains(&parent.id()));
        assert_eq!(three()?, ids);
    }

    fn a_sub_stream_that_failed_before_or_after_its_return_is_not_reused(rig: &Rig) {
        let parent = rig.executor.stream()?;
        for returned_first in [false, true] {
            let sub = parent.sub_stream()?;
            let (id, hold, end) = (sub.id(), Hold::on(&sub)?, sub.record());
            let kept = (!returned_first).then_some(sub);
            hold.fail();
            assert_injected(end.wait());
            drop(kept);
            let next = parent.sub_stream()?;
            assert_ne!(next.id(), id);
            next.synchronize()?;
        }
        parent.synchronize()?;
    }
);
