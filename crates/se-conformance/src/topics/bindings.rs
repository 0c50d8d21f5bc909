//! What a recorder and a submission refuse.

use se_core::{Binding, CommandBuffer, InOut, Result};

use crate::rig::Rig;
use crate::runner::cases;
use crate::support::*;

/// Copies two elements from `from` to `to`, and has a scalar that it does not use.
fn copying(rig: &Rig) -> Result<CommandBuffer> {
    let recorder = rig.executor.recorder();
    recorder.copy(&recorder.slot::<u32>("from", 2)?, &mut recorder.slot("to", 2)?)?;
    recorder.scalar::<u32>("n")?;
    recorder.finish()
}

cases!(
    fn a_wrong_binding_is_refused_by_name_and_leaves_the_stream_healthy(rig: &Rig) {
        let (commands, stream) = (copying(rig)?, rig.executor.stream()?);
        let (x, mut y) = (stream.upload(&[1u32, 2, 3])?, stream.zeros::<u32>(3)?);
        let (floats, host) = (stream.zeros::<f32>(2)?, rig.executor.host_zeros::<u32>(2)?);
        let foreign = rig.sibling(0)?.executor.zeros::<u32>(2)?;
        let (from, n) = (|| Binding::read("from", &x), || Binding::scalar("n", 0u32));
        let wrong: [(Vec<_>, &[&str]); 12] = [
            (vec![n()], &["`from`", "not bound"]),
            (vec![n(), Binding::read("from", x.slice(2..)?)], &["`from`", "8 bytes", "4"]),
            (vec![n(), Binding::read("from", &floats)], &["`from`", "u32", "f32"]),
            (vec![n(), Binding::read("from", &host)], &["`from`", "device memory", "host memory"]),
            (vec![n(), Binding::read("from", &foreign)], &["`from`", "another executor"]),
            (
                vec![n(), Binding::read("from", x.view().cast::<u8>()?.slice(1..)?)],
                &["`from`", "aligned to 4"],
            ),
            (vec![n(), Binding::scalar("from", 1u32)], &["`from`", "a scalar"]),
            (vec![n(), from(), from()], &["`from`", "twice"]),
            (vec![n(), Binding::read("form", &x)], &["no slot `form`"]),
            (vec![n(), Binding::read(3, &x)], &["3 slots", "position 3"]),
            (vec![from(), Binding::scalar("n", 0.0f32)], &["`n`", "u32", "f32"]),
            (vec![from(), Binding::scalar_bytes("n", &[0; 8])], &["`n`", "4 bytes", "8"]),
        ];
        for (bindings, words) in wrong {
            let all = bindings.into_iter().chain([Binding::write("to", &mut y)]);
            assert_invalid(stream.submit(&commands, all.collect::<Vec<_>>()), words);
        }
        assert_invalid(
            stream.submit(&commands, [from(), Binding::read("to", &y), n()]),
            &["`to`", "written"],
        );
        assert_invalid(
            foreign.executor().stream()?.submit(&commands, []),
            &["command buffer", "another executor"],
        );
        assert_eq!(stream.download(&y)?, [0, 0, 0]);

        let bytes = y.view_mut().cast::<u8>()?;
        stream.submit(&commands, [from(), Binding::write("to", bytes), n()])?;
        assert_eq!(stream.download(&y)?, [1, 2, 0]);
    }

    fn one_buffer_on_slots_whose_uses_conflict_is_refused(rig: &Rig) {
        let (commands, stream) = (copying(rig)?, rig.executor.stream()?);
        let x = stream.upload(&[1u32, 2, 3, 4, 5])?;
        let submit = |from: usize, to: usize| {
            // SAFETY: no other thread uses the buffer, and an overlap is refused.
            let to = Binding::write("to", unsafe { x.slice(to..)?.assume_mut() });
            stream.submit(
                &commands,
                [Binding::read("from", x.slice(from..)?), to, Binding::scalar("n", 0u32)],
            )
        };
        for (from, to) in [(0, 0), (0, 1), (3, 2)] {
            assert_invalid(submit(from, to), &["`from`", "`to`", "same memory"]);
        }
        submit(0, 2)?;
        assert_eq!(stream.download(&x)?, [1, 2, 1, 2, 5]);
    }

    fn weights_are_bound_once_and_a_submission_can_still_bind_others(rig: &Rig) {
        let (mut commands, [stream, loader]) = (copying(rig)?, rig.streams()?);
        assert_invalid(commands.bind("to", stream.zeros::<u32>(2)?), &["`to`", "written"]);
        assert_invalid(commands.bind("from", stream.zeros::<u32>(1)?), &["`from`", "8 bytes"]);
        let (mut weights, mut y) = (rig.executor.zeros(2)?, rig.executor.zeros::<u32>(2)?);
        let hold = Hold::on(&loader)?;
        loader.fill(&mut weights, 7u32)?;
        commands.bind("from", weights)?;
        stream.submit(&commands, [Binding::write("to", &mut y), Binding::scalar("n", 0u32)])?;
        assert_eq!(assert_waits_for(hold, || stream.download(&y))?, [7, 7]);

        let other = stream.upload(&[8u32, 8])?;
        for (from, expected) in [(Some(Binding::read("from", &other)), 8), (None, 7)] {
            let rest = [Binding::write("to", &mut y), Binding::scalar("n", 0u32)];
            stream.submit(&commands, from.into_iter().chain(rest).collect::<Vec<_>>())?;
            assert_eq!(stream.download(&y)?, [expected; 2]);
        }
    }

    fn a_binding_must_have_the_alignment_that_a_recorded_kernel_needs(rig: &Rig) {
        let version =
            crate::rig::typed::<(InOut<u32>,)>(&rig.executor, &rig.spec("version").alignment(64))?;
        let recorder = rig.executor.recorder();
        let mut out = recorder.slot("out", 2)?;
        // SAFETY: one thread writes one element.
        unsafe {
            assert_invalid(
                recorder.launch(&version, 1, (out.slice_mut(1..)?,)),
                &["argument 0", "64"],
            );
            recorder.launch(&version, 1, (&mut out,))?;
        }
        let (commands, stream) = (recorder.finish()?, rig.executor.stream()?);
        let mut y = stream.zeros::<u32>(18)?;
        assert_invalid(
            stream.submit(&commands, [Binding::write("out", y.slice_mut(1..)?)]),
            &["`out`", "64"],
        );
        stream.submit(&commands, [Binding::write("out", y.slice_mut(16..)?)])?;
        assert_eq!(stream.download(y.slice(15..)?)?, [0, 1, 0]);
    }

    fn placeholders_and_real_buffers_do_not_mix(rig: &Rig) {
        let (recorder, other, stream) =
            (rig.executor.recorder(), rig.executor.recorder(), rig.executor.stream()?);
        let (mut slot, mut real) = (recorder.slot::<u32>("slot", 4)?, stream.zeros::<u32>(4)?);
        assert_invalid(stream.download(&slot), &["placeholder"]);
        assert_invalid(stream.upload_into(&[0; 4], &mut slot), &["placeholder"]);
        assert_invalid(stream.copy(&slot, &mut real), &["placeholder"]);
        assert_invalid(rig.advance(&stream, 0, &mut slot), &["argument 2", "placeholder"]);
        assert_invalid(stream.external((&slot,), |_, _| Ok(())), &["placeholder"]);
        assert_invalid(stream.fill(&mut recorder.zeros(4)?.split(2)?.1, 0u32), &["placeholder"]);
        assert_invalid(recorder.copy(&real, &mut slot), &["source", "this recorder"]);
        assert_invalid(other.fill(&mut slot, 0), &["destination", "this recorder"]);
        assert_invalid(other.constant(recorder.zeros::<u8>(1)?), &["placeholder"]);

        let append = rig.kernel::<(u32, InOut<u32>)>("append")?;
        // SAFETY: it is refused.
        let launched =
            unsafe { stream.launch(&append, 1, (&recorder.scalar("value")?, &mut real)) };
        assert_invalid(launched, &["argument 0", "placeholder"]);
        stream.synchronize()?;
    }

    fn a_recorder_refuses_mistakes_and_goes_on(rig: &Rig) {
        let recorder = rig.executor.recorder();
        let mut y = recorder.slot::<u32>("y", 2)?;
        let mut constant = recorder.constant(rig.executor.upload(&[4u32, 5])?)?;
        assert_invalid(recorder.scalar::<u8>("y"), &["already", "`y`"]);
        assert_invalid(recorder.slot::<u8>("huge", 1 << 50), &["`huge`", "limit"]);
        assert_invalid(recorder.copy(constant.slice(1..)?, &mut y), &["1", "2"]);
        assert_invalid(recorder.fill(&mut constant, 0), &["constant"]);
        assert_invalid(rig.advance(&recorder, 0, &mut constant), &["constant"]);
        recorder.copy(&constant, &mut y)?;
        let (commands, stream) = (recorder.finish()?, rig.executor.stream()?);
        let mut y = stream.zeros::<u32>(2)?;
        stream.submit(&commands, [Binding::write("y", &mut y)])?;
        assert_eq!(stream.download(&y)?, [4, 5]);
    }
);
