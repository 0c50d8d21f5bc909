//! Launch one, and wait for it.

use crate::launch::{Api, Pattern, Work};
use crate::measure::Case;

pub fn cases() -> Vec<Case> {
    let one = Work::new(Pattern::Batches(1));
    let variants = [
        ("args-0", one.buffers(0)),
        ("args-12", one.buffers(12)),
        ("args-40", one.buffers(40).api(Api::Dynamic)),
        ("dynamic", one.api(Api::Dynamic)),
        ("closure", one.api(Api::Closure)),
        ("grid-64", one.grid(64, 1)),
    ];
    super::row("round-trip", 8.0, Work::entrants, one, &variants)
}
