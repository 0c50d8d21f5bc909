//! All that the CUDA and ROCm back ends share.
//!
//! A vendor crate implements the traits of [`driver`] and [`graph`] as little more than a table of calls.
//! It finds and binds its libraries with [`library`] and [`symbols!`], passes numbers through [`convert`],
//! turns result codes into errors with [`status`], and compiles source with [`rtc`]. No code reaches a
//! driver before [`image`] has checked it. [`GpuBackend`] makes a whole back end of such a driver.
//!
//! **None of this crate is stable.** It follows what the two vendors need, and can change in any
//! release. A back end that builds on it should require one exact version.

pub mod convert;
pub mod delay;
pub mod driver;
pub mod graph;
pub mod image;
pub mod library;
#[cfg(any(feature = "blas", feature = "fft", feature = "rng"))]
pub mod math;
pub mod rtc;
mod runtime;
mod search;
pub mod status;
mod symbols;

pub use runtime::{GpuBackend, routine};
