//! AMD GPUs, through HIP.
//!
//! Building needs no ROCm. Running needs HIP 6 or 7, and compiling source needs hiprtc; both are
//! opened on first use. With the feature `hip-sys`, the HIP runtime is linked instead.

mod api;
mod context;
mod driver;
mod hiprtc;
mod kernel;
mod sys;

pub use driver::driver;
pub use hiprtc::compile;
