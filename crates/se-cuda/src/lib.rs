//! NVIDIA GPUs, through the CUDA driver API.
//!
//! Building needs no toolkit. Running needs a driver for CUDA 12.8 or later, and compiling source
//! needs NVRTC; both are opened on first use.

mod api;
mod context;
mod driver;
mod graph;
mod kernel;
mod nvrtc;

use se_core::PlatformId;
use se_core::backend::Registration;
use se_gpu::GpuBackend;

pub use driver::driver;
pub use nvrtc::compile;

static BACKEND: GpuBackend = GpuBackend::new(driver);

/// The entry of the `cuda` platform in the registry.
pub static REGISTRATION: Registration = Registration::new(PlatformId::CUDA, 100, &BACKEND);
se_core::register_backend!(REGISTRATION);
