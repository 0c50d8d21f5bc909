//! The rows on an NVIDIA GPU.

use se_platform::library::DataType::{F16, F32};

use crate::gpu::gemm::Products;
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
        products(),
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

/// The small ones show what a call costs on the host.
fn products() -> Vec<Case> {
    let products = |data_type, shape| Products { shape, data_type };
    let variants = [
        ("64", products(F32, [64, 64, 64, 1])),
        ("512", products(F32, [512, 512, 512, 1])),
        ("thin", products(F32, [8, 4096, 4096, 1])),
        ("deep", products(F32, [64, 64, 65_536, 1])),
        ("batched", products(F32, [128, 128, 64, 256])),
        ("f16", products(F16, [4096, 4096, 4096, 1])),
    ];
    super::row(
        "gpu-gemm",
        0.98,
        Products::entrants,
        products(F32, [4096, 4096, 4096, 1]),
        &variants,
    )
}
