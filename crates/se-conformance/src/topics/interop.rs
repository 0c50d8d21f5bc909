//! Foreign calls, foreign memory and foreign streams.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::Context;
use se_core::{Args, Buffer, ErrorKind, Result, Stream};

use crate::rig::Rig;
use crate::runner::cases;
use crate::support::*;

/// Copies as a library that the runtime does not wrap would.
fn foreign_copy(rig: &Rig, stream: &Stream, x: &Buffer<u32>, y: &mut Buffer<u32>) -> Result<()> {
    stream.external((x, y), |native, addresses| {
        assert_eq!(native, stream.native());
        // SAFETY: the tests' buffers are of one size, and `external` has bound the context.
        unsafe { rig.harness().foreign_copy(native, addresses[0], addresses[1]) }
    })
}

cases!(
    fn an_external_call_is_ordered_and_tracked_like_a_launch(rig: &Rig) {
        let [before, stream, after] = rig.streams()?;
        let (mut x, mut y) = (before.zeros(64)?, after.zeros(64)?);
        for round in 0..20 {
            before.fill(&mut x, round)?;
            foreign_copy(rig, &stream, &x, &mut y)?;
            before.fill(&mut x, 99)?;
            rig.advance(&after, 1, &mut y)?;
            assert_eq!(after.download(&y)?, [round * 31 + 1; 64]);
        }
    }

    fn an_external_call_follows_work_that_a_callback_holds(rig: &Rig) {
        let [held, stream] = rig.streams()?;
        let (mut x, mut y, hold) = (held.zeros(4)?, stream.zeros(4)?, Hold::on(&held)?);
        held.fill(&mut x, 5)?;
        let copy = || foreign_copy(rig, &stream, &x, &mut y).and_then(|()| stream.download(&y));
        assert_eq!(assert_waits_for(hold, copy)?, [5; 4]);
    }

    fn an_external_call_gets_the_addresses_in_order_and_returns_its_value(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (x, mut y) = (stream.zeros::<u8>(8)?, stream.zeros::<u16>(2)?);
        let (expected, mut args) = ([y.address(), x.slice(2..)?.address()], Args::new());
        args.write(&mut y).read(x.slice(2..)?);
        assert_eq!(stream.external(args, |_, addresses| Ok(addresses.to_vec()))?, expected);
    }

    fn an_external_error_or_panic_fails_the_stream_and_poisons_its_outputs(rig: &Rig) {
        for panics in [false, true] {
            let stream = rig.executor.stream()?;
            let (x, mut y) = (stream.zeros::<u8>(1)?, stream.zeros::<u8>(1)?);
            let call = |_, _: &[_]| {
                if panics { panic_quietly("no link") } else { anyhow::bail!("no link") }
            };
            let outcome =
                catch_unwind(AssertUnwindSafe(|| stream.external::<()>((&x, &mut y), call)));
            assert_eq!(outcome.map(|result| result.is_err()).ok(), (!panics).then_some(true));
            assert_error(stream.synchronize(), ErrorKind::WorkFailed, &["external call"]);
            assert_error(rig.executor.download(&y), ErrorKind::WorkFailed, &["external call"]);
            assert_eq!(rig.executor.download(&x)?, [0]);
        }
    }

    fn imported_memory_is_used_in_place_and_tracked(rig: &Rig) {
        let [held, other] = rig.streams()?;
        let memory = rig.executor.upload(&[1u32, 2, 3])?;
        // SAFETY: the memory outlives the import, and is not used until that is finished with.
        let mut tail = unsafe { rig.executor.import::<u32>(memory.address().slice(4..)?, ())? };
        let hold = Hold::on(&held)?;
        rig.advance(&held, 0, &mut tail)?;
        assert_eq!(assert_waits_for(hold, || other.download(&tail))?, [62, 93]);
        assert_eq!(other.download(&memory)?, [1, 62, 93]);
    }

    fn a_framework_can_order_untracked_memory_with_events(rig: &Rig) {
        let [first, second] = rig.streams()?;
        let arena = rig.executor.zeros::<u8>(256)?;
        let (x, y) = (arena.address().slice(..8)?, arena.address().slice(128..136)?);
        let hold = Hold::on(&first)?;
        // SAFETY: the arena outlives the download, and the event orders the two streams.
        unsafe {
            first.fill(x.view_mut()?, 4u32)?;
            second.wait_for(&first.record())?;
            rig.blend(&second, 1, x.view()?, y.view_mut()?)?;
            assert_eq!(assert_waits_for(hold, || second.download(y.view::<u32>()?))?, [5, 5]);
        }
    }

    #[needs(NativeStreams)]
    fn each_stream_has_a_native_handle_in_the_executors_context(rig: &Rig) {
        let [first, second] = rig.streams()?;
        assert!(!first.native().stream.is_null());
        assert_ne!(first.native().stream, second.native().stream);
        assert_eq!(first.native().context, rig.executor.native_context());
    }

    #[needs(NativeStreams)]
    fn an_adopted_stream_works_and_is_never_destroyed(rig: &Rig) {
        let vendor = rig.harness().native_streams().context("the harness makes no streams")?;
        let (foreign, mut y) = (vendor.create(&rig.executor)?, rig.executor.upload(&[1])?);
        for expected in [33, 33 * 31 + 2] {
            // SAFETY: the stream is destroyed only after this wrapper and its work.
            let stream = unsafe { rig.executor.adopt_stream(foreign)? };
            assert_eq!(stream.native().stream, foreign);
            let hold = Hold::on(&stream)?;
            rig.advance(&stream, 2, &mut y)?;
            drop(stream);
            assert_eq!(assert_waits_for(hold, || rig.executor.download(&y))?, [expected]);
        }
        rig.executor.synchronize()?;
        rig.executor.trim();
        // SAFETY: it came from `create`, and its wrappers are gone.
        unsafe { vendor.destroy(&rig.executor, foreign)? };
    }
);
