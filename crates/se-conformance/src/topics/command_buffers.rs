//! Recording and replaying.

use std::sync::Arc;

use se_core::{
    Args, Binding, Buffer, CommandBuffer, ErrorKind, In, InOut, KernelSpec, Out, Pitched, Result,
    Sink,
};

use crate::rig::{Rig, advanced, iota, typed};
use crate::runner::cases;
use crate::support::*;

const LEN: usize = 32;

/// Seeded commands of every kind, on ranges of three buffers and on temporary memory.
fn random_commands(
    rig: &Rig,
    sink: &Sink,
    seed: u64,
    buffers: &mut [Buffer<u32>; 3],
) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(seed);
    for _ in 0..random.usize(1..150) {
        let first = random.usize(..3);
        let pair = buffers.get_disjoint_mut([first, (first + random.usize(1..3)) % 3]);
        let ([x, y], len) = (pair.expect("they differ"), 4 * random.usize(..=LEN / 4));
        let [from, to] = [(); 2].map(|()| 2 * random.usize(..=(LEN - len) / 2));
        let (x, y, salt) = (x.slice(from..from + len)?, y.slice_mut(to..to + len)?, random.u32(..));
        match random.u8(..12) {
            0 => sink.copy(x, y)?,
            1 => sink.fill(y, salt)?,
            2 => sink.fill(y.cast()?, u64::from(salt) + 1)?,
            3 => sink.copy_2d(
                x,
                y,
                Pitched { rows: 2, width: len / 4, src_pitch: len / 2, dst_pitch: len / 4 },
            )?,
            4..7 => rig.advance(sink, salt, y)?,
            7..10 => rig.blend(sink, salt, x, y)?,
            _ => {
                let mut temporary = sink.zeros(len)?;
                rig.blend(sink, salt, x, &mut temporary)?;
                rig.blend(sink, 1, &temporary, y)?;
            }
        }
    }
    Ok(())
}

/// `y = advanced(y, salt)`, by way of scratch memory.
pub(super) fn advancing(rig: &Rig, salt: u32) -> Result<CommandBuffer> {
    let recorder = rig.executor.recorder();
    let (mut y, mut scratch) = (recorder.slot("y", 4)?, recorder.zeros(4)?);
    recorder.copy(&y, &mut scratch)?;
    rig.advance(&recorder, salt, &mut scratch)?;
    recorder.copy(&scratch, &mut y)?;
    recorder.finish()
}

cases!(
    fn a_replay_gives_what_enqueueing_gives_with_the_same_and_other_buffers(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let fresh = |start| {
            Ok::<_, se_core::Error>([
                stream.upload(&iota(start + LEN)[start..])?,
                stream.zeros(LEN)?,
                stream.upload(&iota(LEN))?,
            ])
        };
        for seed in 0..6 {
            let recorder = rig.executor.recorder();
            let mut slots =
                [recorder.slot("a", LEN)?, recorder.slot("b", LEN)?, recorder.slot("c", LEN)?];
            random_commands(rig, &recorder, seed, &mut slots)?;
            let commands = recorder.finish()?;
            let mut sets = [(fresh(1)?, fresh(1)?), (fresh(7)?, fresh(7)?)];
            for set in [0, 0, 1, 0] {
                let (enqueued, replayed) = &mut sets[set];
                random_commands(rig, &stream, seed, enqueued)?;
                let bindings =
                    replayed.iter_mut().enumerate().map(|(slot, y)| Binding::write(slot, y));
                stream.submit(&commands, bindings.collect::<Vec<_>>())?;
            }
            for (enqueued, replayed) in sets.iter().flat_map(|(a, b)| a.iter().zip(b)) {
                assert_eq!(stream.download(replayed)?, stream.download(enqueued)?, "seed {seed}");
            }
        }
    }

    fn each_submission_has_its_own_scalars_even_while_earlier_ones_wait(rig: &Rig) {
        let widen = rig.kernel::<(u8, u64, u16, f64, f32, In<u32>, Out<u64>)>("widen")?;
        let recorder = rig.executor.recorder();
        let (a, b, e) = (recorder.scalar("a")?, recorder.scalar("b")?, recorder.scalar("e")?);
        let (x, mut out) =
            (recorder.constant(rig.executor.upload(&[6])?)?, recorder.slot("out", 6)?);
        // SAFETY: one thread reads one element and writes six.
        unsafe { recorder.launch(&widen, 1, (&a, &b, 3, 4.0, &e, &x, &mut out))? };
        let (commands, stream) = (recorder.finish()?, rig.executor.stream()?);

        let mut outs = (0..5).map(|_| stream.zeros::<u64>(6)).collect::<Result<Vec<_>>>()?;
        let hold = Hold::on(&stream)?;
        for (n, out) in (0u8..).zip(&mut outs) {
            let (b, e) = (u64::from(n) << 40, f32::from(n / 2));
            let [a, b, e] =
                [Binding::scalar("a", n), Binding::scalar("b", b), Binding::scalar("e", e)];
            stream.submit(&commands, [Binding::write("out", out), e, b, a])?;
        }
        hold.release();
        for (n, out) in (0..).zip(&outs) {
            assert_eq!(stream.download(out)?, [n, n << 40, 3, 4, n / 2, 6]);
        }
    }

    fn a_struct_can_be_a_scalar_slot(rig: &Rig) {
        // SAFETY: the kernel is the suite's.
        let shift = unsafe { rig.executor.load_dynamic_kernel(&rig.spec("shift").arity(3))? };
        let recorder = rig.executor.recorder();
        let (by, mut particles) =
            (recorder.scalar::<[u64; 4]>("by")?, recorder.slot::<u64>("all", 4)?);
        // SAFETY: a particle has 32 bytes, and there is one.
        unsafe {
            recorder.launch_dynamic(
                &shift,
                1,
                Args::new().scalar_slot(&by).scalar(1u32).write(&mut particles),
            )?
        };
        let (commands, stream) = (recorder.finish()?, rig.executor.stream()?);
        let mut particles = stream.zeros::<u64>(4)?;
        for (mass, id) in [(1f64, 5u64), (2.0, 6)] {
            let by = [mass.to_bits(), 0, 0, id << 32];
            let by = Binding::scalar_bytes("by", se_core::bytemuck::bytes_of(&by));
            stream.submit(&commands, [by, Binding::write("all", &mut particles)])?;
        }
        assert_eq!(stream.download(&particles)?, [3f64.to_bits(), 0, 0, 11 << 32]);
    }

    fn a_kernel_packs_its_arguments_for_each_submission_also_when_nested(rig: &Rig) {
        let spec: KernelSpec = rig.spec("double_packed").packing(|args, packed| {
            let [x, y] = [0, 1].map(|index| args[index].address().expect("it is memory"));
            packed.scalar([x.start, y.start, x.bytes / 4]);
            Ok(())
        });
        let double = typed::<(In<u32>, InOut<u32>)>(&rig.executor, &spec)?;
        let recorder = rig.executor.recorder();
        // SAFETY: the lengths are equal.
        unsafe {
            recorder.launch(&double, 1, (&recorder.slot("x", 2)?, &mut recorder.slot("y", 2)?))?
        };
        let (once, recorder) = (recorder.finish()?, rig.executor.recorder());
        let (x, mut y, mut half) = (
            recorder.slot::<u32>("x", 2)?,
            recorder.slot::<u32>("y", 2)?,
            recorder.zeros::<u32>(2)?,
        );
        recorder.submit(&once, [Binding::read("x", &x), Binding::write("y", &mut half)])?;
        recorder.submit(&once, [Binding::read("x", &half), Binding::write("y", &mut y)])?;
        let (twice, stream) = (recorder.finish()?, rig.executor.stream()?);
        for (commands, values, doubled) in
            [(&once, [1, 2], [2, 4]), (&twice, [3, 4], [12, 16]), (&once, [5, 6], [10, 12])]
        {
            let (x, mut y) = (stream.upload::<u32>(&values)?, stream.zeros::<u32>(2)?);
            stream.submit(commands, [Binding::read("x", &x), Binding::write("y", &mut y)])?;
            assert_eq!(stream.download(&y)?, doubled);
        }
    }

    fn it_outlives_every_handle_used_in_recording_and_a_churned_pool(rig: &Rig) {
        let commands = {
            let (other, recorder) = (rig.with_other_module()?, rig.executor.recorder());
            let (x, mut y) =
                (recorder.constant(rig.executor.upload(&[1, 2, 3, 4])?)?, recorder.slot("y", 4)?);
            other.blend(&recorder, 0, &x, &mut y)?;
            recorder.submit(&advancing(&other, 5)?, [Binding::write("y", &mut y)])?;
            recorder.finish()?
        };
        let stream = rig.executor.stream()?;
        rig.executor.trim();
        let churn = (0..20).map(|_| stream.upload(&[9u32; 4])).collect::<Result<Vec<_>>>()?;
        let mut y = stream.zeros::<u32>(4)?;
        stream.submit(&commands, [Binding::write("y", &mut y)])?;
        assert_eq!(stream.download(&y)?, [1, 2, 3, 4].map(|x| advanced(x, 5)));
        for buffer in &churn {
            assert_eq!(stream.download(buffer)?, [9; 4]);
        }
    }

    fn dropping_it_does_not_wait_or_disturb_its_submissions_or_another(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (dropped, kept) = (advancing(&rig.with_other_module()?, 1)?, advancing(rig, 2)?);
        let mut y = stream.zeros::<u32>(4)?;
        let hold = Hold::on(&stream)?;
        stream.submit(&dropped, [Binding::write("y", &mut y)])?;
        drop(dropped);
        stream.submit(&kept, [Binding::write("y", &mut y)])?;
        hold.release();
        assert_eq!(stream.download(&y)?, [advanced(1, 2); 4]);
        stream.submit(&kept, [Binding::write("y", &mut y)])?;
        assert_eq!(stream.download(&y)?, [advanced(advanced(1, 2), 2); 4]);
    }

    fn submissions_on_two_streams_run_one_after_another(rig: &Rig) {
        let ([first, second], commands) = (rig.streams()?, advancing(rig, 1)?);
        let (mut x, mut y) = (rig.executor.zeros::<u32>(4)?, rig.executor.upload(&[1u32; 4])?);
        let hold = Hold::on(&first)?;
        first.submit(&commands, [Binding::write("y", &mut x)])?;
        second.submit(&commands, [Binding::write("y", &mut y)])?;
        assert_pending(&second.record());
        // Order alone passes no failure.
        hold.fail();
        assert_eq!(second.download(&y)?, [32; 4]);
        assert_injected(second.download(&x));
    }

    fn many_threads_can_submit_one_command_buffer(rig: &Rig) {
        let commands = advancing(rig, 3)?;
        on_threads(4, |thread| {
            let stream = rig.executor.stream()?;
            let mut y = stream.upload(&[thread as u32; 4])?;
            (0..25).try_for_each(|_| stream.submit(&commands, [Binding::write("y", &mut y)]))?;
            assert_eq!(
                stream.download(&y)?,
                [(0..25).fold(thread as u32, |y, _| advanced(y, 3)); 4]
            );
            Ok(())
        })?;
    }

    fn a_submission_is_ordered_against_other_streams_like_a_launch(rig: &Rig) {
        let ([writer, replayer, reader], commands) = (rig.streams()?, advancing(rig, 1)?);
        let mut y = rig.executor.zeros::<u32>(4)?;
        let hold = Hold::on(&writer)?;
        writer.fill(&mut y, 2)?;
        replayer.submit(&commands, [Binding::write("y", &mut y)])?;
        assert_eq!(assert_waits_for(hold, || reader.download(&y))?, [63; 4]);
    }

    fn poison_fails_a_submission_unless_that_replaces_all_of_it(rig: &Rig) {
        let (stream, mut y) = (rig.executor.stream()?, rig.poisoned(4)?);
        stream.submit(&advancing(rig, 1)?, [Binding::write("y", &mut y)])?;
        assert_injected(stream.synchronize());

        let recorder = rig.executor.recorder();
        let mut slot = recorder.slot("y", 4)?;
        recorder.fill(&mut slot, 1)?;
        rig.advance(&recorder, 0, &mut slot)?;
        let (commands, stream) = (recorder.finish()?, rig.executor.stream()?);
        stream.submit(&commands, [Binding::write("y", &mut y)])?;
        assert_eq!(stream.download(&y)?, [31; 4]);
        stream.submit(&commands, [Binding::write("y", &mut rig.poisoned(5)?)])?;
        assert_injected(stream.synchronize());
    }

    fn host_memory_can_be_bound(rig: &Rig) {
        let recorder = rig.executor.recorder();
        let (mut host, mut scratch) = (recorder.host_slot::<u32>("host", 2)?, recorder.zeros(2)?);
        recorder.copy_to_device(&host, &mut scratch)?;
        rig.advance(&recorder, 1, &mut scratch)?;
        recorder.copy_to_host(&scratch, &mut host)?;
        assert_invalid(host.as_slice(), &["placeholder"]);
        let (commands, stream) = (recorder.finish()?, rig.executor.stream()?);
        for start in [1u32, 2] {
            let mut host = rig.executor.host_buffer_from(&[start, 0])?;
            stream.submit(&commands, [Binding::write("host", &mut host)])?;
            assert_eq!(host.as_slice()?, [advanced(start, 1), 1]);
        }
    }

    fn a_nested_command_buffer_takes_ranges_scalars_and_its_own_weights(rig: &Rig) {
        let blend = typed::<(u32, u32, In<u32>, InOut<u32>)>(
            &rig.executor,
            &rig.spec("blend").alignment(4),
        )?;
        let recorder = rig.executor.recorder();
        let (salt, w, mut y) =
            (recorder.scalar("salt")?, recorder.slot("w", 2)?, recorder.slot("y", 2)?);
        // SAFETY: both have two elements.
        unsafe { recorder.launch(&blend, 1, (&salt, 2, &w, &mut y))? };
        let mut inner = recorder.finish()?;
        inner.bind("w", Arc::new(rig.executor.upload(&[10u32, 20])?))?;

        let recorder = rig.executor.recorder();
        let (outer_salt, mut y) = (recorder.scalar::<u32>("outer")?, recorder.slot::<u32>("y", 5)?);
        recorder.submit(
            &inner,
            [Binding::scalar("salt", 1u32), Binding::write("y", y.slice_mut(1..)?)],
        )?;
        recorder.submit(
            &inner,
            [Binding::scalar_slot("salt", &outer_salt), Binding::write("y", y.slice_mut(3..)?)],
        )?;
        drop(inner);
        let (outer, stream) = (recorder.finish()?, rig.executor.stream()?);
        let mut y = stream.zeros::<u32>(5)?;
        stream.submit(&outer, [Binding::scalar("outer", 5u32), Binding::write("y", &mut y)])?;
        assert_eq!(stream.download(&y)?, [0, 11, 21, 15, 25]);
    }

    fn scratch_memory_is_used_again_and_counts_against_the_limit(rig: &Rig) {
        let recorder = rig.executor.recorder();
        (0..100).try_for_each(|_| recorder.zeros::<u8>(4096).map(drop))?;
        assert_eq!(recorder.finish()?.scratch_bytes(), 4096);
        let recorder = rig.executor.recorder();
        recorder.zeros::<u8>(rig.executor.pool_stats().limit + 1)?;
        assert_error(recorder.finish(), ErrorKind::OutOfMemory, &["scratch"]);
    }

    fn an_empty_command_buffer_does_nothing(rig: &Rig) {
        let (commands, stream) = (rig.executor.recorder().finish()?, rig.executor.stream()?);
        stream.submit(&commands, [])?;
        stream.synchronize()?;
        Hold::on(&stream)?.fail();
        assert_injected(stream.synchronize());
        assert_injected(stream.submit(&commands, []));
    }
);
