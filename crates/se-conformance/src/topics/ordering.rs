//! The order that buffers give to streams.

use se_core::{Buffer, Result, Stream};

use crate::rig::{advanced, iota};
use crate::runner::cases;
use crate::support::*;

cases!(
    fn a_read_follows_a_write_on_another_stream(rig: &Rig) {
        let [writer, reader] = rig.streams()?;
        let (mut x, mut y) = (writer.zeros(4)?, reader.zeros(4)?);
        let hold = Hold::on(&writer)?;
        rig.advance(&writer, 7, &mut x)?;
        reader.copy(&x, &mut y)?;
        assert_eq!(assert_waits_for(hold, || reader.download(&y))?, [7; 4]);
    }

    fn a_write_of_any_kind_follows_reads_and_writes_on_other_streams(rig: &Rig) {
        type Write<'a> = &'a dyn Fn(&Stream, &mut Buffer<u32>) -> Result<()>;
        let nines = rig.executor.upload(&[9u32; 2])?;
        let writes: [(Write, u32); 4] = [
            (&|stream, x| stream.fill(x, 9), 9),
            (&|stream, x| stream.upload_into(&[9; 2], x), 9),
            (&|stream, x| stream.copy(&nines, x), 9),
            (&|stream, x| rig.advance(stream, 9, x), advanced(1, 9)),
        ];
        for (write, expected) in writes {
            let [earlier, later] = rig.streams()?;
            let (mut x, mut y) = (rig.executor.upload(&[1; 2])?, earlier.zeros(2)?);
            let hold = Hold::on(&earlier)?;
            earlier.copy(&x, &mut y)?;
            write(&later, &mut x)?;
            assert_waits_for(hold, || later.synchronize())?;
            assert_eq!([later.download(&y)?, later.download(&x)?], [[1; 2], [expected; 2]]);

            let hold = Hold::on(&earlier)?;
            earlier.fill(&mut x, 1)?;
            write(&later, &mut x)?;
            assert_eq!(assert_waits_for(hold, || later.download(&x))?, [expected; 2]);
        }
    }

    fn a_write_follows_each_of_many_readers(rig: &Rig) {
        let (readers, writer) = (rig.streams::<10>()?, rig.executor.stream()?);
        let mut x = rig.executor.upload(&[1u32])?;
        let mut held = Vec::new();
        for reader in &readers {
            let (hold, mut y) = (Hold::on(reader)?, reader.zeros(1)?);
            reader.copy(&x, &mut y)?;
            held.push((hold, y));
        }
        writer.fill(&mut x, 2)?;
        fastrand::Rng::with_seed(1).shuffle(&mut held);
        for (hold, y) in held {
            assert!(!writer.record().is_complete()?);
            hold.release();
            assert_eq!(rig.executor.download(&y)?, [1]);
        }
        assert_eq!(writer.download(&x)?, [2]);
    }

    fn two_reads_are_not_ordered(rig: &Rig) {
        let [held, free] = rig.streams()?;
        let (x, _hold) = (rig.executor.upload(&[3u32])?, Hold::on(&held)?);
        let (mut y, mut z) = (held.zeros(1)?, free.zeros(1)?);
        held.copy(&x, &mut y)?;
        free.copy(&x, &mut z)?;
        assert_eq!([free.download(&z)?, free.download(&x)?], [[3], [3]]);
    }

    fn the_parts_of_a_split_buffer_are_not_ordered(rig: &Rig) {
        let [held, free] = rig.streams()?;
        let (mut front, mut back) = rig.executor.upload(&iota(4))?.split(1)?;
        let hold = Hold::on(&held)?;
        held.fill(&mut front, 9)?;
        rig.advance(&free, 0, &mut back)?;
        assert_eq!(free.download(&back)?, [31, 62, 93]);
        assert_eq!(assert_waits_for(hold, || free.download(&front))?, [9]);
    }

    fn parts_follow_the_work_on_what_they_were_split_from(rig: &Rig) {
        let [held, other] = rig.streams()?;
        for part in 0..3 {
            let (mut first, hold) = (held.zeros::<u32>(3)?, Hold::on(&held)?);
            held.fill(&mut first, 9)?;
            let (second, third) = first.split_off(1)?.split(1)?;
            let parts = [first, second, third];
            assert_eq!(assert_waits_for(hold, || other.download(&parts[part]))?, [9]);
        }
    }

    fn inferred_order_never_covers_a_later_callback(rig: &Rig) {
        let [writer, reader] = rig.streams()?;
        let (mut x, mut y) = (writer.zeros(1)?, reader.zeros(1)?);
        rig.advance(&writer, 7, &mut x)?;
        let _later = Hold::on(&writer)?;
        rig.blend(&reader, 0, &x, &mut y)?;
        assert_eq!(reader.download(&y)?, [7]);
    }

    fn streams_that_take_turns_on_one_buffer_keep_the_order_of_enqueueing(rig: &Rig) {
        let (streams, mut y) = (rig.streams::<3>()?, rig.executor.zeros(40)?);
        for (salt, stream) in (0..300).zip(streams.iter().cycle()) {
            rig.advance(stream, salt, &mut y)?;
        }
        assert_eq!(rig.executor.download(&y)?, [(0..300).fold(0, advanced); 40]);
    }

    fn threads_may_write_disjoint_views_of_one_buffer_at_once(rig: &Rig) {
        let mut arena = rig.executor.zeros::<u32>(12)?;
        let views = arena.view_mut().disjoint(&[8..12, 0..4, 4..8])?;
        let views: Vec<_> = views.into_iter().map(parking_lot::Mutex::new).collect();
        on_threads(3, |thread| {
            let (stream, mut view) = (rig.executor.stream()?, views[thread].lock());
            Ok((0..100).try_for_each(|salt| rig.advance(&stream, salt, &mut *view))?)
        })?;
        assert_eq!(rig.executor.download(&arena)?, [(0..100).fold(0, advanced); 12]);
    }

    fn the_executors_blocking_calls_follow_streams_and_are_seen_by_all(rig: &Rig) {
        let (executor, [held, other]) = (&rig.executor, rig.streams()?);
        let (mut x, mut y) = (executor.zeros::<u32>(2)?, executor.zeros::<u32>(2)?);
        let hold = Hold::on(&held)?;
        held.fill(&mut x, 1)?;
        assert_waits_for(hold, || executor.upload_into(&[2], x.slice_mut(1..)?))?;
        executor.copy(&x, &mut y)?;
        executor.fill(y.slice_mut(..1)?, 3)?;
        // SAFETY: the buffer lives, and the calls that wrote it have returned.
        assert_eq!(other.download(unsafe { y.address().view::<u32>()? })?, [3, 2]);
        let mut out = [0; 2];
        executor.download_into(&x, &mut out)?;
        assert_eq!(out, [1, 2]);
    }
);
