//! Users' destructors, errors and hooks that panic, or that call back into the runtime.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SendError, Sender, channel};

use parking_lot::Mutex;
use se_core::{Binding, Buffer, ErrorKind, HostBuffer, Result, Stream, ViewMut};

use crate::rig::Rig;
use crate::runner::cases;
use crate::support::*;

/// Pinned memory that keeps `owner` until its work is done.
fn owning(rig: &Rig, owner: impl Send + Sync + 'static) -> Result<HostBuffer<u8>> {
    struct Memory<T>([u8; 4], T);
    impl<T> AsMut<[u8]> for Memory<T> {
        fn as_mut(&mut self) -> &mut [u8] {
            &mut self.0
        }
    }
    rig.executor.register_host(Memory([1; 4], owner))
}

fn read_on(stream: &Stream, memory: &HostBuffer<u8>) -> Result<()> {
    stream.copy_to_device(memory, &mut stream.zeros(memory.len())?)
}

/// A guard that waits for `stream` when it is dropped, and what its wait gives.
fn waiting_for(stream: &Stream) -> (impl Send + Sync + use<>, Receiver<Result<()>>) {
    struct Guard(Stream, Sender<Result<()>>);
    impl Drop for Guard {
        fn drop(&mut self) {
            _ = self.1.send(self.0.synchronize());
        }
    }
    let (report, outcome) = channel();
    (Guard(stream.clone(), report), outcome)
}

fn assert_wait_was_refused(outcome: &Receiver<Result<()>>) -> Outcome {
    assert_error(outcome.recv_timeout(PATIENCE)?, ErrorKind::FailedPrecondition, &["cannot wait"]);
    Ok(())
}

cases!(
    fn an_error_that_owns_a_buffer_of_its_stream_leaks_nothing(rig: &Rig) {
        for dropped_first in [false, true] {
            let stream = rig.executor.stream()?;
            let (hold, buffer) = (Hold::on(&stream)?, stream.zeros::<u8>(64)?);
            stream.callback(move || Err(SendError(buffer).into()))?;
            let (end, stream) = (stream.record(), (!dropped_first).then_some(stream));
            hold.release();
            assert_error(end.wait(), ErrorKind::WorkFailed, &["closed channel"]);
            drop(stream);
            eventually(|| rig.executor.pool_stats().in_use == 0);
        }
    }

    fn an_owner_that_panics_releases_no_other_early(rig: &Rig) {
        let ([first, second], tokens) = (rig.streams()?, Tokens::default());
        let (bomb, shared) = (owning(rig, Bomb)?, owning(rig, tokens.issue())?);
        let (first_hold, second_hold) = (Hold::on(&first)?, Hold::on(&second)?);
        read_on(&first, &bomb)?;
        read_on(&second, &shared)?;
        read_on(&first, &shared)?;
        drop((bomb, shared, first_hold));
        let waited = catch_unwind(AssertUnwindSafe(|| first.synchronize()));
        assert_eq!(tokens.live(), 1);
        assert!(matches!(waited, Ok(Ok(()))), "the panic reached an unrelated call");
        second_hold.release();
        second.synchronize()?;
        eventually(|| tokens.live() == 0);
    }

    fn a_state_that_panics_as_its_executor_closes_releases_no_memory_early(rig: &Rig) {
        let (rig, tokens) = (rig.sibling(0)?, Tokens::default());
        rig.executor.state::<Bomb>();
        let stream = rig.executor.stream()?;
        let hold = Hold::on(&stream)?;
        stream.zeros::<u8>(40 << 20)?;
        read_on(&stream, &owning(&rig, tokens.issue())?)?;
        drop(stream);
        let closed = catch_unwind(AssertUnwindSafe(|| drop(rig)));
        assert_eq!(tokens.live(), 1);
        hold.release();
        eventually(|| tokens.live() == 0);
        assert!(closed.is_ok());
    }

    fn an_error_that_panics_when_printed_and_dropped_only_fails_its_stream(rig: &Rig) {
        #[derive(Debug)]
        struct Unprintable(#[allow(dead_code)] Bomb);
        impl fmt::Display for Unprintable {
            fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
                resume_unwind(Box::new(Bomb))
            }
        }

        let stream = rig.executor.stream()?;
        stream.callback(|| Err(anyhow::Error::msg(Unprintable(Bomb))))?;
        assert_error(stream.synchronize(), ErrorKind::WorkFailed, &["panicked"]);
    }

    fn a_kept_error_that_panics_when_dropped_reaches_no_call(rig: &Rig) {
        let (stream, mut y) = (rig.executor.stream()?, rig.executor.zeros::<u32>(4)?);
        stream.fill(&mut y, 1)?;
        stream.callback(|| Err(anyhow::Error::msg(Bomb)))?;
        assert_error(stream.synchronize(), ErrorKind::WorkFailed, &[]);
        drop(stream);
        // New streams displace the old one from every record.
        for value in 0..20 {
            rig.executor.stream()?.fill(&mut y, value)?;
        }
        assert_eq!(rig.executor.download(&y)?, [19; 4]);
    }

    fn a_panics_payload_cannot_wait_for_its_own_stream(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (payload, outcome) = waiting_for(&stream);
        stream.callback(|| resume_unwind(Box::new(payload)))?;
        assert_wait_was_refused(&outcome)?;
    }

    fn a_hook_cannot_wait_for_later_work_and_can_fill_the_queue(rig: &Rig) {
        let (stream, mut y) = (rig.executor.stream()?, rig.executor.zeros::<u32>(1)?);
        let (hold, (guard, outcome)) = (Hold::on(&stream)?, waiting_for(&stream));
        let (own, (report, filled)) = (stream.clone(), channel());
        stream.record().on_complete(move |_| {
            drop(guard);
            _ = report.send((1..=5000).try_for_each(|value| own.fill(&mut y, value)).map(|()| y));
        });
        let later = Hold::on(&stream)?;
        hold.release();
        assert_wait_was_refused(&outcome)?;
        let y = filled.recv_timeout(PATIENCE)??;
        later.release();
        assert_eq!(stream.download(&y)?, [5000]);
    }

    fn a_hook_whose_panic_panics_strands_nobody(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let hold = Hold::on(&stream)?;
        stream.record().on_complete(|_| resume_unwind(Box::new(Bomb)));
        let y = stream.zeros::<u8>(1)?;
        hold.release();
        stream.record().wait_timeout(PATIENCE)?;
        assert_eq!(stream.download(&y)?, [0]);
    }

    fn what_a_submission_releases_cannot_wait_for_it(rig: &Rig) {
        let ([stream, other], recorder) = (rig.streams()?, rig.executor.recorder());
        let ((in_step, step_outcome), (owner, owner_outcome)) =
            (waiting_for(&stream), waiting_for(&stream));
        recorder.host_step(&[], &mut [], move |_, _, _| {
            let _ = &in_step;
            Ok(())
        })?;
        let (commands, memory) = (recorder.finish()?, rig.executor.zeros::<u8>(4)?);
        // SAFETY: the memory is initialised, and its owner is used for nothing else.
        let mut memory = unsafe { rig.executor.import::<u8>(memory.address(), (memory, owner))? };
        let (hold, other_hold) = (Hold::on(&stream)?, Hold::on(&other)?);
        other.fill(&mut memory, 1)?;
        stream.submit(&commands, [])?;
        drop((commands, memory, other_hold));
        // A poll releases nothing, so the submission's own waits are the next to.
        let copied = other.record();
        eventually(|| copied.is_complete().unwrap());
        hold.release();
        assert_wait_was_refused(&owner_outcome)?;
        assert_wait_was_refused(&step_outcome)?;
        stream.synchronize()?;
    }

    fn a_host_step_that_needs_the_stream_it_holds_fails_its_submission(rig: &Rig) {
        type Mistake = fn(&Stream, &Stream, ViewMut<'_, u8>, &mut Buffer<u8>) -> Result<()>;
        let mistakes: [Mistake; 4] = [
            |held, _, y, _| held.fill(y, 1),
            |held, given, mut y, _| held.fill(&mut y, 1).and(given.fill(y, 2)),
            |held, given, _, _| given.wait_for_stream(held),
            |_, given, _, read_later| given.fill(read_later, 1),
        ];
        for mistake in mistakes {
            let (stream, recorder) = (rig.executor.stream()?, rig.executor.recorder());
            let (shared, mut y) = (Arc::new(Mutex::new(stream.zeros(4)?)), stream.zeros::<u8>(4)?);
            let (held, buffer) = (stream.clone(), shared.clone());
            let mut slot = recorder.slot::<u8>("y", 4)?;
            recorder.host_step(&[], &mut [slot.view_mut()], move |given, _, y| {
                Ok(mistake(&held, given, y[0].reborrow(), &mut buffer.lock())?)
            })?;
            let (commands, hold) = (recorder.finish()?, Hold::on(&stream)?);
            stream.submit(&commands, [Binding::write(0, &mut y)])?;
            stream.copy(&*shared.lock(), &mut y)?;
            hold.release();
            let error = stream.record().wait_timeout(PATIENCE).expect_err("it cannot succeed");
            assert!(error.to_string().contains("which it holds"), "{error}");
        }
    }

    fn a_stream_kept_from_a_blocking_call_holds_up_no_later_one(rig: &Rig) {
        let kept = rig.executor.blocking(|stream| Ok(stream.clone()))?;
        let _hold = Hold::on(&kept)?;
        drop(kept);
        rig.executor.blocking(|stream| stream.record().wait_timeout(PATIENCE))?;
    }

    fn a_blocking_call_that_panics_still_waits_for_its_work(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let hold = Hold::on(&stream)?;
        let work = |own: &Stream| -> Result<()> {
            own.wait_for_stream(&stream)?;
            panic_quietly("in a blocking call")
        };
        let call = AssertUnwindSafe(|| rig.executor.blocking(work));
        assert!(assert_waits_for(hold, || catch_unwind(call)).is_err());
    }
);
