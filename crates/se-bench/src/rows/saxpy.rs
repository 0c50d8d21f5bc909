//! A chain of `y += a * x`, with 4,096 floats to a group.

use crate::launch::kernels::Kernel;
use crate::launch::{Api, Pattern, Work};
use crate::measure::Case;

fn saxpy(len: usize) -> Work {
    Work::new(Pattern::Chain).kernel(Kernel::Saxpy { len })
}

pub fn in_cache() -> Vec<Case> {
    let variants = [
        ("16k", saxpy(1 << 14)),
        ("64k", saxpy(1 << 16)),
        ("1m", saxpy(1 << 20)),
        ("ragged", saxpy(200_003)),
        ("closure", saxpy(1 << 18).api(Api::Closure)),
    ];
    super::row("saxpy-256k", 0.9, Work::entrants, saxpy(1 << 18), &variants)
}

pub fn in_memory() -> Vec<Case> {
    let variants =
        [("ragged", saxpy(10_000_019)), ("closure-16m", saxpy(1 << 24).api(Api::Closure))];
    super::row("saxpy-64m", 0.95, Work::entrants, saxpy(1 << 26), &variants)
}
