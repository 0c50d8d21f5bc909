//! The memory pool, and running out of memory.

use se_core::{ErrorKind, Executor};

use crate::rig::Rig;
use crate::runner::cases;
use crate::support::*;

const KIB: usize = 1 << 10;

fn limited(rig: &Rig, bytes: usize) -> Outcome<Executor> {
    Ok(rig.platform().private_executor(0, &rig.harness().options().memory_limit(bytes))?)
}

cases!(
    fn statistics_follow_allocation_reuse_and_trim(rig: &Rig) {
        let executor = &rig.executor;
        let stats = || {
            let stats = executor.pool_stats();
            (
                [stats.in_use, stats.cached, stats.peak_in_use].map(|n| n / KIB),
                stats.hits,
                stats.misses,
            )
        };
        let (first, second) = (executor.zeros::<u8>(4 * KIB)?, executor.zeros::<u8>(8 * KIB)?);
        assert_eq!(stats(), ([12, 0, 12], 0, 2));
        drop(second);
        assert_eq!(stats(), ([4, 8, 12], 0, 2));
        drop((first, executor.zeros::<u8>(8 * KIB)?));
        assert_eq!(stats(), ([0, 12, 12], 1, 2));
        executor.trim();
        assert_eq!(stats(), ([0, 0, 12], 1, 2));
    }

    fn busy_memory_is_reused_by_its_own_stream_and_by_no_other(rig: &Rig) {
        let [held, other] = rig.streams()?;
        let hold = Hold::on(&held)?;
        let mut first = held.zeros::<u32>(256)?;
        held.fill(&mut first, 1)?;
        let address = first.address();
        drop(first);
        let elsewhere = other.zeros::<u32>(256)?;
        assert_ne!(elsewhere.address(), address);
        other.synchronize()?;
        let reused = held.upload(&[2u32; 256])?;
        assert_eq!(reused.address(), address);
        hold.release();
        assert_eq!(other.download(&reused)?, [2; 256]);
    }

    fn a_trim_keeps_busy_memory_and_does_not_wait(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let hold = Hold::on(&stream)?;
        drop(stream.zeros::<u8>(4 * KIB)?);
        rig.executor.trim();
        assert_eq!(rig.executor.pool_stats().cached, 4 * KIB);
        hold.release();
        stream.synchronize()?;
        rig.executor.trim();
        assert_eq!(rig.executor.pool_stats().cached, 0);
    }

    fn running_out_names_the_bytes_and_the_next_allocation_that_fits_works(rig: &Rig) {
        let stream = limited(rig, 64 * KIB)?.stream()?;
        let _taken = stream.zeros::<u8>(48 * KIB)?;
        let words = ["32768 bytes", "16384 bytes are free", "65536"];
        assert_error(stream.zeros::<u8>(32 * KIB), ErrorKind::OutOfMemory, &words);
        assert_eq!(stream.download(&stream.zeros::<u8>(16 * KIB)?)?, [0; 16 * KIB]);
    }

    fn more_than_the_device_has_is_an_error(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let all = rig.executor.description().memory_bytes;
        for len in [all / 4 + 1, isize::MAX as usize / 4, usize::MAX / 4 + 1, usize::MAX] {
            assert_error(stream.zeros::<u32>(len), ErrorKind::OutOfMemory, &[]);
        }
        assert_error(rig.executor.host_zeros::<u8>(1 << 60), ErrorKind::OutOfMemory, &[]);
        assert_eq!(stream.download(&stream.zeros::<u32>(1)?)?, [0]);
    }

    fn what_fits_only_without_rounding_is_allocated(rig: &Rig) {
        let executor = limited(rig, 65 * KIB)?;
        assert_eq!(executor.zeros::<u8>(65 * KIB)?.len(), 65 * KIB);
        assert_eq!(executor.zeros::<u8>(65 * KIB)?.len(), 65 * KIB);
    }

    fn the_cache_is_given_back_before_running_out(rig: &Rig) {
        let executor = limited(rig, 64 * KIB)?;
        drop(executor.zeros::<u8>(48 * KIB)?);
        let _other_size = executor.zeros::<u8>(32 * KIB)?;
        assert_eq!(executor.pool_stats().cached, 0);
    }

    fn pending_frees_are_waited_for_before_running_out(rig: &Rig) {
        let executor = limited(rig, 64 * KIB)?;
        let (held, other) = (executor.stream()?, executor.stream()?);
        let hold = Hold::on(&held)?;
        drop(held.zeros::<u8>(48 * KIB)?);
        assert_waits_for(hold, || other.zeros::<u8>(32 * KIB))?;
    }

    fn threads_that_each_fit_the_limit_never_run_out(rig: &Rig) {
        let executor = limited(rig, 4 * 64 * KIB)?;
        on_threads(4, |thread| {
            let (stream, mut random) =
                (executor.stream()?, fastrand::Rng::with_seed(thread as u64));
            (0..200).try_for_each(|_| stream.zeros::<u8>(random.usize(32..=64) * KIB).map(drop))?;
            Ok(())
        })?;
    }
);
