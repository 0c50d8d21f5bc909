//! StreamExecutor: one device runtime over CPU, CUDA and ROCm, for compilers and ML frameworks.
//!
//! This crate finds the platforms and re-exports all that a program or a compiler needs. Start from
//! [`best`], [`by_id`] or [`by_name`], open an [`Executor`], and enqueue work on its [`Stream`]s.
//!
//! ```
//! let executor = se_platform::best()?.executor(0)?;
//! let (first, second) = (executor.stream()?, executor.stream()?);
//! let mut buffer = first.upload(&[1u32, 2, 3, 4])?;
//! first.fill(buffer.slice_mut(2..)?, 9)?;
//! assert_eq!(second.download(&buffer)?, [1, 2, 9, 9]); // ordered with no call from us
//! # Ok::<(), se_platform::Error>(())
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `host` (default) | The CPU back end |
//! | `cuda` | NVIDIA GPUs. The driver is found at run time, so building needs no toolkit |
//! | `rocm` | AMD GPUs, likewise |
//! | `rocm-link` | `rocm`, with HIP linked at build time through `hip-sys` |
//! | `blas`, `fft`, `rng`, `dnn` | That math library, on every enabled back end |
//! | `dlpack` | Sharing arrays with other frameworks, with no copy |
//! | `ndarray` | Conversions between literals and `ndarray` arrays |
//! | `serde` | `Serialize` for device descriptions |
//!
//! # Stability
//!
//! All that these pages show follows semantic versioning. The text of messages does not: match on
//! [`Error::kind`]. A back end is written against `se-core`, whose traits for that are not here.

#[cfg(any(doctest, test))]
mod manual;
#[cfg(doctest)]
mod misuse;

#[cfg(feature = "blas")]
pub use se_core::blas;
#[cfg(feature = "dnn")]
pub use se_core::dnn;
use se_core::error;
#[cfg(feature = "fft")]
pub use se_core::fft;
#[cfg(feature = "rng")]
pub use se_core::rng;
// By name, so that what the core exports for back ends stays out.
pub use se_core::{
    Architecture, Arg, ArgTuple, Args, Argument, ArgumentValue, Binding, Buffer, CachePreference,
    Chunk, Chunks, CommandBuffer, DeviceAddress, DeviceDescription, Dim3, Divided, Element, Error,
    ErrorKind, Event, EventFuture, Executor, ExecutorOptions, ExternalBuffer, ExternalBuffers,
    Group, HostBuffer, HostKernel, In, InOut, Kernel, KernelCell, KernelInfo, KernelSpec,
    KernelTime, LaunchDims, Limits, MemoryInfo, Module, ModuleSpec, NativeHandles, OnDevice,
    OnHost, Out, Param, Parked, Pitched, Platform, PlatformId, PoolStats, Priority, Profile,
    Reading, Recorder, Result, Rows, ScalarSlot, Signature, Sink, SlotKey, Space, Stream, StreamId,
    Tile, Tiles, Timer, Trace, TypedKernel, View, ViewMut, bytemuck, host,
};
#[cfg(any(feature = "blas", feature = "fft", feature = "rng"))]
pub use se_core::{library, register_provider};
#[cfg(feature = "cuda")]
pub use se_cuda::compile as compile_cuda;
#[cfg(feature = "host")]
pub use se_host::launch_on_pool;
#[cfg(feature = "rocm")]
pub use se_rocm::compile as compile_hip;
pub use se_transfer as transfer;

/// The back ends that features enable. Naming each keeps the linker from dropping its registration.
const BUILT_IN: &[Platform] = &[
    #[cfg(feature = "host")]
    Platform::new(&se_host::REGISTRATION),
    #[cfg(feature = "cuda")]
    Platform::new(&se_cuda::REGISTRATION),
    #[cfg(feature = "rocm")]
    Platform::new(&se_rocm::REGISTRATION),
];

/// Every platform compiled in, available or not, best first. This opens no device.
pub fn platforms() -> Vec<Platform> {
    let outside = Platform::registered().filter(|platform| !BUILT_IN.contains(platform));
    let mut all: Vec<_> = outside.chain(BUILT_IN.iter().copied()).collect();
    all.sort_by_key(|platform| (std::cmp::Reverse(platform.rank()), platform.id()));
    all
}

/// The platform with this ID. It may be unavailable: see [`Platform::device_count`].
pub fn by_id(id: PlatformId) -> Result<Platform> {
    find(id.name(), |platform| platform.id() == id)
}

/// The platform with this name, in any letter case.
pub fn by_name(name: &str) -> Result<Platform> {
    find(name, |platform| platform.name().eq_ignore_ascii_case(name))
}

/// The highest-ranked platform that has a device: a GPU if there is one, and else the host.
pub fn best() -> Result<Platform> {
    let mut reasons = String::new();
    for platform in platforms() {
        match platform.device_count() {
            Ok(0) => reasons += &format!("; {}: no devices", platform.name()),
            Ok(_) => return by_id(platform.id()),
            Err(error) => reasons += &format!("; {}: {error}", platform.name()),
        }
    }
    Err(error!(
        Unavailable,
        "no platform is available (the `host` feature adds one that always is){reasons}"
    ))
}

fn find(name: &str, matches: impl Fn(&Platform) -> bool) -> Result<Platform> {
    let all = platforms();
    match all.iter().copied().filter(matches).collect::<Vec<_>>()[..] {
        [platform] => Ok(platform),
        [] => {
            let names: Vec<_> = all.iter().map(|platform| platform.name()).collect();
            let ours = [PlatformId::HOST, PlatformId::CUDA, PlatformId::ROCM];
            let advice = match ours.iter().find(|id| id.name().eq_ignore_ascii_case(name)) {
                Some(id) => format!("enable the cargo feature `{id}` of se-platform"),
                None => "se-platform's cargo features are `host`, `cuda` and `rocm`".into(),
            };
            Err(error!(
                NotFound,
                "there is no platform `{name}` among those compiled in ({}); {advice}",
                names.join(", ")
            ))
        }
        ref several => Err(error!(
            FailedPrecondition,
            "{} back ends are registered as `{name}`",
            several.len()
        )),
    }
}
