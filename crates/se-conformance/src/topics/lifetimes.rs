//! What is dropped while work still uses it.

use se_core::{Buffer, Result};

use super::copies::Owned;
use crate::rig::Rig;
use crate::runner::cases;
use crate::support::*;

/// A buffer that holds a token for as long as its memory lives.
fn watched(rig: &Rig, tokens: &Tokens) -> Result<Buffer<u32>> {
    let memory = rig.executor.upload(&[1u32, 2])?;
    // SAFETY: the memory is initialised, and its owner is used for nothing else.
    unsafe { rig.executor.import(memory.address(), (memory, tokens.issue())) }
}

cases!(
    fn a_dropped_buffer_is_not_reused_while_work_reads_it(rig: &Rig) {
        let [held, other] = rig.streams()?;
        let (x, mut y) = (rig.executor.upload(&[5u32; 64])?, rig.executor.zeros(64)?);
        let hold = Hold::on(&held)?;
        held.copy(&x, &mut y)?;
        drop(x);
        rig.executor.trim();
        let _churn = [other.zeros::<u32>(64)?, rig.executor.upload(&[9; 64])?];
        other.synchronize()?;
        hold.release();
        assert_eq!(held.download(&y)?, [5; 64]);
    }

    fn a_dropped_buffer_lives_until_every_stream_is_done_with_it(rig: &Rig) {
        let (streams, tokens) = (rig.streams::<3>()?, Tokens::default());
        let (x, mut holds) = (watched(rig, &tokens)?, Vec::new());
        for stream in &streams {
            holds.push(Hold::on(stream)?);
            stream.copy(&x, &mut stream.zeros(2)?)?;
        }
        drop(x);
        for (stream, hold) in streams.iter().zip(holds) {
            rig.executor.trim();
            assert_eq!(tokens.live(), 1);
            hold.release();
            stream.synchronize()?;
        }
        assert_eq!(tokens.live(), 0);
    }

    fn the_next_allocation_completed_wait_or_trim_releases_it(rig: &Rig) {
        let (stream, tokens) = (rig.executor.stream()?, Tokens::default());
        let trim = || {
            rig.executor.trim();
            Ok(())
        };
        let releases: [&dyn Fn() -> Result<()>; 4] = [
            &|| stream.zeros::<u8>(1).map(drop),
            &|| stream.synchronize(),
            &|| stream.record().wait(),
            &trim,
        ];
        for release in releases {
            let (mut y, hold) = (watched(rig, &tokens)?, Hold::on(&stream)?);
            stream.fill(&mut y, 0)?;
            drop((y, hold));
            let end = stream.record();
            eventually(|| end.is_complete().expect("nothing fails"));
            release()?;
            assert_eq!(tokens.live(), 0);
        }
    }

    fn memory_that_outlasts_its_executor_is_released_when_its_work_ends(rig: &Rig) {
        let (rig, tokens) = (rig.sibling(0)?, Tokens::default());
        let (stream, memory) = (rig.executor.stream()?, vec![1u32, 2]);
        let x = rig.executor.register_host(Owned::new(memory, &tokens))?;
        let hold = Hold::on(&stream)?;
        stream.copy_to_device(&x, &mut stream.zeros(2)?)?;
        drop((x, stream, rig));
        assert_eq!(tokens.live(), 1);
        hold.release();
        eventually(|| tokens.live() == 0);
    }

    fn an_owner_that_holds_the_last_handles_is_released_with_no_further_call(rig: &Rig) {
        let (rig, tokens) = (rig.sibling(0)?, Tokens::default());
        let (stream, memory) = (rig.executor.stream()?, rig.executor.zeros::<u32>(2)?);
        let (address, owner) = (memory.address(), (memory, stream.clone(), tokens.issue()));
        // SAFETY: the memory is initialised, and its owner is used for nothing else.
        let mut x = unsafe { rig.executor.import::<u32>(address, owner)? };
        let hold = Hold::on(&stream)?;
        stream.fill(&mut x, 1)?;
        drop((x, stream, rig));
        assert_eq!(tokens.live(), 1);
        hold.release();
        eventually(|| tokens.live() == 0);
    }

    fn split_memory_lives_until_its_last_part_and_their_work_are_gone(rig: &Rig) {
        let (stream, tokens) = (rig.executor.stream()?, Tokens::default());
        let (mut front, back) = watched(rig, &tokens)?.split(1)?;
        let hold = Hold::on(&stream)?;
        stream.fill(&mut front, 0)?;
        drop(front);
        assert_eq!(rig.executor.download(&back)?, [2]);
        drop(back);
        rig.executor.trim();
        assert_eq!(tokens.live(), 1);
        hold.release();
        stream.synchronize()?;
        assert_eq!(tokens.live(), 0);
    }

    fn keep_alive_covers_untracked_work(rig: &Rig) {
        let (stream, tokens) = (rig.executor.stream()?, Tokens::default());
        let (arena, mut y) = (watched(rig, &tokens)?, stream.zeros::<u32>(1)?);
        let hold = Hold::on(&stream)?;
        // SAFETY: nothing writes the arena, which is kept alive for the copy.
        stream.copy(unsafe { arena.address().slice(4..)?.view::<u32>()? }, &mut y)?;
        stream.keep_alive(&arena);
        drop(arena);
        rig.executor.trim();
        assert_eq!(tokens.live(), 1);
        hold.release();
        assert_eq!((stream.download(&y)?, tokens.live()), (vec![2], 0));
    }

    fn keep_alive_holds_back_a_tracked_write(rig: &Rig) {
        let [held, writer] = rig.streams()?;
        let (mut x, hold) = (rig.executor.zeros::<u32>(1)?, Hold::on(&held)?);
        held.keep_alive(&x);
        writer.fill(&mut x, 1)?;
        assert_waits_for(hold, || writer.synchronize())?;
    }

    fn a_dropped_kernel_and_module_live_until_their_launches_are_done(rig: &Rig) {
        let (stream, other) = (rig.executor.stream()?, rig.with_other_module()?);
        let (mut y, hold) = (stream.upload(&[1])?, Hold::on(&stream)?);
        other.advance(&stream, 2, &mut y)?;
        drop(other);
        rig.executor.trim();
        hold.release();
        assert_eq!(stream.download(&y)?, [33]);
    }

    fn forgetting_a_buffer_stream_or_future_only_leaks(rig: &Rig) {
        let (stream, mut y) = (rig.executor.stream()?, rig.executor.zeros::<u32>(2)?);
        let (x, hold) = (stream.upload(&[5u32, 6])?, Hold::on(&stream)?);
        stream.copy(&x, &mut y)?;
        std::mem::forget((x, stream.record().into_future(), stream));
        rig.executor.trim();
        let _churn = rig.executor.upload(&[9u32; 2])?;
        assert_eq!(assert_waits_for(hold, || rig.executor.download(&y))?, [5, 6]);
    }

    fn forgetting_a_view_does_not_end_the_tracking_of_its_copy(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (x, mut out) = (stream.upload(&[4u8])?, rig.executor.host_zeros::<u8>(1)?);
        let hold = Hold::on(&stream)?;
        let mut view = std::mem::ManuallyDrop::new(out.view_mut());
        stream.copy_to_host(&x, &mut *view)?;
        assert_eq!(assert_waits_for(hold, || out.as_slice())?, [4]);
    }
);
