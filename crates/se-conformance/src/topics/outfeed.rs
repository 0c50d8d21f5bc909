//! The outfeed.

use se_core::{ErrorKind, Result, Stream, error};
use se_transfer::{Infeed, Literal, Outfeed, ShapedBuffer, TransferManager};

use super::infeed::{items, number, woken_by};
use super::literals::{NESTED, random, shape};
use crate::rig::advanced;
use crate::runner::cases;
use crate::support::*;

fn send(outfeed: &Outfeed, stream: &Stream, literal: &Literal) -> Result<()> {
    outfeed.send(stream, &TransferManager::of(stream.executor())?.upload(stream, literal)?)
}

cases!(
    fn items_are_what_the_buffer_held_at_each_send(rig: &Rig) {
        let (outfeed, stream) = (Outfeed::of(&rig.executor)?, rig.executor.stream()?);
        outfeed.set_capacity(items(3));
        let mut buffer = ShapedBuffer::zeros(&stream, &shape("u32[]"))?;
        for step in 0..20 {
            rig.advance(&stream, step, buffer.array_mut(0)?)?;
            match step % 3 {
                0 => outfeed.send_arrays(&stream, buffer.shape(), &buffer.arrays())?,
                _ => outfeed.send(&stream, &buffer)?,
            }
        }
        drop((outfeed, buffer, stream));
        assert!(Outfeed::of(&rig.sibling(0)?.executor)?.is_empty());
        let mut value = 0;
        for step in 0..20 {
            value = advanced(value, step);
            assert_eq!(Outfeed::of(&rig.executor)?.receive()?, number(value));
        }
    }

    fn tuples_of_several_streams_arrive_whole(rig: &Rig) {
        let outfeed = Outfeed::of(&rig.executor)?;
        let shapes = [NESTED, "()", "token[]", "f32[0]"].map(shape);
        on_threads(4, |index| {
            let stream = rig.executor.stream()?;
            Ok((0..5)
                .try_for_each(|seed| send(&outfeed, &stream, &random(seed, &shapes[index])))?)
        })?;
        let mut seeds = [0; 4];
        for _ in 0..20 {
            let literal = outfeed.receive()?;
            let index = shapes.iter().position(|shape| *shape == literal.shape()).unwrap();
            assert_eq!(literal, random(seeds[index], &shapes[index]));
            seeds[index] += 1;
        }
    }

    fn threads_that_share_a_stream_get_through_a_feed_of_one_item(rig: &Rig) {
        const SENDS: usize = 300;
        let outfeed = Outfeed::of(&rig.executor)?.with_timeout(PATIENCE);
        outfeed.set_capacity(items(1));
        let stream = rig.executor.stream()?;
        let buffer = TransferManager::of(&rig.executor)?.upload(&stream, &number(7))?;
        on_threads(4, |index| {
            for _ in 0..SENDS {
                if index > 0 {
                    outfeed.send(&stream, &buffer)?;
                } else {
                    for _ in 0..3 {
                        assert_eq!(outfeed.receive()?, number(7));
                    }
                }
            }
            Ok(())
        })?;
    }

    fn a_callback_can_enqueue_both_feeds_on_untracked_views(rig: &Rig) {
        let (infeed, outfeed) = (Infeed::of(&rig.executor)?, Outfeed::of(&rig.executor)?);
        let (stream, pair) = (rig.executor.stream()?, shape("(u16[3], token[], s8[])"));
        let (mut scratch, literal) = (stream.zeros::<u8>(7)?, random(1, &pair));
        let sender = outfeed.clone();
        infeed.push(&literal)?;
        // SAFETY: the address is used only on the given stream, where the infeed writes all of it.
        unsafe {
            stream.callback_with(&[], &mut [scratch.view_mut()], move |stream, addresses| {
                let mut arrays = addresses[0].view_mut::<u8>()?.disjoint(&[0..6, 6..7])?;
                infeed.receive_into_arrays(stream, &pair, &mut arrays)?;
                Ok(sender.send_arrays(stream, &pair, &[arrays[0].view(), arrays[1].view()])?)
            })?;
        }
        assert_eq!(outfeed.receive()?, literal);
        stream.synchronize()?;
    }

    fn a_consumer_can_ask_for_a_layout_and_a_mismatch_shows_both_shapes(rig: &Rig) {
        let (outfeed, stream) = (Outfeed::of(&rig.executor)?, rig.executor.stream()?);
        let rows = random(1, &shape("s16[2,3]"));
        send(&outfeed, &stream, &rows)?;
        assert_invalid(
            outfeed.receive_as(&shape("s16[3,2]")),
            &["outfeed", "s16[2,3]", "s16[3,2]"],
        );
        let columns = outfeed.receive_as(&shape("s16[2,3]{0,1}"))?;
        assert_eq!(columns, rows.as_array()?.to_layout(&[0, 1], None)?.into());
        let short = stream.zeros::<u8>(3)?;
        assert_invalid(
            outfeed.send_arrays(&stream, &shape("u32[]"), &[short.view()]),
            &["4 bytes", "3"],
        );
    }

    fn a_full_outfeed_holds_its_producer_and_no_other_stream(rig: &Rig) {
        let (outfeed, [stream, other]) = (Outfeed::of(&rig.executor)?, rig.streams()?);
        outfeed.set_capacity(items(1));
        (0..2).try_for_each(|value| send(&outfeed, &stream, &number(value)))?;
        assert_eq!(other.download(&other.zeros::<u8>(1)?)?, [0]);
        assert_pending(&stream.record());
        assert_eq!(outfeed.receive()?, number(0));
        stream.synchronize()?;
        let timed_out = send(&outfeed.with_timeout(GLANCE), &other, &number(2));
        assert_error(
            timed_out.and_then(|()| other.synchronize()),
            ErrorKind::WorkFailed,
            &["no room"],
        );
        assert_eq!(outfeed.receive()?, number(1));
    }

    fn the_consumer_gets_the_error_of_a_send_that_was_skipped(rig: &Rig) {
        let (outfeed, [doomed, reader, stream]) = (Outfeed::of(&rig.executor)?, rig.streams()?);
        outfeed.set_capacity(items(1));
        let hold = Hold::on(&doomed)?;
        send(&outfeed, &doomed, &number(1))?;
        assert_injected(woken_by(|| hold.fail(), || outfeed.receive()));

        let poisoned = ShapedBuffer::from_buffer("u32[]".parse()?, rig.poisoned(1)?)?;
        assert_injected(outfeed.send(&reader, &poisoned).and_then(|()| reader.synchronize()));
        assert_injected(outfeed.receive());
        send(&outfeed, &stream, &number(2))?;
        assert_eq!(outfeed.receive()?, number(2));
    }

    fn closing_or_failing_wakes_every_waiter_with_the_reason(rig: &Rig) {
        let (outfeed, stream) = (Outfeed::of(&rig.executor)?, rig.executor.stream()?);
        assert_error(outfeed.with_timeout(GLANCE).receive(), ErrorKind::TimedOut, &["outfeed"]);
        let woken = woken_by(|| outfeed.fail(&error!(Io, "disk lost")), || outfeed.receive());
        assert_error(woken, ErrorKind::Io, &["disk lost"]);
        assert_error(send(&outfeed, &stream, &number(0)), ErrorKind::Io, &["disk lost"]);

        outfeed.reset();
        outfeed.set_capacity(items(1));
        send(&outfeed, &stream, &number(1))?;
        stream.synchronize()?;
        send(&outfeed, &stream, &number(2))?;
        assert_error(
            woken_by(|| outfeed.close(), || stream.synchronize()),
            ErrorKind::WorkFailed,
            &["closed"],
        );
        assert_eq!(outfeed.receive()?, number(1));
        assert_error(outfeed.receive(), ErrorKind::WorkFailed, &["closed"]);
        assert_error(outfeed.receive(), ErrorKind::FailedPrecondition, &["closed"]);
    }

    fn sends_that_were_enqueued_before_closing_arrive(rig: &Rig) {
        let (outfeed, stream) = (Outfeed::of(&rig.executor)?, rig.executor.stream()?);
        let (recorder, scalar) = (rig.executor.recorder(), shape("u32[]"));
        let three = recorder.constant(rig.executor.upload(&[3u32])?)?;
        outfeed.send_arrays(&recorder, &scalar, &[three.view().cast()?])?;
        let (recorded, two) = (recorder.finish()?, rig.executor.upload(&[2u32])?);

        let hold = Hold::on(&stream)?;
        send(&outfeed, &stream, &number(1))?;
        outfeed.send_arrays(&stream, &scalar, &[two.view().cast()?])?;
        stream.submit(&recorded, [])?;
        outfeed.close();
        assert_error(
            send(&outfeed, &stream, &number(4)),
            ErrorKind::FailedPrecondition,
            &["closed"],
        );
        assert_eq!(assert_waits_for(hold, || outfeed.receive())?, number(1));
        assert_eq!([outfeed.receive()?, outfeed.receive()?], [number(2), number(3)]);
        assert_error(outfeed.receive(), ErrorKind::FailedPrecondition, &["closed"]);
        stream.synchronize()?;
    }

    fn a_send_that_is_submitted_after_closing_is_refused_while_earlier_ones_arrive(rig: &Rig) {
        let (outfeed, [early, late]) = (Outfeed::of(&rig.executor)?, rig.streams()?);
        let recorder = rig.executor.recorder();
        let two = recorder.constant(rig.executor.upload(&[2u32])?)?;
        outfeed.send_arrays(&recorder, &shape("u32[]"), &[two.view().cast()?])?;
        let recorded = recorder.finish()?;

        let hold = Hold::on(&early)?;
        send(&outfeed, &early, &number(1))?;
        outfeed.close();
        late.submit(&recorded, [])?;
        assert_error(late.synchronize(), ErrorKind::WorkFailed, &["closed"]);
        early.submit(&recorded, [])?;
        hold.release();
        assert_error(early.synchronize(), ErrorKind::WorkFailed, &["closed"]);
        assert_eq!(outfeed.receive()?, number(1));
        assert_error(outfeed.receive(), ErrorKind::FailedPrecondition, &["closed"]);
    }

    fn sends_that_wait_in_line_arrive_if_there_is_room_at_closing(rig: &Rig) {
        let (outfeed, streams) = (Outfeed::of(&rig.executor)?, rig.streams::<16>()?);
        outfeed.set_capacity(items(1));
        streams.iter().try_for_each(|stream| send(&outfeed, stream, &number(1)))?;
        std::thread::sleep(GLANCE);
        outfeed.set_capacity(items(streams.len()));
        outfeed.close();
        for _ in &streams {
            assert_eq!(outfeed.receive()?, number(1));
        }
    }
);
