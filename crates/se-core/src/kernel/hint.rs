//! A logged hint for kernels that just miss a step in occupancy.

use std::sync::atomic::Ordering::Relaxed;

use crate::{Kernel, Limits};

/// Both vendors allocate a thread's registers in steps of eight.
const REGISTER_STEP: usize = 8;
/// A compiler can usually be asked to save this many without spilling much.
const SLIGHTLY_FEWER: usize = 5;

impl Kernel {
    /// Considers the first launch only.
    pub(super) fn advise_once(&self, threads: usize, dynamic_shared_bytes: usize) {
        let Some(registers) = self.info().registers else { return };
        if self.0.advised.load(Relaxed) || self.0.advised.swap(true, Relaxed) {
            return;
        }
        let shared_bytes = self.info().static_shared_bytes + dynamic_shared_bytes;
        if let Some((fewer, [now, then])) =
            better_registers(self.limits(), registers, threads, shared_bytes)
        {
            tracing::info!(
                "kernel `{}` uses {registers} registers a thread: with {fewer}, a core would hold {then} \
                 blocks of {threads} threads instead of {now}",
                self.name()
            );
        }
    }
}

/// A slightly lower register count that raises occupancy, with the blocks per core before and after.
fn better_registers(
    limits: &Limits,
    registers: usize,
    threads: usize,
    shared_bytes: usize,
) -> Option<(usize, [usize; 2])> {
    let threads = threads.checked_next_multiple_of(limits.warp_size)?;
    let by_shared = limits.shared_bytes_per_core.checked_div(shared_bytes).unwrap_or(usize::MAX);
    let otherwise = limits.blocks_per_core.min(limits.threads_per_core / threads).min(by_shared);
    let blocks = |registers: usize| {
        let per_block = registers.next_multiple_of(REGISTER_STEP) * threads;
        limits
            .registers_per_core
            .checked_div(per_block)
            .map_or(otherwise, |blocks| blocks.min(otherwise))
    };
    let fewer = registers.checked_sub(1)? / REGISTER_STEP * REGISTER_STEP;
    let (now, then) = (blocks(registers), blocks(fewer));
    (fewer > 0 && registers - fewer <= SLIGHTLY_FEWER && then > now).then_some((fewer, [now, then]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_near_miss_that_registers_cause_gets_the_hint() {
        let h100 = Limits {
            warp_size: 32,
            blocks_per_core: 32,
            threads_per_core: 2048,
            registers_per_core: 65536,
            shared_bytes_per_core: 228 << 10,
            ..Limits::default()
        };
        assert_eq!(better_registers(&h100, 66, 256, 0), Some((64, [3, 4])));
        assert_eq!(better_registers(&h100, 72, 256, 0), None, "eight fewer is not slight");
        assert_eq!(better_registers(&h100, 74, 256, 0), None, "72 fits no more blocks than 80");
        assert_eq!(better_registers(&h100, 26, 256, 0), None, "threads are the limit");
        assert_eq!(better_registers(&h100, 66, 256, 100 << 10), None, "shared memory is the limit");
    }
}
