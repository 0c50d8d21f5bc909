//! Threads, shared memory, clusters and declared parameters.

use se_core::{Args, CachePreference, InOut, KernelSpec, LaunchDims, Out};

use super::kernels::{assert_dims_refused, check_visits};
use crate::rig::{Rig, iota, typed};
use crate::runner::cases;
use crate::support::*;

/// Reverses `bytes` of data by way of dynamic shared memory.
fn check_reversal(rig: &Rig, spec: &KernelSpec, dims: LaunchDims, bytes: usize) -> Outcome {
    let reverse = typed::<(u32, InOut<u32>)>(&rig.executor, spec)?;
    let (stream, len) = (rig.executor.stream()?, bytes / 4);
    let mut y = stream.upload(&iota(len))?;
    // SAFETY: there is one group, and the callers give it `bytes` of shared memory.
    unsafe { stream.launch(&reverse, dims.block(32), (len as u32, &mut y))? };
    assert!(stream.download(&y)?.into_iter().rev().eq(iota(len)));
    Ok(())
}

cases!(
    #[needs(Blocks)]
    fn every_thread_of_every_group_runs_exactly_once(rig: &Rig) {
        check_visits(rig, LaunchDims::new([3, 2, 2]).block([4, 3, 2]))?;
        check_visits(rig, LaunchDims::new(2).block(256))?;
    }

    #[needs(Blocks)]
    fn a_block_with_too_many_threads_in_all_is_refused(rig: &Rig) {
        let limits = &rig.executor.description().limits;
        let words = [(2 * limits.block.x).to_string(), "threads".into()];
        let dims = LaunchDims::new(1).block([limits.block.x, 2]);
        assert_dims_refused(rig, dims, &[&words[0], &words[1]])?;
    }

    #[needs(Blocks)]
    fn a_kernel_reports_its_resources_and_is_held_to_its_own_limits(rig: &Rig) {
        let (stream, reverse) =
            (rig.executor.stream()?, rig.kernel::<(InOut<u32>,)>("reverse_64")?);
        let info = reverse.info();
        assert!(info.registers.is_some_and(|registers| registers > 0), "{info:?}");
        assert_eq!((info.static_shared_bytes, info.max_threads_per_block), (256, Some(64)));
        let (one, mut y) = (LaunchDims::new(1), stream.upload(&iota(64))?);
        let all = rig.executor.description().limits.shared_bytes_per_block;
        // SAFETY: 64 threads have an element each, and other launches are refused.
        let mut launch = |dims| unsafe { stream.launch(&reverse, dims, (&mut y,)) };
        assert_invalid(launch(one.block(65)), &["65 threads", "limit is 64"]);
        assert_invalid(launch(one.block(64).shared_bytes(all)), &[&(all - 256).to_string()]);
        launch(one.block(64))?;
        assert!(stream.download(&y)?.into_iter().rev().eq(iota(64)));
    }

    #[needs(Blocks)]
    fn occupancy_falls_with_more_threads_or_shared_memory(rig: &Rig) {
        let reverse = rig.kernel::<(u32, InOut<u32>)>("reverse_dynamic")?;
        let small = reverse.occupancy(64, 0)?;
        assert!((1..small).contains(&reverse.occupancy(1024, 0)?));
        assert!((1..small).contains(&reverse.occupancy(64, 40 << 10)?));
    }

    #[needs(Blocks)]
    fn declared_shared_memory_is_a_default_that_a_launch_can_replace(rig: &Rig) {
        let (one, spec) = (LaunchDims::new(1), rig.spec("reverse_dynamic"));
        check_reversal(rig, &spec.clone().shared_bytes(4096), one, 4096)?;
        check_reversal(rig, &spec.shared_bytes(1 << 30), one.shared_bytes(8192), 8192)?;
    }

    #[needs(LargeSharedMemory)]
    fn a_launch_can_have_all_the_shared_memory_of_the_device(rig: &Rig) {
        let all = rig.executor.description().limits.shared_bytes_per_block;
        let (one, spec) = (LaunchDims::new(1), rig.spec("reverse_dynamic"));
        assert!(rig.kernel::<(u32, InOut<u32>)>("reverse_dynamic")?.occupancy(32, all)? >= 1);
        for bytes in [49 << 10, all, 1024] {
            check_reversal(rig, &spec, one.shared_bytes(bytes), bytes)?;
        }
    }

    #[needs(Blocks)]
    fn a_cache_preference_changes_no_result(rig: &Rig) {
        use CachePreference::{Equal, L1, Shared, SharedPercent};
        for preference in [Shared, L1, Equal, SharedPercent(25)] {
            let spec = rig.spec("reverse_dynamic").shared_bytes(1024).cache(preference);
            check_reversal(rig, &spec, LaunchDims::new(1), 1024)?;
        }
    }

    #[needs(Clusters)]
    fn every_group_of_a_cluster_launch_runs_exactly_once(rig: &Rig) {
        check_visits(rig, LaunchDims::new([4, 6]).block(8).cluster([2, 2]))?;
    }

    #[needs(Clusters)]
    fn a_cluster_that_is_too_large_or_does_not_divide_the_grid_is_refused(rig: &Rig) {
        let most = rig.executor.description().limits.blocks_per_cluster;
        assert_dims_refused(rig, LaunchDims::new(5).cluster(2), &["does not divide"])?;
        for groups in [0, most + 1] {
            let dims = LaunchDims::new(most + 1).cluster(groups);
            assert_dims_refused(rig, dims, &["cluster", &most.to_string()])?;
        }
    }

    #[needs(DeclaredParameters)]
    fn a_signature_that_disagrees_with_the_code_is_refused_at_load(rig: &Rig) {
        assert_invalid(rig.kernel::<(u32, Out<u32>)>("advance"), &["`advance`", "3", "not 2"]);
        let wide = rig.kernel::<(u32, u64, Out<u32>)>("advance");
        assert_invalid(wide, &["`advance`", "argument 1", "8 bytes", "has 4"]);
    }

    #[needs(DeclaredParameters)]
    fn an_untyped_kernel_takes_its_arity_and_sizes_from_the_code(rig: &Rig) {
        let stream = rig.executor.stream()?;
        // SAFETY: the code is the suite's, and the launch is refused.
        unsafe {
            let bump = rig.executor.load_dynamic_kernel(&rig.spec("bump"))?;
            assert_eq!(bump.arity(), 1);
            let result = stream.launch_dynamic(&bump, 1, Args::new().scalar(1u64));
            assert_invalid(result, &["argument 0", "8 bytes", "has 4"]);
        }
    }
);
