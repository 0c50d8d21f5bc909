//! Loops, branches and host steps in command buffers.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use se_core::{Binding, Buffer, ErrorKind, InOut, Recorder, Result, error};

use super::command_buffers::advancing;
use crate::rig::{Rig, advanced};
use crate::runner::cases;
use crate::support::*;

/// Records a loop of `left - 1` rounds.
pub(super) fn count_down(
    rig: &Rig,
    recorder: &Recorder,
    left: &mut Buffer<u32>,
    body: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (kernel, mut more) =
        (rig.kernel::<(InOut<u32>, InOut<u8>)>("count_down")?, recorder.zeros(1)?);
    // SAFETY: one thread touches one element of each.
    unsafe { recorder.launch(&kernel, 1, (&mut *left, &mut more))? };
    recorder.repeat_while(&mut more, |more| {
        body()?;
        // SAFETY: as above.
        unsafe { recorder.launch(&kernel, 1, (left, more)) }
    })
}

fn advanced_times(rounds: u32, salt: u32) -> u32 {
    (0..rounds).fold(0, |y, _| advanced(y, salt))
}

cases!(
    fn zeros_from_a_branch_that_is_not_taken_are_zeros(rig: &Rig) {
        let recorder = rig.executor.recorder();
        let (index, mut out) = (recorder.slot::<i32>("index", 1)?, recorder.slot::<u32>("out", 4)?);
        let mut kept = None;
        recorder.case(&index, 2, |branch| match branch {
            0 => rig.advance(&recorder, 7, kept.insert(recorder.zeros(4)?)),
            _ => Ok(()),
        })?;
        recorder.copy(&kept.expect("the branch was recorded"), &mut out)?;
        let inner = recorder.finish()?;

        // Nested, it gets scratch memory that has held something else.
        let recorder = rig.executor.recorder();
        let (index, mut out) = (recorder.slot::<i32>("index", 1)?, recorder.slot::<u32>("out", 4)?);
        recorder.fill(&mut recorder.zeros::<u32>(4)?, 99)?;
        recorder.submit(&inner, [Binding::read(0, &index), Binding::write(1, &mut out)])?;

        let (stream, mut out) = (rig.executor.stream()?, rig.executor.zeros::<u32>(4)?);
        for commands in [recorder.finish()?, inner] {
            for (branch, expected) in [(1, 0), (0, 7), (1, 0)] {
                let index = stream.upload(&[branch])?;
                stream
                    .submit(&commands, [Binding::read(0, &index), Binding::write(1, &mut out)])?;
                assert_eq!(stream.download(&out)?, [expected; 4]);
            }
        }
    }

    fn a_loop_tests_first_and_reads_its_condition_at_each_replay(rig: &Rig) {
        let recorder = rig.executor.recorder();
        let (mut left, mut y) = (recorder.slot("left", 1)?, recorder.slot("y", 1)?);
        count_down(rig, &recorder, &mut left, || rig.advance(&recorder, 1, &mut y))?;
        let (commands, stream) = (recorder.finish()?, rig.executor.stream()?);
        for rounds in [3, 0, 1, 20] {
            let (mut left, mut y) = (stream.upload(&[rounds + 1])?, stream.zeros::<u32>(1)?);
            stream.submit(
                &commands,
                [Binding::write("left", &mut left), Binding::write("y", &mut y)],
            )?;
            assert_eq!(stream.download(&y)?, [advanced_times(rounds, 1)]);
        }
    }

    fn a_case_takes_the_last_branch_for_an_index_out_of_range(rig: &Rig) {
        let recorder = rig.executor.recorder();
        let (index, mut y) = (recorder.slot("index", 1)?, recorder.slot::<u32>("y", 1)?);
        recorder.case(&index, 4, |branch| match branch {
            1 => Ok(()),
            _ => recorder.fill(&mut y, 10 + branch as u32),
        })?;
        rig.advance(&recorder, 0, &mut y)?;
        let (commands, stream) = (recorder.finish()?, rig.executor.stream()?);
        for (index, taken) in [(0, 10), (1, 1), (2, 12), (3, 13), (4, 13), (-1, 13), (i32::MIN, 13)]
        {
            let (index, mut y) = (stream.upload(&[index])?, stream.upload(&[1u32])?);
            stream
                .submit(&commands, [Binding::read("index", &index), Binding::write("y", &mut y)])?;
            assert_eq!(stream.download(&y)?, [31 * taken]);
        }
    }

    fn bodies_can_be_empty(rig: &Rig) {
        let recorder = rig.executor.recorder();
        recorder.repeat_while(&mut recorder.zeros(1)?, |_| Ok(()))?;
        recorder.case(&recorder.zeros(1)?, 1, |_| Ok(()))?;
        recorder.fill(&mut recorder.slot("y", 1)?, 5u32)?;
        let (commands, stream) = (recorder.finish()?, rig.executor.stream()?);
        let mut y = stream.zeros::<u32>(1)?;
        stream.submit(&commands, [Binding::write("y", &mut y)])?;
        assert_eq!(stream.download(&y)?, [5]);
    }

    fn loops_branches_and_command_buffers_nest(rig: &Rig) {
        let (recorder, inner) = (rig.executor.recorder(), advancing(rig, 2)?);
        let (index, mut y) = (recorder.slot("index", 1)?, recorder.slot::<u32>("y", 4)?);
        let (mut rows, mut columns) = (recorder.zeros(1)?, recorder.zeros(1)?);
        recorder.fill(&mut rows, 4)?;
        count_down(rig, &recorder, &mut rows, || {
            recorder.fill(&mut columns, 3)?;
            recorder.case(&index, 2, |branch| match branch {
                0 => count_down(rig, &recorder, &mut columns, || {
                    recorder.submit(&inner, [Binding::write("y", &mut y)])
                }),
                _ => rig.advance(&recorder, 7, &mut y),
            })
        })?;
        let (loops, recorder) = (recorder.finish()?, rig.executor.recorder());
        let (index, mut y) = (recorder.slot::<i32>("index", 1)?, recorder.slot::<u32>("y", 4)?);
        recorder.submit(&loops, [Binding::read("index", &index), Binding::write("y", &mut y)])?;
        let (outer, stream) = (recorder.finish()?, rig.executor.stream()?);
        for (index, expected) in [(0, advanced_times(6, 2)), (1, advanced_times(3, 7))] {
            let (index, mut y) = (stream.upload(&[index])?, stream.zeros::<u32>(4)?);
            stream.submit(&outer, [Binding::read("index", &index), Binding::write("y", &mut y)])?;
            assert_eq!(stream.download(&y)?, [expected; 4]);
        }
    }

    fn scratch_memory_dropped_in_a_loop_is_kept_for_its_next_round(rig: &Rig) {
        let recorder = rig.executor.recorder();
        let (mut y, mut left, mut step) =
            (recorder.slot("y", 1)?, recorder.zeros(1)?, recorder.zeros(1)?);
        recorder.fill(&mut left, 3)?;
        recorder.fill(&mut step, 5)?;
        count_down(rig, &recorder, &mut left, || {
            rig.blend(&recorder, 0, &step, &mut y)?;
            drop(step);
            recorder.zeros::<u32>(1).map(drop)
        })?;
        let (commands, stream) = (recorder.finish()?, rig.executor.stream()?);
        let mut y = stream.zeros::<u32>(1)?;
        stream.submit(&commands, [Binding::write("y", &mut y)])?;
        assert_eq!(stream.download(&y)?, [advanced_times(2, 5)]);
    }

    fn a_body_that_is_refused_records_nothing(rig: &Rig) {
        let recorder = rig.executor.recorder();
        let (mut y, mut always) = (recorder.slot::<u32>("y", 1)?, recorder.zeros(1)?);
        recorder.fill(&mut always, 1)?;
        let refused = recorder.repeat_while(&mut always, |_| {
            recorder.fill(&mut y, 9).and(Err(error!(InvalidArgument, "changed my mind")))
        });
        assert_invalid(refused, &["changed my mind"]);
        assert_invalid(
            recorder.repeat_while(&mut recorder.zeros(2)?, |_| Ok(())),
            &["condition", "2 elements"],
        );
        assert_invalid(recorder.case(&recorder.zeros(1)?, 0, |_| Ok(())), &["branch"]);
        assert_invalid(recorder.case(&recorder.zeros(1)?, usize::MAX, |_| Ok(())), &["at most"]);
        fn forever(recorder: &Recorder) -> Result<()> {
            recorder.repeat_while(&mut recorder.zeros(1)?, |_| forever(recorder))
        }
        assert_invalid(forever(&recorder), &["64 deep"]);
        rig.advance(&recorder, 1, &mut y)?;
        let (commands, stream) = (recorder.finish()?, rig.executor.stream()?);
        let mut y = stream.zeros::<u32>(1)?;
        stream.submit(&commands, [Binding::write("y", &mut y)])?;
        assert_eq!(stream.download(&y)?, [1]);
    }

    fn a_failure_ends_a_loop_and_poisons_what_it_was_to_write(rig: &Rig) {
        let (recorder, rounds) = (rig.executor.recorder(), Arc::new(AtomicU32::new(0)));
        let (mut y, mut always, counted) =
            (recorder.slot("y", 1)?, recorder.zeros(1)?, rounds.clone());
        recorder.fill(&mut always, 1)?;
        recorder.repeat_while(&mut always, |_| {
            rig.advance(&recorder, 1, &mut y)?;
            recorder.host_step(&[], &mut [], move |_, _, _| {
                anyhow::ensure!(counted.fetch_add(1, Relaxed) < 3, INJECTED);
                Ok(())
            })
        })?;
        let (commands, stream) = (recorder.finish()?, rig.executor.stream()?);
        let mut y = stream.zeros::<u32>(1)?;
        stream.submit(&commands, [Binding::write("y", &mut y)])?;
        assert_injected(stream.synchronize());
        assert_injected(rig.executor.download(&y));
        assert_eq!(rounds.load(Relaxed), 4);
    }

    fn later_commands_follow_what_a_host_step_enqueues_on_any_stream(rig: &Rig) {
        let (recorder, [stream, elsewhere]) = (rig.executor.recorder(), rig.streams()?);
        let hold = Hold::on(&elsewhere)?;
        let (mut x, mut y) = (recorder.zeros::<u32>(1)?, recorder.slot::<u32>("y", 1)?);
        recorder.fill(&mut x, 2)?;
        let (reads, writes) = (&[x.view().cast()?], &mut [y.view_mut().cast()?]);
        recorder.host_step(reads, writes, move |_, reads, writes| {
            Ok(elsewhere.copy(reads[0], &mut writes[0])?)
        })?;
        rig.advance(&recorder, 1, &mut y)?;
        let (commands, mut y) = (recorder.finish()?, stream.zeros::<u32>(1)?);
        stream.submit(&commands, [Binding::write("y", &mut y)])?;
        drop(commands);
        assert_eq!(assert_waits_for(hold, || stream.download(&y))?, [63]);
    }

    fn a_blocked_host_step_stalls_no_other_stream_and_its_panic_fails_its_own(rig: &Rig) {
        let (recorder, [stream, other]) = (rig.executor.recorder(), rig.streams()?);
        let ((release, blocked), tokens) = (std::sync::mpsc::channel::<()>(), Tokens::default());
        let (blocked, token) = (Mutex::new(blocked), tokens.issue());
        recorder.host_step(&[], &mut [], move |_, _, _| {
            let _ = (&token, blocked.lock().map(|blocked| blocked.recv()));
            panic_quietly("out of luck")
        })?;
        stream.submit(&recorder.finish()?, [])?;
        assert_eq!(other.download(&other.zeros::<u8>(1)?)?, [0]);
        assert_pending(&stream.record());
        drop(release);
        assert_error(stream.synchronize(), ErrorKind::WorkFailed, &["out of luck"]);
        assert_eq!(tokens.live(), 0);
    }
);
