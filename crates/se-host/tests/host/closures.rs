//! Kernels written in safe Rust.

use std::sync::mpsc::channel;

use se_conformance::support::*;
use se_core::{Chunks, ErrorKind, HostKernel, In, Rows, Tiles};

use crate::open;

/// Adds one more than each element's index, so an element visited twice, or never, shows.
fn mark(index: usize, element: &mut usize) {
    *element += index + 1;
}

fn is_marked(values: &[usize]) -> bool {
    values.iter().copied().eq(1..=values.len())
}

#[test]
fn chunks_cover_their_output_once_with_a_ragged_end_and_spare_groups() -> Outcome {
    for threads in [1, 4] {
        let stream = open(threads)?.stream()?;
        let kernel =
            HostKernel::<(Chunks<usize>,)>::new(stream.executor(), "mark", |_, (mut y,)| {
                y.range().zip(y.iter_mut()).for_each(|(index, y)| mark(index, y));
            })?;
        for (len, chunk, grid) in [
            (0, 4, [1, 1, 1]),
            (1, 1, [1, 1, 1]),
            (10, 4, [3, 1, 1]),
            (10, 4, [3, 2, 2]),
            (1001, 7, [13, 1, 11]),
            (5, usize::MAX, [3, 1, 1]),
        ] {
            let mut y = stream.zeros(len)?;
            stream.run(&kernel, grid, (y.chunks_mut(chunk),))?;
            assert!(is_marked(&stream.download(&y)?), "{len} in {chunk}s");
        }
    }
    Ok(())
}

#[test]
fn rows_and_tiles_cover_their_outputs_once_with_ragged_edges() -> Outcome {
    type Both = HostKernel<(usize, Rows<usize>, Tiles<usize>)>;
    for threads in [1, 4] {
        let stream = open(threads)?.stream()?;
        let kernel = Both::new(stream.executor(), "mark", |_, (width, rows, tile)| {
            for mut part in [rows, tile] {
                for (own, row) in part.rows().enumerate() {
                    let columns = part.columns().zip(&mut part[own]);
                    columns.for_each(|(column, y)| mark(row * width + column, y));
                }
            }
        })?;
        for (height, width, tile, grid) in [
            (1, 1, [1, 1], [1, 1, 1]),
            (7, 10, [3, 4], [3, 3, 1]),
            (7, 10, [2, 4], [5, 2, 3]),
            (33, 65, [8, 100], [1, 5, 1]),
            (0, 3, [2, 2], [2, 2, 1]),
        ] {
            let (mut y, mut z) = (stream.zeros(height * width)?, stream.zeros(height * width)?);
            stream.run(
                &kernel,
                grid,
                (width, y.rows_mut(width, tile[0]), z.tiles_mut(width, tile)),
            )?;
            let marked = [&y, &z].map(|out| stream.download(out).map(|out| is_marked(&out)).ok());
            assert_eq!(marked, [Some(true); 2], "{height} x {width} in {tile:?}");
        }
    }
    Ok(())
}

#[test]
fn a_division_that_does_not_fit_its_output_or_grid_is_refused() -> Outcome {
    let stream = open(1)?.stream()?;
    let chunks = HostKernel::<(u8, Chunks<u8>)>::new(stream.executor(), "chunks", |_, _| {})?;
    let tiles = HostKernel::<(Tiles<u8>,)>::new(stream.executor(), "tiles", |_, _| {})?;
    let mut y = stream.zeros(12)?;
    assert_invalid(
        stream.run(&chunks, 2, (0, y.chunks_mut(5))),
        &[
            &format!("kernel `{}`: argument 1", chunks.name()),
            "elements in parts of 5 need 3",
            "has 2",
        ],
    );
    assert_invalid(stream.run(&chunks, 2, (0, y.chunks_mut(0))), &["size of 0"]);
    assert_invalid(stream.run(&tiles, 9, (y.tiles_mut(5, [9, 9]),)), &["12", "rows of 5"]);
    assert_invalid(stream.run(&tiles, 9, (y.tiles_mut(0, [9, 9]),)), &["12", "rows of 0"]);
    assert_invalid(
        stream.run(&tiles, [1, 3], (y.tiles_mut(4, [1, 2]),)),
        &["4 columns in parts of 2 need 2", "has 1 along x"],
    );
    Ok(stream.synchronize()?)
}

#[test]
fn an_error_or_panic_names_the_stream_kernel_and_group_and_poisons_the_output() -> Outcome {
    for (threads, panics) in [(1, false), (1, true), (4, false), (4, true)] {
        let (executor, tokens) = (open(threads)?, Tokens::default());
        let ([stream, other], token) = ([executor.stream()?, executor.stream()?], tokens.issue());
        stream.set_name("compute");
        let kernel = HostKernel::<(Chunks<u8>,)>::fallible(&executor, "picky", move |group, _| {
            let _held = &token;
            match group.id.to_array() {
                [2, 1, 3] if panics => panic_quietly("bad group"),
                [2, 1, 3] => anyhow::bail!("bad group"),
                _ => Ok(()),
            }
        })?;
        let mut y = stream.zeros(1)?;
        stream.run(&kernel, [4, 4, 4], (y.chunks_mut(1),))?;
        drop(kernel);
        let words = &["`compute`", "`picky`", "(2, 1, 3)", "bad group"];
        assert_error(stream.synchronize(), ErrorKind::WorkFailed, words);
        assert_error(other.download(&y), ErrorKind::WorkFailed, words);
        assert_eq!((other.download(&other.upload(&[1u8])?)?, tokens.live()), (vec![1], 0));
    }
    Ok(())
}

#[test]
fn enqueueing_a_long_kernel_returns_before_it_ends() -> Outcome {
    let stream = open(1)?.stream()?;
    let ((started, start), (finish, end)) = (channel(), channel());
    let end = parking_lot::Mutex::new(end);
    let kernel = HostKernel::<()>::fallible(stream.executor(), "long", move |_, ()| {
        started.send(())?;
        Ok(end.lock().recv_timeout(PATIENCE)?)
    })?;
    stream.run(&kernel, 1, ())?;
    start.recv_timeout(PATIENCE)?;
    assert_pending(&stream.record());
    finish.send(())?;
    Ok(stream.synchronize()?)
}

#[test]
fn a_wait_for_unfinished_work_in_a_kernel_is_an_error() -> Outcome {
    for threads in [1, 4] {
        let stream = open(threads)?.stream()?;
        let (own, (report, results)) = (stream.clone(), channel());
        let kernel = HostKernel::<()>::fallible(stream.executor(), "waits", move |_, ()| {
            Ok(report.send(own.synchronize())?)
        })?;
        stream.run(&kernel, 16, ())?;
        for _ in 0..16 {
            assert_error(
                results.recv_timeout(PATIENCE)?,
                ErrorKind::FailedPrecondition,
                &["kernel"],
            );
        }
        stream.synchronize()?;
    }
    Ok(())
}

#[test]
fn a_kernel_can_fork_with_rayon() -> Outcome {
    for threads in [1, 2] {
        let executor = open(threads)?;
        let kernel = HostKernel::<(Chunks<u32>,)>::new(&executor, "forks", |_, (mut y,)| {
            let (front, back) = y.split_at_mut(1);
            rayon_core::join(|| front[0] += 1, || back[0] += 1);
        })?;
        let results = on_threads(3, |_| {
            let stream = executor.stream()?;
            let mut y = stream.zeros(8)?;
            (0..100).try_for_each(|_| stream.run(&kernel, 4, (y.chunks_mut(2),)))?;
            stream.record().wait_timeout(PATIENCE)?;
            Ok(stream.download(&y)?)
        })?;
        assert_eq!(results, [[100; 8]; 3]);
    }
    Ok(())
}

#[test]
fn a_call_with_no_stream_runs_on_this_thread_after_conflicting_work() -> Outcome {
    let (stream, (report, threads)) = (open(4)?.stream()?, channel());
    type Copy = HostKernel<(In<u32>, Chunks<u32>)>;
    let copy = Copy::fallible(stream.executor(), "copy", move |group, (x, mut y)| {
        y[0] = x[group.index];
        Ok(report.send(std::thread::current().id())?)
    })?;
    let (mut x, mut y, hold) = (stream.zeros(3)?, stream.zeros(3)?, Hold::on(&stream)?);
    stream.fill(&mut x, 7)?;
    let call = || copy.call(3, (&x, y.chunks_mut(1))).map(|()| std::thread::current().id());
    let caller = assert_waits_for(hold, call)?;
    assert!(threads.try_iter().eq([caller; 3]));
    assert_eq!(stream.download(&y)?, [7; 3]);
    Ok(())
}

#[test]
fn errors_that_panic_when_dropped_do_not_unwind_through_a_grid() -> Outcome {
    let stream = open(2)?.stream()?;
    // Both groups fail, so one error is not kept.
    let both = std::sync::Barrier::new(2);
    let kernel = HostKernel::<()>::fallible(stream.executor(), "twice", move |_, ()| {
        both.wait();
        Err(anyhow::Error::msg(Bomb))
    })?;
    stream.run(&kernel, 2, ())?;
    assert_error(stream.record().wait_timeout(PATIENCE), ErrorKind::WorkFailed, &["twice", "bomb"]);
    Ok(())
}
