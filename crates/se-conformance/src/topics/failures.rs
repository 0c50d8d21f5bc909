//! Refused calls, and work that fails later.

use std::io;

use se_core::{ErrorKind, Event};

use crate::runner::cases;
use crate::support::*;

cases!(
    fn an_invalid_call_enqueues_nothing_and_leaves_the_stream_healthy(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (x, mut y) = (rig.executor.upload(&[1u32; 3])?, rig.executor.upload(&[2; 5])?);
        let lengths = &["3 elements", "has 5"];
        assert_invalid(stream.copy(&x, &mut y), lengths);
        assert_invalid(stream.upload_into(&[0; 3], &mut y), lengths);
        assert_invalid(stream.download_into(&x, &mut [0; 5]), lengths);
        assert_invalid(stream.copy_to_host(&x, &mut rig.executor.host_zeros(5)?), lengths);
        assert_invalid(stream.copy_to_device(&rig.executor.host_zeros(3)?, &mut y), lengths);
        assert!(stream.record().is_complete()?);
        assert_eq!(stream.download(&y)?, [2; 5]);
    }

    fn a_callbacks_error_is_kept_with_the_streams_name(rig: &Rig) {
        let stream = rig.executor.stream()?;
        stream.set_name("loader");
        stream.callback(|| Err(io::Error::new(io::ErrorKind::StorageFull, "no room").into()))?;
        let words = &["`loader`", "no room"];
        let error = assert_error(stream.synchronize(), ErrorKind::WorkFailed, words);
        let cause = error.downcast_ref::<io::Error>().map(io::Error::kind);
        assert_eq!(cause, Some(io::ErrorKind::StorageFull));
    }

    fn a_runtime_error_that_a_callback_passes_on_gives_its_cause_once(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let error = se_core::Error::io("cannot read", io::Error::other("bad disk"));
        stream.callback(|| Err(anyhow::Error::from(error).context("batch 7")))?;
        let error = assert_error(stream.synchronize(), ErrorKind::WorkFailed, &[]);
        assert!(error.to_string().ends_with("failed: batch 7: cannot read: bad disk"), "{error}");
    }

    fn a_callbacks_panic_fails_its_stream_alone(rig: &Rig) {
        let [stream, other] = rig.streams()?;
        stream.callback(|| panic_quietly("out of cheese"))?;
        assert_error(stream.synchronize(), ErrorKind::WorkFailed, &["panicked", "out of cheese"]);
        other.callback(|| Ok(()))?;
        other.synchronize()?;
    }

    fn the_first_error_is_kept(rig: &Rig) {
        let [stream, other] = rig.streams()?;
        other.callback(|| anyhow::bail!("another error"))?;
        let hold = Hold::on(&stream)?;
        stream.wait_for_stream(&other)?;
        stream.callback(|| anyhow::bail!("another error"))?;
        hold.fail();
        assert_injected(stream.synchronize());
        assert_injected(stream.synchronize());
    }

    fn the_status_is_read_without_blocking(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let hold = Hold::on(&stream)?;
        stream.status()?;
        hold.fail();
        eventually(|| stream.status().is_err());
        assert_injected(stream.status());
    }

    fn a_failed_stream_refuses_new_work_with_its_error(rig: &Rig) {
        let (stream, tokens) = (rig.executor.stream()?, Tokens::default());
        let (x, mut y) = (rig.executor.upload(&[1])?, rig.executor.upload(&[2])?);
        Hold::on(&stream)?.fail();
        assert_injected(stream.synchronize());
        let token = tokens.issue();
        let results = [
            stream.fill(&mut y, 0),
            stream.copy(&x, &mut y),
            stream.upload_into(&[0], &mut y),
            stream.upload_owned(vec![0u8]).map(drop),
            stream.zeros::<u8>(1).map(drop),
            stream.zeros::<u8>(0).map(drop),
            stream.download(&x).map(drop),
            stream.wait_for(&Event::new()),
            stream.external((&mut y,), |_, _| Ok(())),
            stream.callback(move || anyhow::bail!("ran with {token:?}")),
            rig.advance(&stream, 0, &mut y),
        ];
        results.into_iter().for_each(assert_injected);
        assert_eq!(tokens.live(), 0);
        assert_eq!(rig.executor.download(&y)?, [2], "refused work poisons nothing");
    }

    fn a_failure_drops_every_closure_and_wakes_every_waiter(rig: &Rig) {
        let (stream, tokens) = (rig.executor.stream()?, Tokens::default());
        let (hold, y) = (Hold::on(&stream)?, stream.zeros::<u8>(1)?);
        for token in (0..20).map(|_| tokens.issue()) {
            stream.callback(move || anyhow::bail!("ran with {token:?}"))?;
        }
        let event = stream.record();
        let waits: [&(dyn Fn() -> se_core::Result<()> + Sync); 6] = [
            &|| stream.synchronize(),
            &|| event.wait(),
            &|| event.wait_timeout(PATIENCE),
            &|| pollster::block_on(event.clone().into_future()),
            &|| rig.executor.synchronize(),
            &|| rig.executor.download(&y).map(drop),
        ];
        std::thread::scope(|scope| {
            for wait in waits {
                scope.spawn(|| assert_injected(wait()));
            }
            std::thread::sleep(GLANCE);
            hold.fail();
        });
        assert_eq!(tokens.live(), 0);
    }

    fn an_event_from_before_a_failure_succeeds(rig: &Rig) {
        let [stream, waiter] = rig.streams()?;
        let (y, before) = (stream.zeros::<u8>(1)?, stream.record());
        Hold::on(&stream)?.fail();
        assert_injected(stream.record().wait());
        assert_injected(stream.record().is_complete());
        before.wait()?;
        waiter.wait_for(&before)?;
        assert_eq!(waiter.download(&y)?, [0]);
    }

    fn failure_passes_along_a_chain_of_explicit_waits(rig: &Rig) {
        let [first, second, third, late] = rig.streams()?;
        let hold = Hold::on(&first)?;
        second.wait_for(&first.record())?;
        third.wait_for_stream(&second)?;
        hold.fail();
        assert_error(third.synchronize(), ErrorKind::WorkFailed, &[INJECTED, &first.name()]);
        assert_injected(second.synchronize());
        assert_injected(late.wait_for_stream(&first).and_then(|()| late.synchronize()));
    }

    fn a_failed_stream_still_waits_for_what_it_was_to_wait_for(rig: &Rig) {
        let [failing, slow] = rig.streams()?;
        let (failure, hold) = (Hold::on(&failing)?, Hold::on(&slow)?);
        failing.wait_for_stream(&slow)?;
        failure.fail();
        assert_injected(assert_waits_for(hold, || failing.synchronize()));
    }

    fn the_executor_reports_a_dropped_streams_failure_once(rig: &Rig) {
        Hold::on(&rig.executor.stream()?)?.fail();
        assert_injected(rig.executor.synchronize());
        rig.executor.synchronize()?;
    }
);
