//! Loaded kernels, and the choice between running a grid here and forking it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use se_core::backend::Function;
use se_core::host::{HostFunction, KernelArg};
use se_core::{Dim3, KernelInfo, Result};

use crate::clock::Tick;
use crate::fork::{self, FORK_NS};
use crate::scheduler::Scheduler;

pub struct Kernel {
    pub function: HostFunction,
    /// The bits of an `f32`: about how long a group took lately. It starts high, because forking a
    /// cheap grid once costs little, and not forking a dear one may cost a lot.
    group_ns: AtomicU32,
}

impl Kernel {
    pub fn new(function: HostFunction) -> Self {
        Self { function, group_ns: AtomicU32::new(1e6f32.to_bits()) }
    }

    /// Runs a grid that is not empty, as command `number` of its stream.
    ///
    /// # Safety
    ///
    /// As for [`HostFunction::call`], with groups running at once.
    #[inline(always)]
    pub unsafe fn launch(
        &self,
        scheduler: &Arc<Scheduler>,
        grid: &Dim3,
        args: &[KernelArg],
        number: u64,
    ) -> Result<()> {
        // SAFETY: the caller's promise. The ranges given to this are disjoint and within the grid.
        let run = |groups| unsafe { self.function.call_groups(grid, groups, args) };
        let groups = grid.x * grid.y * grid.z;
        if groups == 1 {
            // SAFETY: the caller's promise.
            unsafe { self.function.call_once(args) }
        } else if scheduler.threads == 1 {
            run(0..groups)
        } else {
            self.spread(scheduler, groups, number, &run)
        }
    }

    fn spread(
        &self,
        scheduler: &Arc<Scheduler>,
        groups: usize,
        number: u64,
        run: &(impl Fn(Range<usize>) -> Result<()> + Sync),
    ) -> Result<()> {
        let known = f32::from_bits(self.group_ns.load(Relaxed));
        let learn = |measured: f32| {
            // Streams that share the kernel should not fight over this line for small changes.
            if !(known / 2.0..=known * 2.0).contains(&measured)
                || (measured * groups as f32 >= FORK_NS) != (known * groups as f32 >= FORK_NS)
            {
                self.group_ns.store(measured.to_bits(), Relaxed);
            }
        };
        let (mut rest, mut group_ns) = (0..groups, known);
        if known * (groups as f32) < FORK_NS {
            // The work may have grown since, so time a sample before trusting history.
            let (start, sample) = (Tick::now(), groups.div_ceil(16));
            run(0..sample)?;
            rest.start = sample;
            let sample_ns = start.elapsed_ns().saturating_sub(SAMPLING_NS);
            group_ns = sample_ns as f32 / sample as f32;
            if group_ns * (rest.len() as f32) < FORK_NS {
                run(rest)?;
                // Now and then time all of it, in case the first groups are not typical.
                if number.is_multiple_of(17) {
                    learn(start.elapsed_ns() as f32 / groups as f32);
                }
                return Ok(());
            }
        }
        let total_ns = group_ns * rest.len() as f32;
        if let Some(measured) = fork::for_each(scheduler, rest, total_ns, run)? {
            learn(measured);
        }
        Ok(())
    }
}

/// What a sample's first cache misses and the clock itself may add to its time.
const SAMPLING_NS: u64 = 200;

impl Function for Kernel {
    fn info(&self) -> KernelInfo {
        KernelInfo::default()
    }

    fn occupancy(&self, _threads: usize, _shared_bytes: usize) -> Result<usize> {
        Ok(1)
    }
}
