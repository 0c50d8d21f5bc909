//! How failure passes through data, and how it does not.

use se_core::{Binding, Buffer, Pitched, Result, Stream};

use crate::runner::cases;
use crate::support::*;

type Use<'a> = &'a dyn Fn(&Stream, &mut Buffer<u32>) -> Result<()>;

cases!(
    fn a_blocking_read_of_poison_gives_the_error_and_fails_no_stream(rig: &Rig) {
        let (stream, y) = (rig.executor.stream()?, rig.poisoned(4)?);
        assert_injected(stream.download(&y));
        assert_injected(stream.download(y.slice(1..2)?));
        assert_injected(rig.executor.download(&y));
        stream.synchronize()?;
    }

    fn a_skipped_copy_poisons_host_memory(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (x, mut out) = (rig.executor.upload(&[1u8])?, rig.executor.host_zeros(1)?);
        let hold = Hold::on(&stream)?;
        stream.copy_to_host(&x, &mut out)?;
        hold.fail();
        assert_injected(out.as_slice());
        assert_injected(out.as_mut_slice());
        rig.executor.stream()?.copy_to_host(&x, &mut out)?;
        assert_eq!(out.as_slice()?, [1]);
    }

    fn work_that_reads_poison_or_writes_part_of_it_fails_its_own_stream(rig: &Rig) {
        let good = rig.executor.zeros::<u32>(4)?;
        let gaps = Pitched { rows: 2, width: 1, src_pitch: 1, dst_pitch: 3 };
        let uses: [Use; 9] = [
            &|stream, y| stream.copy(&*y, &mut stream.zeros(4)?),
            &|stream, y| rig.blend(stream, 0, &*y, &mut stream.zeros(4)?),
            &|stream, y| rig.advance(stream, 0, y),
            &|stream, y| stream.fill(y.slice_mut(1..)?, 0),
            &|stream, y| stream.fill(y.slice_mut(2..)?.cast()?, 1u64),
            &|stream, y| stream.upload_into(&[0], y.slice_mut(..1)?),
            &|stream, y| stream.copy(good.slice(..3)?, y.slice_mut(..3)?),
            &|stream, y| stream.copy_2d(&good, y, gaps),
            &|stream, y| stream.external((&*y,), |_, _| Ok(())),
        ];
        for (work, settled) in uses.iter().flat_map(|work| [(work, false), (work, true)]) {
            let (stream, mut y) = (rig.executor.stream()?, rig.poisoned(4)?);
            if settled {
                assert_injected(stream.download(&y));
            }
            // The failure may come so soon that the call itself returns it.
            work(&stream, &mut y).unwrap_or_else(|error| assert_injected::<()>(Err(error)));
            assert_injected(stream.synchronize());
            assert_injected(rig.executor.download(&y));
        }
    }

    fn poison_spreads_to_what_is_computed_from_it(rig: &Rig) {
        let (stream, x) = (rig.executor.stream()?, rig.poisoned(4)?);
        let (mut y, hold) = (stream.zeros(4)?, Hold::on(&stream)?);
        rig.blend(&stream, 0, &x, &mut y)?;
        hold.release();
        assert_injected(rig.executor.download(&y));
    }

    fn a_fill_upload_or_copy_over_all_of_it_cures_poison(rig: &Rig) {
        let (stream, values) = (rig.executor.stream()?, [7u32; 4096]);
        let (good, pinned) = (stream.upload(&values)?, rig.executor.host_buffer_from(&values)?);
        let wide = |y: &mut Buffer<u32>| stream.fill(y.view_mut().cast()?, [1u32, 7]);
        let cures: [Use; 7] = [
            &|stream, y| stream.fill(y, 7),
            &|stream, y| stream.fill(y.slice_mut(..)?, 7),
            &|_, y| wide(y),
            &|stream, y| stream.upload_into(&values, y),
            &|stream, y| stream.copy(&good, y),
            &|stream, y| stream.copy_to_device(&pinned, y),
            &|stream, y| stream.executor().upload_into(&values, y),
        ];
        for (cure, settled) in cures.iter().flat_map(|cure| [(cure, false), (cure, true)]) {
            let mut y = rig.poisoned(values.len())?;
            if settled {
                assert_injected(stream.download(&y));
            }
            cure(&stream, &mut y)?;
            rig.advance(&stream, 0, &mut y)?;
            assert_eq!(rig.executor.download(y.slice(4095..)?)?, [7 * 31]);
        }
    }

    fn both_parts_of_split_poison_are_poisoned_and_cured_apart(rig: &Rig) {
        let (mut front, back) = rig.poisoned(4)?.split(2)?;
        assert_injected(rig.executor.download(&front));
        rig.executor.fill(&mut front, 3)?;
        assert_eq!(rig.executor.download(&front)?, [3, 3]);
        assert_injected(rig.executor.download(&back));
    }

    fn a_skipped_read_neither_poisons_nor_fails_a_later_writer(rig: &Rig) {
        let [reader, writer] = rig.streams()?;
        let (mut x, mut y) = (rig.executor.upload(&[1, 2])?, reader.zeros(2)?);
        let hold = Hold::on(&reader)?;
        reader.copy(&x, &mut y)?;
        rig.advance(&writer, 0, x.slice_mut(1..)?)?;
        hold.fail();
        assert_eq!(writer.download(&x)?, [1, 62]);
    }

    fn an_old_buffers_bytes_stay_hidden_when_the_zeroing_is_skipped(rig: &Rig) {
        let recorder = rig.executor.recorder();
        let index = recorder.constant(rig.executor.upload(&[1])?)?;
        let mut y = recorder.slot::<u32>("y", 64)?;
        recorder.case(&index, 2, |n| if n == 0 { recorder.fill(&mut y, 0) } else { Ok(()) })?;
        let not_taken = recorder.finish()?;
        let no_cures: [Use; 5] = [
            &|stream, y| stream.fill(y.view_mut().split_at(0)?.0, 0),
            &|stream, y| stream.upload_into(&[], y.slice_mut(64..)?),
            &|stream, y| stream.fill(&mut y.split_off(1)?, 0),
            &|stream, y| stream.submit(&not_taken, [Binding::write("y", y)]),
            &|stream, y| stream.external((y,), |_, _| Ok(())),
        ];
        for no_cure in no_cures {
            let [failed, other] = rig.streams()?;
            drop(rig.executor.upload(&[7u32; 64])?);
            let hold = Hold::on(&failed)?;
            let mut y = failed.zeros::<u32>(64)?;
            hold.fail();
            no_cure(&other, &mut y).unwrap_or_else(|error| assert_injected::<()>(Err(error)));
            assert_injected(rig.executor.download(&y.park().resume()?));
        }
    }

    fn failure_does_not_pass_through_reused_memory(rig: &Rig) {
        let (stream, y) = (rig.executor.stream()?, rig.poisoned(64)?);
        assert_injected(rig.executor.synchronize());
        let address = y.address();
        drop(y);
        // SAFETY: only the half that is filled is read.
        let mut reused = unsafe { stream.uninit::<u32>(64)? };
        assert_eq!(reused.address(), address);
        stream.fill(reused.slice_mut(..32)?, 5)?;
        assert_eq!(stream.download(reused.slice(..32)?)?, [5; 32]);
    }
);
