//! The infeed.

use std::time::Duration;

use se_core::{ErrorKind, Result, Stream, error};
use se_transfer::{ArrayLiteral, Capacity, Infeed, Literal, ShapedBuffer, TransferManager};

use super::literals::{NESTED, random, shape};
use crate::runner::cases;
use crate::support::*;

pub(super) fn number(value: u32) -> Literal {
    ArrayLiteral::scalar(value).into()
}

pub(super) fn contents(buffer: &ShapedBuffer) -> Result<Literal> {
    TransferManager::of(buffer.executor())?.download_blocking(buffer)
}

fn next(infeed: &Infeed, stream: &Stream) -> Result<Literal> {
    contents(&infeed.receive(stream, &shape("u32[]"))?)
}

pub(super) fn items(items: usize) -> Capacity {
    Capacity { items, ..Capacity::default() }
}

/// Asserts that `blocked` does not end before `wake` is called, and gives its result.
pub(super) fn woken_by<R: Send>(wake: impl FnOnce(), blocked: impl FnOnce() -> R + Send) -> R {
    std::thread::scope(|scope| {
        let thread = scope.spawn(blocked);
        std::thread::sleep(GLANCE);
        let early = thread.is_finished();
        wake();
        assert!(!early, "the call returned with nothing to wake it");
        thread.join().unwrap()
    })
}

cases!(
    fn items_arrive_in_order_on_their_own_device_and_outlive_the_handle(rig: &Rig) {
        (0..5).try_for_each(|value| Infeed::of(&rig.executor)?.push(&number(value)))?;
        assert!(Infeed::of(&rig.sibling(0)?.executor)?.is_empty());
        let (infeed, stream) = (Infeed::of(&rig.executor)?, rig.executor.stream()?);
        for value in 0..5 {
            assert_eq!(next(&infeed, &stream)?, number(value));
        }
        let elsewhere = rig.sibling(0)?.executor.stream()?;
        assert_invalid(next(&infeed, &elsewhere), &["another executor"]);
    }

    fn unread_items_do_not_keep_the_executor_open(rig: &Rig) {
        let executor = rig.platform().private_executor(0, &rig.harness().options())?;
        Infeed::of(&executor)?.push(&number(1))?;
        let state = std::sync::Arc::downgrade(&executor.state::<u8>());
        drop(executor);
        eventually(|| state.strong_count() == 0);
    }

    fn nested_tuples_tokens_and_empty_arrays_pass_both_kinds_of_take(rig: &Rig) {
        let (infeed, stream) = (Infeed::of(&rig.executor)?, rig.executor.stream()?);
        for shape in [NESTED, "()", "token[]", "f32[0]"].map(shape) {
            let mut buffer = ShapedBuffer::zeros(&stream, &shape)?;
            infeed.receive_into(&stream, &mut buffer)?;
            [1, 2].into_iter().try_for_each(|seed| infeed.push(&random(seed, &shape)))?;
            assert_eq!(contents(&infeed.receive(&stream, &shape)?)?, random(2, &shape));
            assert_eq!(contents(&buffer)?, random(1, &shape));
        }
    }

    fn tuples_of_several_producers_arrive_whole_and_in_the_order_of_each(rig: &Rig) {
        let (infeed, stream) = (Infeed::of(&rig.executor)?, rig.executor.stream()?);
        infeed.set_capacity(items(2));
        let tuple =
            |id: u32| Literal::tuple([number(id), random(id.into(), &shape("(u8[99], f64[7])"))]);
        on_threads(4, |thread| {
            if thread < 3 {
                return Ok(
                    (0..20).try_for_each(|step| infeed.push(&tuple(3 * step + thread as u32)?))?
                );
            }
            let mut expected = [0, 1, 2];
            for _ in 0..60 {
                let literal = contents(&infeed.receive(&stream, &tuple(0)?.shape())?)?;
                let id: u32 = literal.arrays().next().unwrap().get(&[])?;
                assert_eq!((id, literal), (expected[id as usize % 3], tuple(id)?));
                expected[id as usize % 3] += 3;
            }
            Ok(())
        })?;
    }

    fn receiving_hands_over_the_buffer_that_the_producer_wrote(rig: &Rig) {
        let (infeed, stream) = (Infeed::of(&rig.executor)?, rig.executor.stream()?);
        infeed.push(&random(1, &shape("f32[1000]")))?;
        let (before, _hold) = (rig.executor.pool_stats(), Hold::on(&stream)?);
        let buffer = infeed.receive(&stream, &shape("f32[1000]"))?;
        assert_eq!(rig.executor.pool_stats(), before);
        // The held stream could not have made a copy.
        assert_eq!(contents(&buffer)?, random(1, &shape("f32[1000]")));
    }

    fn raw_bytes_are_taken_as_any_array_of_their_size(rig: &Rig) {
        let (infeed, stream) = (Infeed::of(&rig.executor)?, rig.executor.stream()?);
        [7u32, 8].into_iter().try_for_each(|value| infeed.push_bytes(&value.to_ne_bytes()))?;
        assert_invalid(infeed.receive(&stream, &shape("u32[2]")), &["4 raw bytes", "u32[2]"]);
        assert_eq!(next(&infeed, &stream)?, number(7));
        let mut buffer = ShapedBuffer::zeros(&stream, &shape("u32[]"))?;
        infeed.receive_into(&stream, &mut buffer)?;
        assert_eq!(contents(&buffer)?, number(8));
    }

    fn an_item_arrives_in_the_layout_that_the_consumer_asks_for(rig: &Rig) {
        let (infeed, stream) = (Infeed::of(&rig.executor)?, rig.executor.stream()?);
        let (rows, columns) = (shape("u8[2,3]"), shape("u8[2,3]{0,1}"));
        let matrix = ArrayLiteral::from_vec(&[2, 3], vec![1u8, 2, 3, 4, 5, 6])?.into();
        for pushed in [&rows, &columns] {
            (0..2).try_for_each(|_| infeed.push_as(&matrix, pushed))?;
            let mut buffer = ShapedBuffer::zeros(&stream, &columns)?;
            infeed.receive_into(&stream, &mut buffer)?;
            for buffer in [buffer, infeed.receive(&stream, &columns)?] {
                assert_eq!(stream.download(buffer.root())?, [1, 4, 2, 5, 3, 6]);
            }
        }
    }

    fn a_mismatch_shows_both_shapes_and_leaves_the_item(rig: &Rig) {
        let (infeed, [stream, doomed]) = (Infeed::of(&rig.executor)?, rig.streams()?);
        infeed.push(&number(1))?;
        assert_invalid(infeed.receive(&stream, &shape("f32[2]")), &["infeed", "u32[]", "f32[2]"]);
        assert_invalid(infeed.push_as(&number(1), &shape("f32[2]")), &["u32[]", "f32[2]"]);
        infeed.receive_into(&doomed, &mut ShapedBuffer::zeros(&doomed, &shape("f32[2]"))?)?;
        assert_error(doomed.synchronize(), ErrorKind::WorkFailed, &["u32[]", "f32[2]"]);
        assert_eq!(next(&infeed, &stream)?, number(1));
    }

    fn the_producer_waits_until_the_stream_of_the_consumer_gets_to_an_item(rig: &Rig) {
        let (infeed, stream) = (Infeed::of(&rig.executor)?, rig.executor.stream()?);
        for capacity in [items(2), Capacity { items: 100, bytes: 8 }] {
            infeed.set_capacity(capacity);
            (0..2).try_for_each(|value| infeed.push(&number(value)))?;
            assert_error(
                infeed.with_timeout(GLANCE).push(&number(9)),
                ErrorKind::TimedOut,
                &["room"],
            );
            let hold = Hold::on(&stream)?;
            assert_eq!(next(&infeed, &stream)?, number(0));
            assert_waits_for(hold, || infeed.push(&number(2)))?;
            assert_eq!([next(&infeed, &stream)?, next(&infeed, &stream)?], [1, 2].map(number));
        }
        infeed.push(&random(1, &shape("u8[9]")))?;
    }

    fn memory_is_bounded_behind_a_slow_stream(rig: &Rig) {
        let (infeed, stream) = (Infeed::of(&rig.executor)?, rig.executor.stream()?);
        infeed.set_capacity(items(2));
        let literal = random(1, &shape("u32[1024]"));
        for _ in 0..40 {
            infeed.push(&literal)?;
            let mut batch = infeed.receive(&stream, &literal.shape())?;
            stream.callback(|| {
                std::thread::sleep(Duration::from_micros(500));
                Ok(())
            })?;
            rig.advance(&stream, 1, batch.array_mut(0)?)?;
        }
        let stats = rig.executor.pool_stats();
        assert!(stats.in_use + stats.cached <= 4 * 4096, "{stats:?}");
    }

    fn a_failed_transfer_gives_back_its_place(rig: &Rig) {
        let executor = rig.open(0, &rig.harness().options().memory_limit(1 << 16))?.executor;
        let infeed = Infeed::of(&executor)?.with_timeout(PATIENCE);
        infeed.set_capacity(items(1));
        assert_error(infeed.push_bytes(&[0; 1 << 17]), ErrorKind::OutOfMemory, &["infeed"]);
        infeed.push(&number(1))?;
        assert_eq!(next(&infeed, &executor.stream()?)?, number(1));
    }

    fn an_enqueued_wait_holds_its_own_stream_and_no_other(rig: &Rig) {
        let options = rig.harness().options();
        let rig = rig.open(
            0,
            &if rig.executor.description().memory_is_host { options.threads(1) } else { options },
        )?;
        let (infeed, [waiting, other]) = (Infeed::of(&rig.executor)?, rig.streams()?);
        let mut buffer = ShapedBuffer::zeros(&waiting, &shape("u32[]"))?;
        infeed.receive_into(&waiting, &mut buffer)?;
        rig.advance(&waiting, 1, buffer.array_mut(0)?)?;
        rig.advance(&other, 1, &mut other.zeros(8)?)?;
        other.record().wait_timeout(PATIENCE)?;
        assert_pending(&waiting.record());
        infeed.push(&number(2))?;
        assert_eq!(contents(&buffer)?, number(crate::rig::advanced(2, 1)));
    }

    fn a_skipped_take_leaves_its_item_and_poisons_its_buffer(rig: &Rig) {
        let (infeed, [stream, doomed]) = (Infeed::of(&rig.executor)?, rig.streams()?);
        let mut buffer = ShapedBuffer::zeros(&stream, &shape("u32[]"))?;
        infeed.push(&number(1))?;
        let hold = Hold::on(&doomed)?;
        infeed.receive_into(&doomed, &mut buffer)?;
        hold.fail();
        assert_injected(contents(&buffer));
        infeed.receive_into(&stream, &mut buffer)?;
        assert_eq!(contents(&buffer)?, number(1));
    }

    fn closing_wakes_producers_and_lets_consumers_drain(rig: &Rig) {
        let (infeed, stream) = (Infeed::of(&rig.executor)?, rig.executor.stream()?);
        let closed =
            |result: Result<()>| assert_error(result, ErrorKind::FailedPrecondition, &["closed"]);
        infeed.set_capacity(items(1));
        infeed.push(&number(1))?;
        closed(woken_by(|| infeed.close(), || infeed.push(&number(2))));
        assert_eq!(next(&infeed, &stream)?, number(1));
        closed(next(&infeed, &stream).map(drop));
        infeed.reset();
        closed(woken_by(|| infeed.close(), || next(&infeed, &stream).map(drop)));
    }

    fn failing_wakes_every_waiter_with_the_reason(rig: &Rig) {
        let (infeed, [stream, waiting]) = (Infeed::of(&rig.executor)?, rig.streams()?);
        infeed.receive_into(&waiting, &mut ShapedBuffer::zeros(&waiting, &shape("u32[]"))?)?;
        let woken = woken_by(|| infeed.fail(&error!(Io, "disk lost")), || next(&infeed, &stream));
        assert_error(woken, ErrorKind::Io, &["infeed", "disk lost"]);
        assert_error(waiting.synchronize(), ErrorKind::WorkFailed, &["disk lost"]);
        infeed.close();
        assert_error(infeed.push(&number(1)), ErrorKind::Io, &["disk lost"]);
        infeed.reset();
        infeed.push(&number(2))?;
        assert_eq!(next(&infeed, &stream)?, number(2));
    }

    fn a_take_can_time_out_and_cannot_wait_inside_a_callback(rig: &Rig) {
        let (infeed, [stream, first, second]) = (Infeed::of(&rig.executor)?, rig.streams()?);
        let hasty = infeed.with_timeout(GLANCE);
        assert_error(next(&hasty, &stream), ErrorKind::TimedOut, &["no item"]);
        hasty.receive_into(&first, &mut ShapedBuffer::zeros(&first, &shape("u32[]"))?)?;
        assert_error(first.synchronize(), ErrorKind::WorkFailed, &["no item within"]);
        second.callback(move || Ok(next(&infeed, &stream).map(drop)?))?;
        assert_error(second.synchronize(), ErrorKind::WorkFailed, &["cannot wait"]);
    }

    fn a_blocking_take_frees_its_place_without_waiting_for_later_takes_on_its_stream(rig: &Rig) {
        const TAKES: usize = 300;
        let infeed = Infeed::of(&rig.executor)?.with_timeout(PATIENCE);
        infeed.set_capacity(items(1));
        let (stream, pair) = (rig.executor.stream()?, shape("u32[2,2]{1,0}"));
        // Converting the layout leaves the other thread time to enqueue.
        let (item, columns) = (random(1, &pair), shape("u32[2,2]{0,1}"));
        on_threads(3, |index| {
            let mut buffer = ShapedBuffer::zeros(&stream, &pair)?;
            for _ in 0..TAKES {
                match index {
                    0 => (0..2).try_for_each(|_| infeed.push(&item))?,
                    1 => drop(infeed.receive(&stream, &columns)?),
                    _ => infeed.receive_into(&stream, &mut buffer).and(stream.synchronize())?,
                }
            }
            Ok(())
        })?;
        assert!(infeed.is_empty());
    }
);
