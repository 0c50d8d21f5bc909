//! NVIDIA GPUs, through the CUDA driver API.
//!
//! Building needs no toolkit. Running needs a driver for CUDA 12.8 or later, and compiling source
//! needs NVRTC; both are opened on first use.
//!
//! Programs reach this crate through `se-platform`. What these pages show follows semantic versioning.
//! The hidden `driver`, which is for tests, is as unstable as `se-gpu`.

mod api;
mod context;
mod driver;
mod graph;
mod kernel;
#[cfg(any(feature = "blas", feature = "fft", feature = "rng"))]
mod math;
mod nvrtc;
mod nvtx;

use se_core::PlatformId;
use se_core::backend::Registration;
#[cfg(any(feature = "blas", feature = "fft", feature = "rng"))]
use se_core::library::Provider;
use se_gpu::GpuBackend;

#[doc(hidden)]
pub use driver::driver;
pub use nvrtc::compile;

static BACKEND: GpuBackend = GpuBackend::new(driver);

/// The entry of the `cuda` platform in the registry.
pub static REGISTRATION: Registration = Registration::new(PlatformId::CUDA, 100, &BACKEND);
se_core::register_backend!(REGISTRATION);

// Providers are registered here, so that a linker that keeps the back end keeps them too.
#[cfg(feature = "blas")]
se_core::register_provider!(Provider::blas(PlatformId::CUDA, "cublas", math::cublas::open));
#[cfg(feature = "fft")]
se_core::register_provider!(Provider::fft(PlatformId::CUDA, "cufft", math::cufft::open));
#[cfg(feature = "rng")]
se_core::register_provider!(Provider::rng(PlatformId::CUDA, "native", math::open_rng));
#[cfg(feature = "dnn")]
se_core::register_provider!(Provider::dnn(PlatformId::CUDA, "native", math::dnn::open));
#[cfg(feature = "dnn")]
se_core::register_provider!(
    Provider::dnn(PlatformId::CUDA, "cudnn", math::dnn::open_cudnn).rank(-1)
);
