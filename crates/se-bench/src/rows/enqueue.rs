//! Many launches of one group, then one wait.

use crate::launch::{Api, Pattern, Work};
use crate::measure::Case;

pub fn cases() -> Vec<Case> {
    let chain = Work::new(Pattern::Chain);
    let variants = [
        ("args-0", chain.buffers(0)),
        ("args-12", chain.buffers(12)),
        ("args-40", chain.buffers(40).api(Api::Dynamic)),
        ("dynamic", chain.api(Api::Dynamic)),
        ("closure", chain.api(Api::Closure)),
        ("batch-100", Work::new(Pattern::Batches(100))),
        ("streams-8", Work::new(Pattern::Spread(8))),
        ("streams-64", Work::new(Pattern::Spread(64))),
    ];
    let mut cases = super::row("enqueue", 3.0, Work::entrants, chain, &variants);
    cases[0].count = Some(100_000);
    cases
}
