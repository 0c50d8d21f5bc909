//! NVIDIA GPUs, through the CUDA driver API.
//!
//! Building needs no toolkit. Running needs a driver for CUDA 12.8 or later, and compiling source
//! needs NVRTC; both are opened on first use.

mod api;
mod context;
mod driver;
mod kernel;
mod nvrtc;

pub use driver::driver;
pub use nvrtc::compile;
