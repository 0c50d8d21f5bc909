//! StreamExecutor's contract as tests that any back end can run.
//!
//! Implement [`Harness`] in a test target that has `harness = false`, and call [`run`] from its
//! `main`. The program then takes libtest's filters and options, and prints libtest's summary.
//!
//! ```no_run
//! use se_conformance::{Ability, Harness};
//! use se_core::{DeviceAddress, DeviceDescription, NativeHandles, Platform};
//!
//! # mod tpu {
//! #     pub fn platform() -> se_core::Platform { se_platform::best().unwrap() }
//! #     pub fn compile(_: &str, _: &se_core::Architecture) -> anyhow::Result<Vec<u8>> { Ok(vec![]) }
//! #     pub unsafe fn copy<S, A>(_: S, _: A, _: A) -> anyhow::Result<()> { Ok(()) }
//! # }
//! struct Tpu;
//!
//! impl Harness for Tpu {
//!     fn platform(&self) -> Platform {
//!         tpu::platform()
//!     }
//!
//!     fn lacks(&self, ability: Ability) -> bool {
//!         matches!(ability, Ability::Clusters | Ability::NativeStreams)
//!     }
//!
//!     fn compile(&self, source: &str, device: &DeviceDescription) -> anyhow::Result<Vec<u8>> {
//!         tpu::compile(source, &device.architecture)
//!     }
//!
//!     unsafe fn foreign_copy(
//!         &self,
//!         native: NativeHandles,
//!         src: DeviceAddress,
//!         dst: DeviceAddress,
//!     ) -> anyhow::Result<()> {
//!         unsafe { tpu::copy(native.stream, src, dst) }
//!     }
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     se_conformance::run([Tpu])
//! }
//! ```
//!
//! No test assumes that device memory is host memory, that a kernel can fail, or that anything takes
//! a certain time. Each has an executor of its own. The `large_feeds` tests move 32 GiB and need
//! 7 GiB of memory, so they run only with `large_feeds --ignored`.
//!
//! The features `blas`, `fft`, `rng` and `dnn` add the tests of those math libraries.
//!
//! | Variable | Sets | Default |
//! |---|---|---|
//! | `SE_RANDOM_SEED` | The seed of the `random` tests, and of the libraries' shapes | 1 |
//! | `SE_RANDOM_STEPS` | Their steps on each thread | 1,500 |
//! | `SE_RANDOM_THREADS` | Their threads | 4 |
//! | `SE_HANG_SECONDS` | How long any other test may take | 60 |
//!
//! What these pages show follows semantic versioning, but for the module `gpu`, which is as unstable as
//! `se-gpu`. Any release can add tests, and test kernels for [`Harness::compile`] to build.

#[cfg(feature = "gpu")]
pub mod gpu;
mod harness;
mod host_code;
mod rig;
mod runner;
#[doc(hidden)]
pub mod support;
mod topics;

pub use harness::{Ability, Harness, NativeStreams};
pub use host_code::compile_for_host;
pub use runner::run;

/// The test kernels: CUDA and HIP source that is also C++ for a shared library with the host ABI.
pub const KERNELS: &str = include_str!("kernels.cu");
