//! Infeed and outfeed in command buffers.

use se_core::{Binding, Buffer, CommandBuffer, ErrorKind, Result, Sink, Stream};
use se_transfer::{ArrayLiteral, Infeed, Outfeed};

use super::control_flow::count_down;
use super::infeed::{contents, items, number, woken_by};
use super::literals::{NESTED, random, shape};
use crate::rig::{Rig, advanced};
use crate::runner::cases;
use crate::support::*;

fn feeds(rig: &Rig) -> Result<(Infeed, Outfeed)> {
    Ok((Infeed::of(&rig.executor)?, Outfeed::of(&rig.executor)?))
}

fn take(infeed: &Infeed, sink: &Sink, x: &mut Buffer<u32>) -> Result<()> {
    infeed.receive_into_arrays(sink, &shape("u32[]"), &mut [x.view_mut().cast()?])
}

fn send(outfeed: &Outfeed, sink: &Sink, x: &Buffer<u32>) -> Result<()> {
    outfeed.send_arrays(sink, &shape("u32[]"), &[x.view().cast()?])
}

/// A loop that sends `advanced(x, 1)` for each `x` that it takes.
fn relay(rig: &Rig, infeed: &Infeed, outfeed: &Outfeed) -> Result<CommandBuffer> {
    let recorder = rig.executor.recorder();
    let (mut left, mut x) = (recorder.slot("left", 1)?, recorder.zeros(1)?);
    count_down(rig, &recorder, &mut left, || {
        take(infeed, &recorder, &mut x)?;
        rig.advance(&recorder, 1, &mut x)?;
        send(outfeed, &recorder, &x)
    })?;
    recorder.finish()
}

fn run_relay(stream: &Stream, relay: &CommandBuffer, rounds: u32) -> Result<()> {
    stream.submit(relay, [Binding::write("left", &mut stream.upload(&[rounds + 1])?)])
}

cases!(
    fn a_loop_takes_and_sends_an_item_each_round_through_full_feeds(rig: &Rig) {
        let ((infeed, outfeed), stream) = (feeds(rig)?, rig.executor.stream()?);
        infeed.set_capacity(items(1));
        outfeed.set_capacity(items(1));
        let relay = relay(rig, &infeed, &outfeed)?;
        [7, 0, 13].into_iter().try_for_each(|rounds| run_relay(&stream, &relay, rounds))?;
        drop(relay);
        on_threads(2, |thread| {
            for value in 0..20 {
                match thread {
                    0 => infeed.push(&number(value))?,
                    _ => assert_eq!(outfeed.receive()?, number(advanced(value, 1))),
                }
            }
            Ok(())
        })?;
        stream.synchronize()?;
        assert!(infeed.is_empty() && outfeed.is_empty());
    }

    fn tuples_tokens_and_empty_arrays_pass_through_a_nested_command_buffer(rig: &Rig) {
        let ((infeed, outfeed), stream) = (feeds(rig)?, rig.executor.stream()?);
        for shape in [NESTED, "()", "token[]", "f32[0]"].map(shape) {
            let recorder = rig.executor.recorder();
            let like = se_transfer::ShapedBuffer::zeros(&stream, &shape)?;
            let arrays = like.arrays().into_iter().map(|array| recorder.zeros::<u8>(array.len()));
            let mut arrays = arrays.collect::<Result<Vec<_>>>()?;
            let mut views: Vec<_> = arrays.iter_mut().map(Buffer::view_mut).collect();
            infeed.receive_into_arrays(&recorder, &shape, &mut views)?;
            let views: Vec<_> = arrays.iter().map(Buffer::view).collect();
            outfeed.send_arrays(&recorder, &shape, &views)?;
            let (once, twice) = (recorder.finish()?, rig.executor.recorder());
            (0..2).try_for_each(|_| twice.submit(&once, []))?;
            stream.submit(&twice.finish()?, [])?;
            for seed in 0..2 {
                infeed.push(&random(seed, &shape))?;
                assert_eq!(outfeed.receive()?, random(seed, &shape));
            }
        }
    }

    fn a_take_converts_the_layout_and_cures_poison(rig: &Rig) {
        let ((infeed, _), recorder) = (feeds(rig)?, rig.executor.recorder());
        let mut slot = recorder.slot::<u32>("x", 4)?;
        let views = &mut [slot.view_mut().cast()?];
        infeed.receive_into_arrays(&recorder, &shape("u32[2,2]{0,1}"), views)?;
        let (stream, mut x) = (rig.executor.stream()?, rig.poisoned(4)?);
        stream.submit(&recorder.finish()?, [Binding::write("x", &mut x)])?;
        infeed.push(&ArrayLiteral::from_vec(&[2, 2], vec![1u32, 2, 3, 4])?.into())?;
        assert_eq!(stream.download(&x)?, [1, 3, 2, 4]);
    }

    fn a_blocking_receive_comes_after_the_takes_of_a_submission_on_its_stream(rig: &Rig) {
        let ((infeed, outfeed), [stream, other]) = (feeds(rig)?, rig.streams()?);
        let relay = relay(rig, &infeed, &outfeed)?;
        let next = |stream| contents(&infeed.receive(stream, &shape("u32[]"))?);
        (0..5).try_for_each(|value| infeed.push(&number(value)))?;
        assert_eq!(next(&stream)?, number(0), "recording alone claims nothing");
        let hold = Hold::on(&stream)?;
        run_relay(&stream, &relay, 2)?;
        assert_eq!(next(&other)?, number(1));
        assert_eq!(assert_waits_for(hold, || next(&stream))?, number(4));
        let sent = [outfeed.receive()?, outfeed.receive()?];
        assert_eq!(sent, [2, 3].map(|value| number(advanced(value, 1))));
    }

    fn a_branch_that_is_not_taken_takes_and_sends_nothing(rig: &Rig) {
        let ((infeed, outfeed), recorder) = (feeds(rig)?, rig.executor.recorder());
        let mut x = recorder.zeros(1)?;
        recorder.case(&recorder.zeros(1)?, 2, |branch| match branch {
            0 => Ok(()),
            _ => take(&infeed, &recorder, &mut x).and(send(&outfeed, &recorder, &x)),
        })?;
        let stream = rig.executor.stream()?;
        infeed.push(&number(1))?;
        stream.submit(&recorder.finish()?, [])?;
        assert_eq!(contents(&infeed.receive(&stream, &shape("u32[]"))?)?, number(1));
        stream.synchronize()?;
        assert!(outfeed.is_empty());
    }

    fn a_skipped_submission_leaves_its_items_and_wakes_the_consumer(rig: &Rig) {
        let ((infeed, outfeed), stream) = (feeds(rig)?, rig.executor.stream()?);
        let (relay, hold) = (relay(rig, &infeed, &outfeed)?, Hold::on(&stream)?);
        infeed.push(&number(1))?;
        let mut left = rig.executor.upload(&[2u32])?;
        stream.submit(&relay, [Binding::write("left", &mut left)])?;
        assert_injected(woken_by(|| hold.fail(), || outfeed.receive()));
        assert_injected(stream.submit(&relay, [Binding::write("left", &mut left)]));
        assert_eq!((infeed.len(), outfeed.len()), (1, 0));
    }

    fn a_failure_reaches_the_consumer_only_for_the_sends_that_it_cut_off(rig: &Rig) {
        let ((_, outfeed), recorder) = (feeds(rig)?, rig.executor.recorder());
        let x = recorder.zeros(1)?;
        send(&outfeed, &recorder, &x)?;
        recorder.host_step(&[], &mut [], |_, _, _| anyhow::bail!(INJECTED))?;
        send(&outfeed, &recorder, &x)?;
        let stream = rig.executor.stream()?;
        stream.submit(&recorder.finish()?, [])?;
        assert_injected(stream.synchronize());
        assert_eq!(outfeed.receive()?, number(0));
        assert_injected(outfeed.receive());
        assert!(outfeed.is_empty());
    }

    fn a_mismatch_a_time_out_or_closing_ends_a_loop(rig: &Rig) {
        let (infeed, outfeed) = feeds(rig)?;
        let ends_with = |infeed: &Infeed, words: &[&str]| -> Result<()> {
            let stream = rig.executor.stream()?;
            run_relay(&stream, &relay(rig, infeed, &outfeed)?, 5)?;
            assert_error(stream.synchronize(), ErrorKind::WorkFailed, words);
            assert_eq!(outfeed.receive()?, number(1));
            assert_error(outfeed.receive(), ErrorKind::WorkFailed, words);
            Ok(())
        };
        infeed.push(&number(0))?;
        ends_with(&infeed.with_timeout(GLANCE), &["infeed", "no item within"])?;
        infeed.push(&number(0))?;
        infeed.push(&random(0, &shape("f32[2]")))?;
        ends_with(&infeed, &["f32[2]", "u32[]"])?;
        infeed.reset();
        infeed.push(&number(0))?;
        infeed.close();
        ends_with(&infeed, &["closed"])?;
    }

    fn a_reset_keeps_the_error_of_an_earlier_submission_out_of_the_outfeed(rig: &Rig) {
        let ((infeed, outfeed), stream) = (feeds(rig)?, rig.executor.stream()?);
        run_relay(&stream, &relay(rig, &infeed, &outfeed)?, 1)?;
        outfeed.reset();
        infeed.close();
        assert_error(stream.synchronize(), ErrorKind::WorkFailed, &["closed"]);
        assert!(outfeed.is_empty());
    }

    fn a_recorder_refuses_what_a_stream_refuses(rig: &Rig) {
        let ((infeed, outfeed), recorder) = (feeds(rig)?, rig.executor.recorder());
        assert_invalid(take(&infeed, &recorder, &mut recorder.zeros(2)?), &["4 bytes", "8"]);
        assert_invalid(send(&outfeed, &recorder, &rig.executor.zeros(1)?), &["this recorder"]);
        let mut constant = recorder.constant(rig.executor.zeros(1)?)?;
        assert_invalid(take(&infeed, &recorder, &mut constant), &["constant"]);
        let foreign = rig.sibling(0)?.executor.recorder();
        assert_invalid(send(&outfeed, &foreign, &foreign.zeros(1)?), &["another executor"]);
        let stream = rig.executor.stream()?;
        stream.submit(&recorder.finish()?, [])?;
        stream.synchronize()?;
        assert!(outfeed.is_empty());
    }
);
