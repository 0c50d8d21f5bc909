//! AMD GPUs, through HIP.
//!
//! Building needs no ROCm. Running needs HIP 6 or 7, and compiling source needs hiprtc; both are
//! opened on first use. With the feature `hip-sys`, the HIP runtime is linked instead.
//!
//! Programs reach this crate through `se-platform`. What these pages show follows semantic versioning.
//! The hidden `driver`, which is for tests, is as unstable as `se-gpu`.

mod api;
mod context;
mod driver;
mod graph;
mod hiprtc;
mod kernel;
#[cfg(any(feature = "blas", feature = "fft", feature = "rng"))]
mod math;
mod sys;

use se_core::PlatformId;
use se_core::backend::Registration;
#[cfg(any(feature = "blas", feature = "fft", feature = "rng"))]
use se_core::library::Provider;
use se_gpu::GpuBackend;

#[doc(hidden)]
pub use driver::driver;
pub use hiprtc::compile;

static BACKEND: GpuBackend = GpuBackend::new(driver);

/// The entry of the `rocm` platform in the registry.
pub static REGISTRATION: Registration = Registration::new(PlatformId::ROCM, 100, &BACKEND);
se_core::register_backend!(REGISTRATION);

// Providers are registered here, so that a linker that keeps the back end keeps them too.
#[cfg(feature = "blas")]
se_core::register_provider!(Provider::blas(PlatformId::ROCM, "rocblas", math::rocblas::open));
#[cfg(feature = "fft")]
se_core::register_provider!(Provider::fft(PlatformId::ROCM, "hipfft", math::hipfft::open));
#[cfg(feature = "rng")]
se_core::register_provider!(Provider::rng(PlatformId::ROCM, "native", math::open_rng));
#[cfg(feature = "dnn")]
se_core::register_provider!(Provider::dnn(PlatformId::ROCM, "native", math::open_dnn));
