//! The rows on an NVIDIA GPU.

use crate::gpu::jobs::{Allocations, Launches, Uploads};
use crate::gpu::replay::Replays;
use crate::gpu::{against_tracked, entrants};
use crate::measure::Case;

const MIB: usize = (1 << 20) / size_of::<u32>();

pub fn cases() -> Vec<Case> {
    let allocations = [
        ("256", Allocations(&[64])),
        ("64m", Allocations(&[64 * MIB])),
        ("mixed", Allocations(&[1, 3 * MIB, 1000, 77_777, MIB / 2, 12, 5 * MIB + 1])),
    ];
    let uploads = [("4k", 1024), ("1m", MIB), ("16m", 16 * MIB), ("ragged", 7_000_003)];
    let uploads = uploads.map(|(name, len)| (name, Uploads(len)));
    let rows = [
        launches("gpu-enqueue", Launches::CHAIN),
        launches("gpu-round-trip", Launches { batch: 1, ..Launches::CHAIN }),
        replays(),
        super::row("gpu-alloc", 4.0, entrants, Allocations(&[MIB]), &allocations),
        super::row("gpu-upload", 1.5, entrants, Uploads(256 * MIB), &uploads),
    ];
    rows.into_iter().flatten().collect()
}

/// These rows have a second target, against cudarc with its tracking on.
fn launches(name: &str, headline: Launches) -> Vec<Case> {
    let variants = [
        ("args-1", Launches { buffers: 1, ..headline }),
        ("args-12", Launches { buffers: 12, ..headline }),
        ("dynamic", Launches { dynamic: true, ..headline }),
        ("grid-1024", Launches { blocks: 1024, ..headline }),
        ("batches", Launches { batch: if headline.batch == 1 { 4 } else { 100 }, ..headline }),
    ];
    let mut cases = super::row(name, 0.95, entrants, headline, &variants);
    cases.splice(1..1, super::row(&format!("{name}/tracked"), 2.0, against_tracked, headline, &[]));
    cases
}

/// This row has a second target too, against launches with no graph.
fn replays() -> Vec<Case> {
    let chain = Replays { kernels: 500, buffers: 3, rebind: false };
    let variants = [
        ("kernels-10", Replays { kernels: 10, ..chain }),
        ("kernels-5000", Replays { kernels: 5000, ..chain }),
        ("args-12", Replays { buffers: 12, ..chain }),
    ];
    let mut cases = super::row("gpu-replay", 0.95, Replays::against_graph, chain, &variants);
    let rebind = [("rebind", Replays { rebind: true, ..chain })];
    cases.extend(super::row("gpu-replay/launches", 2.0, Replays::against_launches, chain, &rebind));
    cases
}
