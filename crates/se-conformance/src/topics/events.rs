//! Events.

use std::pin::pin;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use se_core::{ErrorKind, Event};

use crate::runner::cases;
use crate::support::*;

struct Notify(Sender<()>);

impl Wake for Notify {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

cases!(
    fn a_never_recorded_event_is_complete(rig: &Rig) {
        let (event, stream) = (Event::new(), rig.executor.stream()?);
        assert!(event.is_complete()? && stream.record().is_complete()?);
        event.wait()?;
        event.wait_timeout(Duration::ZERO)?;
        stream.wait_for(&event)?;
        stream.synchronize()?;
        pollster::block_on(event.into_future())?;
    }

    fn an_event_covers_the_work_before_its_record_and_nothing_later(rig: &Rig) {
        let [producer, consumer] = rig.streams()?;
        let (mut y, earlier) = (producer.zeros(8)?, Hold::on(&producer)?);
        rig.advance(&producer, 1, &mut y)?;
        let event = producer.record();
        let _later = Hold::on(&producer)?;
        consumer.wait_for(&event)?;
        assert_pending(&consumer.record());
        assert_waits_for(earlier, || event.wait())?;
        consumer.synchronize()?;
    }

    fn recording_again_changes_no_earlier_wait_or_clone(rig: &Rig) {
        let [first, second, waiter] = rig.streams()?;
        let (hold, mut event) = (Hold::on(&first)?, Event::new());
        event.record(&first);
        let clone = event.clone();
        waiter.wait_for(&event)?;
        event.record(&second);
        assert!(event.is_complete()?);
        assert_pending(&clone);
        let _never = Hold::on(&second)?;
        event.record(&second);
        assert_waits_for(hold, || waiter.synchronize())?;
        assert_pending(&event);
    }

    fn waiting_for_a_streams_own_event_does_nothing(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let hold = Hold::on(&stream)?;
        stream.wait_for(&stream.record())?;
        assert_waits_for(hold, || stream.synchronize())?;
    }

    fn polling_alone_sees_an_event_complete(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (mut y, hold) = (stream.zeros(8)?, Hold::on(&stream)?);
        rig.advance(&stream, 1, &mut y)?;
        let event = stream.record();
        assert!(!event.is_complete()?);
        hold.release();
        eventually(|| event.is_complete().expect("nothing fails"));
    }

    fn a_timed_wait_names_the_stream_and_can_be_repeated(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (hold, event) = (Hold::on(&stream)?, stream.record());
        assert_error(event.wait_timeout(Duration::ZERO), ErrorKind::TimedOut, &[&stream.name()]);
        assert_waits_for(hold, || event.wait_timeout(Duration::MAX))?;
        event.wait_timeout(Duration::ZERO)?;
    }

    fn an_event_can_be_awaited(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (mut y, hold) = (stream.zeros(8)?, Hold::on(&stream)?);
        rig.advance(&stream, 1, &mut y)?;
        let event = stream.record();
        assert_waits_for(hold, || pollster::block_on(async { (&event).await }))?;
    }

    fn a_future_wakes_the_waker_of_its_last_poll_and_lets_go_of_others(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (mut y, hold) = (stream.zeros(8)?, Hold::on(&stream)?);
        rig.advance(&stream, 1, &mut y)?;
        let mut future = pin!(stream.record().into_future());
        let [stale, current] = [(); 2].map(|()| {
            let (sender, woken) = channel();
            let waker = Waker::from(Arc::new(Notify(sender)));
            assert!(future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
            woken
        });
        assert!(stale.recv().is_err());
        hold.release();
        current.recv_timeout(PATIENCE)?;
        let last = future.poll(&mut Context::from_waker(Waker::noop()));
        assert!(matches!(last, Poll::Ready(Ok(()))));
    }

    fn an_event_outlives_its_stream_and_executor(rig: &Rig) {
        let stream = rig.sibling(0)?.executor.stream()?;
        let hold = Hold::on(&stream)?;
        drop(stream.zeros::<u8>(64)?);
        let event = stream.record();
        drop(stream);
        assert_waits_for(hold, || event.wait())?;
    }

    fn a_stream_can_wait_for_an_event_of_another_executor(rig: &Rig) {
        let (ours, theirs) = (rig.executor.stream()?, rig.sibling(0)?.executor.stream()?);
        let hold = Hold::on(&theirs)?;
        drop(theirs.zeros::<u8>(64)?);
        ours.wait_for(&theirs.record())?;
        assert_waits_for(hold, || ours.synchronize())?;
    }
);
