//! Checked mode. The stray writes here stay within guard zones, or within the buffer.

use se_core::{
    Args, Binding, Buffer, CommandBuffer, ErrorKind, In, InOut, Result, Sink, View, ViewMut,
};

use crate::rig::{Rig, advanced, iota};
use crate::runner::cases;
use crate::support::*;

fn checked(rig: &Rig) -> Outcome<Rig> {
    rig.open(0, &rig.harness().options().checked(true))
}

/// Enqueues inverting the byte at offset `at` of argument `which`, which is 2 for `x` or 3 for `y`.
fn poke<'a>(
    rig: &Rig,
    sink: &Sink,
    (which, at): (u32, i64),
    x: impl Into<View<'a, u8>>,
    y: impl Into<ViewMut<'a, u8>>,
) -> Result<()> {
    type Poke = (u32, i64, In<u8>, InOut<u8>);
    let poke = crate::rig::typed::<Poke>(&rig.executor, &rig.spec("poke").alignment(1))?;
    // SAFETY: the byte is in memory that was allocated in checked mode, and that nothing else is using.
    unsafe { sink.launch(&poke, 1, (which, at, x.into(), y.into())) }
}

#[track_caller]
fn assert_caught(result: Result<()>, place: &str, (which, at): (u32, i64)) {
    let blame = format!("kernel `poke` wrote {place} argument {which} (");
    let error = assert_error(result, ErrorKind::WorkFailed, &[&blame]).to_string();
    assert!(error.ends_with(&format!("at byte offset {at}")), "{error}");
    assert_eq!(error.matches("stream `").count(), 1, "{error}");
}

/// Faults of a launch whose arguments have 10 bytes each.
const FAULTS: [(&str, (u32, i64)); 6] = [
    ("past the end of", (3, 10)),
    ("past the end of", (3, 1000)),
    ("before the start of", (3, -1)),
    ("past the end of", (2, 10)),
    ("before the start of", (2, -64)),
    ("into read-only", (2, 9)),
];

fn submit(rig: &Rig, commands: &CommandBuffer, y: &mut Buffer<u8>) -> Result<()> {
    let stream = rig.executor.stream()?;
    stream.submit(commands, [Binding::write("y", y)])?;
    stream.synchronize()
}

cases!(
    fn a_stray_write_fails_the_stream_with_the_kernel_argument_and_offset(rig: &Rig) {
        let rig = checked(rig)?;
        for (place, fault) in FAULTS {
            let [stream, other] = rig.streams()?;
            let (x, mut y) = (stream.upload(&[1; 10])?, rig.executor.zeros(10)?);
            poke(&rig, &stream, fault, &x, &mut y)?;
            assert_caught(stream.synchronize(), place, fault);
            assert_caught(other.download(&y).map(drop), place, fault);
        }
    }

    fn reused_memory_has_zones_for_its_new_size(rig: &Rig) {
        let rig = checked(rig)?;
        let stream = rig.executor.stream()?;
        let (x, hold) = (stream.zeros(1)?, Hold::on(&stream)?);
        drop(stream.zeros::<u8>(20)?);
        let (hits, mut y) = (rig.executor.pool_stats().hits, stream.zeros(10)?);
        assert_eq!(rig.executor.pool_stats().hits, hits + 1);
        poke(&rig, &stream, (3, 10), &x, &mut y)?;
        hold.release();
        assert_caught(stream.synchronize(), "past the end of", (3, 10));
    }

    fn a_write_beside_a_view_is_caught_within_its_buffer(rig: &Rig) {
        let rig = checked(rig)?;
        let stream = rig.executor.stream()?;
        let (x, mut arena) = (stream.zeros(1)?, stream.zeros(100_000)?);
        poke(&rig, &stream, (3, 9), &x, arena.slice_mut(50_000..50_010)?)?;
        stream.synchronize()?;
        poke(&rig, &stream, (3, 10), &x, arena.slice_mut(50_000..50_010)?)?;
        assert_caught(stream.synchronize(), "past the end of", (3, 10));
    }

    fn the_parts_of_a_split_buffer_keep_its_zones_and_change_freely(rig: &Rig) {
        let rig = checked(rig)?;
        let (front, back) = rig.executor.upload(&iota(64))?.split(32)?;
        let parts = [front, back].map(parking_lot::Mutex::new);
        on_threads(2, |index| {
            let (stream, part) = (rig.executor.stream()?, &mut *parts[index].lock());
            (0..20).try_for_each(|salt| rig.advance(&stream, salt, &mut *part))?;
            Ok(stream.synchronize()?)
        })?;
        let (stream, [_, back]) = (rig.executor.stream()?, parts);
        poke(&rig, &stream, (3, 128), &stream.zeros(1)?, &mut back.into_inner().into_bytes())?;
        assert_caught(stream.synchronize(), "past the end of", (3, 128));
    }

    fn memory_that_is_also_given_to_write_or_is_untracked_may_change(rig: &Rig) {
        let rig = checked(rig)?;
        let (stream, poke) = (rig.executor.stream()?, rig.spec("poke").arity(4));
        let (x, y) = (stream.zeros::<u8>(2)?, stream.zeros::<u8>(1)?);
        // SAFETY: each launch changes one byte of `x`, and only this stream uses that.
        unsafe {
            let poke = rig.executor.load_dynamic_kernel(&poke)?;
            let [mut in_place, mut raw] = [Args::new(), Args::new()];
            in_place.scalar(3u32).scalar(0i64).read(&x).write_shared(&x);
            raw.scalar(2u32).scalar(1i64).address(x.address()).read(&y);
            stream.launch_dynamic(&poke, 1, &in_place)?;
            stream.launch_dynamic(&poke, 1, &raw)?;
        }
        assert_eq!(stream.download(&x)?, [0xff, 0xff]);
    }

    fn correct_kernels_give_the_same_results_in_the_same_order(rig: &Rig) {
        let rig = checked(rig)?;
        let [first, second] = rig.streams()?;
        let (mut x, mut y) = (first.upload(&iota(1001))?, second.zeros(1001)?);
        let hold = Hold::on(&first)?;
        rig.advance(&first, 1, &mut x)?;
        rig.blend(&second, 2, &x, &mut y)?;
        drop(x);
        assert_pending(&second.record());
        hold.release();
        let expected: Vec<_> = (0..1001).map(|x| advanced(x, 1) + 2).collect();
        assert_eq!(second.download(&y)?, expected);
    }

    fn uninitialised_memory_is_poisoned_also_when_it_is_reused(rig: &Rig) {
        let Rig { executor, .. } = &checked(rig)?;
        let (stream, recorder) = (executor.stream()?, executor.recorder());
        drop(stream.zeros::<u8>(7)?);
        drop(recorder.zeros::<u8>(7)?);
        let mut y = stream.zeros::<u8>(7)?;
        // SAFETY: checked mode initialises all of these.
        unsafe {
            assert_eq!(stream.download(&stream.uninit::<u8>(7)?)?, [0xff; 7]);
            assert!(executor.download(&executor.uninit::<f32>(3)?)?.iter().all(|x| x.is_nan()));
            assert_eq!(executor.host_uninit::<i32>(2)?.as_slice()?, [-1; 2]);
            recorder.copy(&recorder.uninit::<u8>(7)?, &mut recorder.slot("y", 7)?)?;
        }
        stream.submit(&recorder.finish()?, [Binding::write("y", &mut y)])?;
        assert_eq!(stream.download(&y)?, [0xff; 7]);
    }

    fn a_recorded_launch_is_checked_against_what_is_bound(rig: &Rig) {
        let rig = checked(rig)?;
        for (place, fault) in FAULTS {
            let recorder = rig.executor.recorder();
            let x = recorder.constant(rig.executor.upload(&[1; 10])?)?;
            poke(&rig, &recorder, fault, &x, &mut recorder.slot("y", 10)?)?;
            let outcome = submit(&rig, &recorder.finish()?, &mut rig.executor.zeros(10)?);
            assert_caught(outcome, place, fault);
        }
    }

    fn each_scratch_range_has_zones_also_in_a_nested_loop(rig: &Rig) {
        let rig = checked(rig)?;
        for (place, fault) in FAULTS {
            let inner = rig.executor.recorder();
            // Without zones, a write past one of these would land in the other.
            let (x, mut y) = (inner.zeros(10)?, inner.zeros(10)?);
            inner.repeat_while(&mut inner.slot("y", 1)?, |more| {
                poke(&rig, &inner, fault, &x, &mut y)?;
                inner.fill(more, 0)
            })?;
            let outer = rig.executor.recorder();
            outer
                .submit(&inner.finish()?, [Binding::write("y", &mut outer.slot::<u8>("y", 1)?)])?;
            assert_caught(
                submit(&rig, &outer.finish()?, &mut rig.executor.upload(&[1])?),
                place,
                fault,
            );
        }
    }

    fn a_write_from_one_whole_scratch_range_does_not_hide_in_the_next(rig: &Rig) {
        let rig = checked(rig)?;
        let (recorder, len) = (rig.executor.recorder(), rig.executor.description().alignment);
        let (mut first, mut second) = (recorder.zeros::<u8>(len)?, recorder.zeros::<u8>(len)?);
        let kernel = rig.kernel::<(u32, i64, InOut<u8>, InOut<u8>)>("poke")?;
        // SAFETY: the byte is in the scratch memory.
        unsafe { recorder.launch(&kernel, 1, (2, len as i64, &mut first, &mut second))? };
        let stream = rig.executor.stream()?;
        stream.submit(&recorder.finish()?, [])?;
        assert_caught(stream.synchronize(), "past the end of", (2, len as i64));
    }

    fn checking_can_be_switched_off_and_on(rig: &Rig) {
        let rig = checked(rig)?;
        let stream = rig.executor.stream()?;
        let (x, mut y) = (stream.zeros(10)?, stream.zeros(10)?);
        rig.executor.set_checked(false);
        poke(&rig, &stream, (3, 10), &x, &mut y)?;
        rig.executor.set_checked(true);
        poke(&rig, &stream, (3, 11), &x, &mut y)?;
        assert_caught(stream.synchronize(), "past the end of", (3, 11));
    }
);
