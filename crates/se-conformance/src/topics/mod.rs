//! The tests, one file to a topic.

mod bindings;
mod callbacks;
mod checked;
mod command_buffers;
mod control_flow;
mod copies;
mod events;
mod executors;
mod failures;
mod gpu_kernels;
mod infeed;
mod interop;
mod kernels;
mod large_feeds;
#[cfg(any(feature = "blas", feature = "fft", feature = "rng"))]
mod libraries;
mod lifetimes;
mod literals;
mod memory;
mod modules;
mod ordering;
mod outfeed;
mod peers;
mod poison;
mod pool;
mod random;
mod recorded_feeds;
mod streams;
mod timers;
mod tracing;
mod unruly;

use crate::runner::Case;

/// How a topic's tests are run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pace {
    /// Beside other tests.
    Together,
    /// With no other test. A GPU holds a stream by running a kernel, and another test's driver calls
    /// may wait for the whole device while they lock this one out.
    Alone,
    /// For as long as it takes, since the user sets its size. It guards against hangs by itself.
    Unbounded,
    /// Only with `--ignored`, alone and for as long as it takes: it moves many gigabytes.
    OnRequest,
}

pub(crate) const TOPICS: &[(&str, Pace, &[Case])] = &[
    ("executors", Pace::Together, executors::CASES),
    ("streams", Pace::Together, streams::CASES),
    ("events", Pace::Together, events::CASES),
    ("callbacks", Pace::Together, callbacks::CASES),
    ("failures", Pace::Together, failures::CASES),
    ("poison", Pace::Together, poison::CASES),
    ("ordering", Pace::Together, ordering::CASES),
    ("lifetimes", Pace::Together, lifetimes::CASES),
    ("memory", Pace::Together, memory::CASES),
    ("copies", Pace::Together, copies::CASES),
    ("pool", Pace::Together, pool::CASES),
    ("kernels", Pace::Together, kernels::CASES),
    ("gpu_kernels", Pace::Together, gpu_kernels::CASES),
    ("modules", Pace::Together, modules::CASES),
    ("interop", Pace::Together, interop::CASES),
    ("peers", Pace::Together, peers::CASES),
    ("literals", Pace::Together, literals::CASES),
    ("infeed", Pace::Together, infeed::CASES),
    ("outfeed", Pace::Together, outfeed::CASES),
    ("large_feeds", Pace::OnRequest, large_feeds::CASES),
    ("command_buffers", Pace::Together, command_buffers::CASES),
    ("bindings", Pace::Together, bindings::CASES),
    ("control_flow", Pace::Together, control_flow::CASES),
    ("unruly", Pace::Together, unruly::CASES),
    ("recorded_feeds", Pace::Together, recorded_feeds::CASES),
    ("checked", Pace::Together, checked::CASES),
    ("tracing", Pace::Together, tracing::CASES),
    #[cfg(feature = "blas")]
    ("libraries::gemm", Pace::Together, libraries::gemm::CASES),
    #[cfg(feature = "blas")]
    ("libraries::blas", Pace::Together, libraries::blas::CASES),
    #[cfg(feature = "fft")]
    ("libraries::fft", Pace::Together, libraries::fft::CASES),
    #[cfg(feature = "rng")]
    ("libraries::rng", Pace::Together, libraries::rng::CASES),
    #[cfg(feature = "dnn")]
    ("libraries::dnn", Pace::Together, libraries::dnn::CASES),
    #[cfg(any(feature = "blas", feature = "fft", feature = "rng"))]
    ("libraries::providers", Pace::Together, libraries::providers::CASES),
    ("timers", Pace::Alone, timers::CASES),
    ("random", Pace::Unbounded, random::CASES),
];
