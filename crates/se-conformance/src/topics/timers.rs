//! Timers. Only bounds that hold at any speed are asserted.

use std::time::Instant;

use crate::runner::cases;
use crate::support::*;

/// Allows for a device clock that runs a little fast.
const CLOCK_ERROR: f64 = 1.05;

cases!(
    fn a_timer_measures_the_time_between_its_two_points(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (start, timer) = (Instant::now(), stream.timer()?);
        stream.callback(|| {
            std::thread::sleep(4 * GLANCE);
            Ok(())
        })?;
        let reading = timer.stop()?;
        assert!(reading.elapsed >= 3 * GLANCE && !reading.hold_timed_out, "{reading:?}");
        assert!(reading.elapsed <= start.elapsed().mul_f64(CLOCK_ERROR), "{reading:?}");
    }

    fn a_timer_leaves_out_the_work_before_it(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (hold, timer) = (Hold::on(&stream)?, stream.timer()?);
        std::thread::sleep(4 * GLANCE);
        let released = Instant::now();
        hold.release();
        let reading = timer.stop()?;
        assert!(reading.elapsed <= released.elapsed().mul_f64(CLOCK_ERROR), "{reading:?}");
    }

    fn a_delayed_timer_holds_the_stream_and_leaves_out_enqueueing(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (mut y, timer) = (stream.upload(&[1])?, stream.delayed_timer(PATIENCE)?);
        rig.advance(&stream, 2, &mut y)?;
        assert_pending(&stream.record());
        let stopped = Instant::now();
        let reading = timer.stop()?;
        assert!(reading.elapsed <= stopped.elapsed().mul_f64(CLOCK_ERROR), "{reading:?}");
        assert!(!reading.hold_timed_out);
        assert_eq!(stream.download(&y)?, [33]);
    }

    fn a_hold_ends_by_its_time_out_and_the_reading_says_so(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let timer = stream.delayed_timer(GLANCE)?;
        stream.synchronize()?;
        assert!(timer.stop()?.hold_timed_out);
    }

    fn dropping_a_delayed_timer_ends_its_hold(rig: &Rig) {
        let stream = rig.executor.stream()?;
        drop(stream.delayed_timer(2 * PATIENCE)?);
        stream.record().wait_timeout(PATIENCE)?;
    }

    fn order_inferred_from_a_buffer_never_covers_a_later_hold(rig: &Rig) {
        let [writer, reader] = rig.streams()?;
        let (mut x, mut y) = (writer.zeros(1)?, reader.zeros(1)?);
        rig.advance(&writer, 7, &mut x)?;
        let timer = writer.delayed_timer(PATIENCE)?;
        rig.blend(&reader, 0, &x, &mut y)?;
        reader.synchronize()?;
        assert!(!timer.stop()?.hold_timed_out);
        assert_eq!(reader.download(&y)?, [7]);
    }

    fn enqueueing_behind_work_that_another_thread_waits_for_does_not_wait(rig: &Rig) {
        let [writer, reader] = rig.streams()?;
        let (mut x, mut y) = (rig.executor.zeros::<u32>(1)?, rig.executor.zeros(1)?);
        let timer = writer.delayed_timer(PATIENCE)?;
        writer.fill(&mut x, 7)?;
        let written = writer.record();
        let waiter = std::thread::spawn(move || written.wait());
        std::thread::sleep(4 * GLANCE);
        reader.copy(&x, &mut y)?;
        assert!(!timer.stop()?.hold_timed_out);
        waiter.join().expect("waiting does not panic")?;
        assert_eq!(reader.download(&y)?, [7]);
    }

    fn a_timer_around_failed_work_gives_its_error(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let timer = stream.timer()?;
        Hold::on(&stream)?.fail();
        assert_injected(timer.stop());
        assert_injected(stream.timer());
    }
);
