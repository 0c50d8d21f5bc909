//! Checking a launch against the limits of its device and kernel.

use crate::{Argument, Dim3, Kernel, LaunchDims, Limits, Result, ensure};

const AXES: [char; 3] = ['x', 'y', 'z'];

#[inline(never)]
fn check_axes(what: &str, extents: Dim3, limits: Dim3) -> Result<()> {
    for ((axis, extent), limit) in AXES.into_iter().zip(extents.to_array()).zip(limits.to_array()) {
        ensure!(
            extent <= limit,
            InvalidArgument,
            "{what} axis {axis} is {extent}, and the limit is {limit}"
        );
    }
    Ok(())
}

impl Kernel {
    #[inline]
    pub(super) fn limits(&self) -> &Limits {
        &self.executor().description().limits
    }

    /// Gives the number of groups.
    #[inline]
    pub(crate) fn check_dims(&self, dims: &LaunchDims, shared_bytes: usize) -> Result<usize> {
        let (LaunchDims { grid, block, cluster, .. }, most) = (dims, &self.limits().grid);
        if grid.x > most.x || grid.y > most.y || grid.z > most.z {
            check_axes("grid", *grid, *most)?;
        }
        let groups = grid.groups()?;
        // One thread with no shared memory fits any device, and is every launch on the host.
        if *block != Dim3::ONE
            || shared_bytes != 0
            || cluster.is_some()
            || self.info().required_block.is_some()
        {
            self.check_threads(dims, shared_bytes)?;
        }
        Ok(groups)
    }

    fn check_threads(&self, dims: &LaunchDims, shared_bytes: usize) -> Result<()> {
        let LaunchDims { grid, block, cluster, .. } = *dims;
        self.advise_once(self.check_block(block, shared_bytes)?, shared_bytes);
        if let Some(required) = self.info().required_block {
            ensure!(
                block == required,
                InvalidArgument,
                "the block is {block}, and the code requires {required}"
            );
        }
        let most = self.limits().threads_per_axis;
        let threads = Dim3::new(
            grid.x.saturating_mul(block.x),
            grid.y.saturating_mul(block.y),
            grid.z.saturating_mul(block.z),
        );
        check_axes("grid times block on", threads, Dim3::new(most, most, most))?;

        let Some(cluster) = cluster else { return Ok(()) };
        let most = self.limits().blocks_per_cluster;
        ensure!(most > 0, Unsupported, "{} has no clusters", self.executor());
        ensure!(
            cluster.count().is_some_and(|groups| (1..=most).contains(&groups)),
            InvalidArgument,
            "the cluster {cluster} must have from 1 to {most} groups"
        );
        let divides = grid
            .to_array()
            .into_iter()
            .zip(cluster.to_array())
            .all(|(grid, part)| grid % part == 0);
        ensure!(divides, InvalidArgument, "the cluster {cluster} does not divide the grid {grid}");
        Ok(())
    }

    /// Gives the number of threads.
    pub(super) fn check_block(&self, block: Dim3, shared_bytes: usize) -> Result<usize> {
        let (limits, info) = (self.limits(), self.info());
        check_axes("block", block, limits.block)?;
        let threads = block.count().unwrap_or(usize::MAX);
        let most = info.max_threads_per_block.unwrap_or(usize::MAX).min(limits.threads_per_block);
        ensure!(threads > 0, InvalidArgument, "the block {block} has no threads");
        ensure!(
            threads <= most,
            InvalidArgument,
            "the block {block} has {threads} threads, and the limit is {most}"
        );
        let most = limits.shared_bytes_per_block.saturating_sub(info.static_shared_bytes);
        ensure!(
            shared_bytes <= most,
            InvalidArgument,
            "dynamic shared memory is {shared_bytes} bytes, and the limit is {most}"
        );
        Ok(threads)
    }

    /// Checks arguments against the parameters that the code declares, if it does.
    #[inline]
    pub(crate) fn check_parameters(&self, args: &[Argument<'_>]) -> Result<()> {
        self.check_sizes(args.iter().map(Argument::parameter_bytes))
    }

    #[inline]
    pub(super) fn check_sizes(&self, sizes: impl ExactSizeIterator<Item = usize>) -> Result<()> {
        let Some(declared) = &self.info().parameter_bytes else { return Ok(()) };
        let (count, given) = (declared.len(), sizes.len());
        ensure!(count == given, InvalidArgument, "the code has {count} parameters, not {given}");
        for (position, (size, &declared)) in sizes.zip(declared).enumerate() {
            ensure!(
                size == declared,
                InvalidArgument,
                "argument {position} has {size} bytes, and the code's parameter has {declared}"
            );
        }
        Ok(())
    }
}
