//! Host callbacks.

use std::sync::mpsc::channel;

use se_core::ErrorKind;

use super::streams::queue_depth;
use crate::runner::cases;
use crate::support::*;

cases!(
    fn callbacks_run_once_each_and_in_order(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (mut y, (log, entries)) = (stream.zeros(8)?, channel());
        for index in 0..100 {
            let log = log.clone();
            stream.callback(move || Ok(log.send(index)?))?;
            rig.advance(&stream, index, &mut y)?;
        }
        stream.synchronize()?;
        assert!(entries.try_iter().eq(0..100));
    }

    fn a_callback_sees_the_work_before_it_and_may_wait_for_that(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (mut y, mut out) = (stream.upload(&[1, 2])?, rig.executor.host_zeros(2)?);
        rig.advance(&stream, 5, &mut y)?;
        stream.copy_to_host(&y, &mut out)?;
        let (earlier, (report, seen)) = (stream.record(), channel());
        stream.callback(move || {
            earlier.wait()?;
            Ok(report.send(out.as_slice()?.to_vec())?)
        })?;
        stream.synchronize()?;
        assert_eq!(seen.try_recv()?, [36, 67]);
    }

    fn a_callback_holds_later_work(rig: &Rig) {
        let [stream, spy] = rig.streams()?;
        let mut y = rig.executor.upload(&[1u32])?;
        let (address, hold) = (y.address(), Hold::on(&stream)?);
        stream.fill(&mut y, 2)?;
        assert_pending(&stream.record());
        // SAFETY: the only write is held until the download has returned.
        assert_eq!(spy.download(unsafe { address.view::<u32>()? })?, [1]);
        hold.release();
        assert_eq!(spy.download(&y)?, [2]);
    }

    fn a_callback_of_a_failed_stream_is_dropped_unrun(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (hold, (ran, runs)) = (Hold::on(&stream)?, channel());
        stream.callback(move || Ok(ran.send(())?))?;
        hold.fail();
        assert_injected(stream.synchronize());
        assert_eq!(runs.try_recv(), Err(std::sync::mpsc::TryRecvError::Disconnected));
    }

    fn a_callback_can_enqueue_more_than_the_queue_holds(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let count = queue_depth(&stream)? as u32 + 100;
        let (own, (report, result)) = (stream.clone(), channel());
        stream.callback(move || {
            let mut y = own.zeros(1)?;
            (0..=count).try_for_each(|value| own.fill(&mut y, value))?;
            Ok(report.send(y)?)
        })?;
        assert_eq!(stream.download(&result.recv_timeout(PATIENCE)?)?, [count]);
    }

    fn a_callback_can_upload_any_size_without_waiting(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (own, (report, result)) = (stream.clone(), channel());
        stream.callback(move || {
            let mut y = own.zeros::<u8>(26 << 20)?;
            own.upload_into(&vec![7; y.len()], &mut y)?;
            Ok(report.send(y)?)
        })?;
        let y = result.recv_timeout(PATIENCE)?;
        assert_eq!(stream.download(y.slice(y.len() - 2..)?)?, [7, 7]);
    }

    fn a_callback_may_drop_the_last_of_every_handle(rig: &Rig) {
        let rig = rig.sibling(0)?;
        let stream = rig.executor.stream()?;
        let (mut y, hold) = (stream.zeros(8)?, Hold::on(&stream)?);
        rig.advance(&stream, 1, &mut y)?;
        let handles = (stream.clone(), stream.record(), y, rig);
        stream.callback(move || {
            drop(handles);
            Ok(())
        })?;
        let end = stream.record();
        drop(stream);
        hold.release();
        end.wait()?;
    }

    fn a_wait_for_unfinished_work_in_a_callback_is_an_error(rig: &Rig) {
        let [stream, held] = rig.streams()?;
        let (hold, y) = (Hold::on(&held)?, held.zeros::<u32>(1)?);
        let (own, (report, results)) = (stream.clone(), channel());
        stream.callback(move || {
            let event = held.record();
            let waits = [
                own.synchronize(),
                held.synchronize(),
                own.executor().synchronize(),
                event.wait(),
                event.wait_timeout(PATIENCE),
                pollster::block_on(event.into_future()),
                own.download(&y).map(drop),
                own.executor().download(&y).map(drop),
            ];
            Ok(report.send(waits)?)
        })?;
        for result in results.recv_timeout(PATIENCE)? {
            assert_error(result, ErrorKind::FailedPrecondition, &["callback"]);
        }
        hold.release();
        rig.executor.synchronize()?;
    }

    fn blocked_callbacks_do_not_stall_other_streams(rig: &Rig) {
        let blocked = rig.streams::<12>()?;
        let _holds = blocked.iter().map(Hold::on).collect::<Result<Vec<_>, _>>()?;
        let (stream, (done, finished)) = (rig.executor.stream()?, channel());
        let mut y = stream.upload(&[1])?;
        rig.advance(&stream, 2, &mut y)?;
        stream.callback(move || Ok(done.send(())?))?;
        finished.recv_timeout(PATIENCE)?;
        assert_eq!(stream.download(&y)?, [33]);
    }
);
